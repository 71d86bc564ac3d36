from functools import partial
from math import nan

import torch
from torch import tensor

from lowering.tables import assert_lowered, assert_raises_as_eager, cases, randint, randn


def reduced(reduction, include_self):
    return lambda x, i, y: x.scatter_reduce(1, i, y, reduction, include_self=include_self)


def assigned(x, index, values):
    x = x.clone()
    x[:, index] = values
    return x


@cases(
    (lambda x, i: x[:, i], randn(2, 4, 3), randint(4, 2, 5, low=-4)),
    (lambda x, i, j: x[:, i, :, j], randn(2, 4, 3, 2), randint(4, 5, 1), randint(2, 3)),
    (lambda x, i: x.index_select(-1, i), randn(2, 4), randint(4, 6, dtype=torch.int32)),
    (lambda x, i: x.gather(1, i), randn(3, 4), randint(4, 2, 6)),
    (torch.take, randn(3, 4), randint(12, 2, 3, low=-12)),
    (partial(torch.searchsorted, right=True), tensor([[1, 2, 2, 5.0]]), tensor([[0, 2, nan, 9]])),
    (torch.bucketize, randint(9, 2, 3), tensor([1.5, 3, 7])),
)
def test_reading(case):
    assert_lowered(*case)


@cases(
    (assigned, randn(2, 4, 3), tensor([-1, 0]), randn(2, 1)),
    (lambda x, i, y: x.index_put((i,), y, True), randn(3, 2), randint(3, 7), randn(7, 2)),
    (lambda x, i, y: x.index_copy(1, i, y), randn(2, 4), tensor([3, 1]), randn(2, 2)),
    (lambda x, i, y: x.index_add(0, i, y, alpha=2), randn(3, 2), randint(3, 7), randn(7, 2)),
    (lambda x, i: x.index_fill(0, i, 7), randn(4, 2), tensor([-1, 1])),
    (lambda x, i, y: x.put(i, y), randn(2, 3), tensor([-1, 2]), randn(2)),
    (torch.masked_scatter, randn(3, 4), tensor([True, False, True, True]), randn(11)),
    (lambda x, i: x.scatter(0, i, 2.5), randn(3, 4), tensor([[2, 0, 1]])),
    (lambda x, i, y: x.scatter_add(1, i, y), randn(2, 3), randint(3, 2, 5), randn(2, 5)),
    (reduced("amax", False), randn(2, 4), randint(3, 2, 5), randn(2, 5)),
    (reduced("mean", True), randint(9, 2, 4), randint(3, 2, 5), randint(0, 2, 5, low=-9)),
)
def test_writing(case):
    assert_lowered(*case)


@cases(
    (lambda x, i: x[i], randn(3), tensor([-4])),
    (lambda x, i: x.index_select(0, i), randn(3, 2), tensor([-1])),
    (lambda x, i: x.gather(0, i), randn(3), tensor([3])),
    (lambda x, i: x.scatter(0, i, 1.0), randn(3), tensor([-1])),
    (assigned, randn(2, 4), tensor([4]), randn(1)),
    (torch.masked_scatter, randn(3), tensor([True, False, True]), randn(1)),
)
def test_an_index_out_of_range_raises(case):
    assert_raises_as_eager(*case)
