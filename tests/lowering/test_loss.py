"""Losses, under every reduction."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F

from lowering.tables import NAN, assert_precise, assert_raises_as_eager, cases, randn

LABELS = torch.tensor([2, 0, -100, 4])
CLASS_WEIGHTS = torch.tensor([1.0, 2.0, 0.5, 3.0, 1.0])
PIXELS = torch.arange(12).view(2, 2, 3) % 5
ODDS = torch.tensor([0, 0.2, 0.5, 0.9, 1]).requires_grad_()


@cases(
    mse=(F.mse_loss, randn(4, 5), randn(4, 5).detach().flip(0)),
    smooth_l1=(partial(F.smooth_l1_loss, beta=0.7), randn(4, 5), torch.zeros(4, 5)),
    huber=(partial(F.huber_loss, delta=0.7), randn(4, 5), torch.zeros(4, 5)),
    binary=(F.binary_cross_entropy, ODDS, torch.tensor([1, 0, 0.3, 1, 1]), CLASS_WEIGHTS),
    binary_with_logits=(
        F.binary_cross_entropy_with_logits,
        randn(5),
        ODDS.detach(),
        CLASS_WEIGHTS,
    ),
    cross_entropy=(F.cross_entropy, randn(4, 5), LABELS),
    weighted=(F.cross_entropy, randn(4, 5), LABELS, CLASS_WEIGHTS),
    smoothed=(partial(F.cross_entropy, label_smoothing=0.1), randn(4, 5), LABELS),
    one_sample=(F.nll_loss, randn(5), torch.tensor(3), CLASS_WEIGHTS),
    no_samples=(F.nll_loss, randn(0, 5), LABELS[:0]),
    all_ignored=(F.nll_loss, randn(4, 5), torch.full((4,), -100)),
    ignored_nan=(F.nll_loss, torch.eye(4, 5).log().requires_grad_(), torch.tensor([0, 1, -100, 3])),
    pixels=(partial(F.nll_loss, ignore_index=1), randn(2, 5, 2, 3), PIXELS, CLASS_WEIGHTS),
)
def test_values_and_gradients(case):
    loss, *inputs = case
    assert_precise(lambda *xs: [loss(*xs, reduction=r) for r in ("none", "mean", "sum")], *inputs)


@pytest.mark.parametrize("label", [5, -1])
def test_label_out_of_range_raises(label):
    assert_raises_as_eager(F.cross_entropy, randn(2, 5), torch.tensor([0, label]))


@pytest.mark.parametrize("probability", [1.5, -0.1, NAN])
def test_probability_out_of_range_raises(probability):
    assert_raises_as_eager(F.binary_cross_entropy, torch.tensor([probability]), torch.ones(1))
