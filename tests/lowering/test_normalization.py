from functools import partial

import torch
import torch.nn.functional as F
from torch import tensor

from lowering.tables import assert_lowered, cases, randn


def batch_norm(x, weight, bias, mean, variance, training):
    mean, variance = mean.clone(), variance.clone()
    return F.batch_norm(x, mean, variance, weight, bias, training, 0.3), mean, variance


CHANNELS = (
    randn(3),
    randn(1, 3)[0].detach().requires_grad_(),
    tensor([1.0, 0, -2]),
    tensor([0.5, 1, 2]),
)


@cases(
    (partial(batch_norm, training=True), randn(4, 3, 2, 5), *CHANNELS),
    (partial(batch_norm, training=False), randn(4, 3, 5), *CHANNELS),
    (lambda x: F.batch_norm(x, None, None, training=True), randn(6, 3)),
    (lambda x, w: F.instance_norm(x, weight=w), randn(2, 3, 5), randn(3)),
)
def test_batch_norm(case):
    assert_lowered(*case)


@cases(
    (lambda x, w: F.layer_norm(x, (3, 4), w, w * 2), randn(2, 3, 4), randn(3, 4)),
    (lambda x: F.layer_norm(x, (8,)), randn(8)),
    (lambda x, w: F.group_norm(x, 2, w, -w), randn(2, 6, 3, 2), randn(6)),
    (lambda x: F.layer_norm(x, (41,), eps=1e-12), torch.ones(2, 41)),
    (lambda x: F.group_norm(x, 1), randn(3, 4)),
    (lambda v, g: torch._weight_norm(v, g, 0), randn(3, 4, 2), randn(3, 1, 1)),
)
def test_other_norms(case):
    assert_lowered(*case)
