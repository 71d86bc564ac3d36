from functools import partial

import torch.nn.functional as F
from torch import tensor

from lowering.tables import assert_lowered, assert_raises_as_eager, cases, randint, randn

BAGS = tensor([1, 4, 1, 0, 2, 2, 3]), randn(5, 3), tensor([0, 3, 3, 4])


@cases(
    (F.embedding, randint(5, 2, 4), randn(5, 3)),
    (partial(F.embedding, padding_idx=2, scale_grad_by_freq=True), *BAGS[:2]),
)
def test_embedding(case):
    assert_lowered(*case)


@cases(
    (partial(F.embedding_bag, mode="mean", padding_idx=1), *BAGS),
    (partial(F.embedding_bag, mode="max", padding_idx=0), *BAGS),
    (
        lambda i, t, o, w: F.embedding_bag(i, t, o, mode="sum", per_sample_weights=w),
        *BAGS,
        randn(7),
    ),
    (partial(F.embedding_bag, include_last_offset=True), *BAGS[:2], tensor([0, 2, 7])),
)
def test_bags(case):
    assert_lowered(*case)


@cases(
    (F.embedding, tensor([5]), randn(5, 3)),
    (F.embedding, tensor([-1]), randn(5, 3)),
    (F.embedding_bag, tensor([[0, 5]]), randn(5, 3)),
)
def test_an_index_out_of_range_raises(case):
    assert_raises_as_eager(*case)
