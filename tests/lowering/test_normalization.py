from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import tensor

from lowering.tables import assert_close_in_norm, assert_lowered, cases, randn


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


def awkward(*shape):
    """Along dimension 1: constant, far from zero, with a huge first element, and then ordinary."""
    x = randn(*shape).detach()
    x[:, 0] = 0.1
    x[:, 1] += 1000
    x[(0, 2, *[0] * (x.dim() - 2))] = 1e4
    return x.requires_grad_()


@pytest.mark.parametrize(
    ("norm", "shape"),
    [
        (
            partial(F.batch_norm, running_mean=None, running_var=None, training=True),
            (64, 8, 28, 28),
        ),
        (partial(F.batch_norm, running_mean=None, running_var=None, training=True), (4096, 64)),
        (partial(F.layer_norm, normalized_shape=[768]), (4, 128, 768)),
        (partial(F.group_norm, num_groups=8), (2, 8, 56, 56)),
    ],
)
def test_statistics_keep_their_digits(norm, shape):
    x = awkward(*shape)

    def compare(got, want):
        torch.testing.assert_close(got[0].cpu().double(), norm(x.double()), rtol=1e-4, atol=1e-4)

    assert_lowered(norm, x, compare=compare)


def test_a_layer_norm_in_16_bits():
    x, weight = randn(8, 256, 768, dtype=torch.bfloat16), randn(768, dtype=torch.bfloat16)
    assert_lowered(
        lambda x, w: F.layer_norm(x, [768], w), x, weight.detach(), compare=assert_close_in_norm
    )
