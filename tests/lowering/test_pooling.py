from math import inf, nan

import torch.nn.functional as F
from torch import tensor

from lowering.tables import assert_lowered, cases, randn

TIES = tensor([[[-inf, -inf, 1, 1, nan, 2], [-inf, -inf, 1, 0, 3, nan]]], requires_grad=True)


@cases(
    (lambda x: F.max_pool2d(x, 3, 2, 1, return_indices=True), randn(2, 3, 7, 6)),
    (lambda x: F.max_pool2d(x, 2, (3, 2), dilation=2, ceil_mode=True), randn(2, 7, 8)),
    (lambda x: F.max_pool2d(x, 3, 2, 1), randn(4, 64, 112, 112)),
    (lambda x: F.max_pool2d(x, 3, 1, 1), randn(2, 16, 28, 28)),
    (lambda x: F.max_pool2d(x, 5, 1, 2), randn(2, 16, 20, 20)),
    (lambda x: F.max_pool2d(x, 3, 2, ceil_mode=True), randn(2, 16, 56, 54)),
    (lambda x: F.max_pool2d(x, 2, 3), randn(2, 16, 30, 31)),
    (lambda x: F.max_pool2d(x, 2, return_indices=True), TIES),
    (lambda x: F.max_pool2d(x, 2, 1, 1, return_indices=True), TIES),
    (lambda x: F.max_pool3d(x, 2, return_indices=True), randn(1, 2, 4, 5, 4)),
    (lambda x: F.adaptive_max_pool2d(x, (3, 7), return_indices=True), randn(2, 8, 5)),
    (lambda x: F.adaptive_max_pool2d(x, (1, 3), return_indices=True), TIES),
    (lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2), randn(1, 2, 4, 4)),
)
def test_maximum(case):
    assert_lowered(*case)


@cases(
    (lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True), randn(2, 2, 6, 7)),
    (lambda x: F.avg_pool2d(x, (3, 2), 2, 1, count_include_pad=False), randn(2, 6, 7)),
    (lambda x: F.avg_pool3d(x, 2, 3, divisor_override=5), randn(1, 2, 4, 5, 7)),
    (lambda x: F.adaptive_avg_pool2d(x, (2, 4)), randn(2, 2, 6, 7)),
    (lambda x: F.adaptive_avg_pool3d(x, (5, 1, 2)), randn(2, 3, 4, 5)),
)
def test_average(case):
    assert_lowered(*case)
