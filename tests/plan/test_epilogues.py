"""Elementwise work that runs on a product's finished tiles."""

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_same_when_fused, counted, using_settings, using_threads

TAILS = {
    "gelu": lambda y, other: F.gelu(y),
    "gate": lambda y, other: F.silu(y) * other,
    "kept": lambda y, other: (y, y.tanh(), y > 0),
    "broadcast": lambda y, other: y.sigmoid() * other[:1] + other[:, :1],
    "in_place": lambda y, other: y.mul_(other).tanh_(),
}


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("tail", TAILS.values(), ids=TAILS)
@pytest.mark.parametrize(
    ("m", "n", "k"), [(1, 1030, 70), (50, 700, 256), (401, 1100, 600), (9, 20, 9000), (700, 3, 40)]
)
def test_a_tail_runs_on_the_tiles(m, n, k, tail, threads):
    x, w = torch.randint(-4, 5, (m, k)) / 16, torch.randint(-4, 5, (n, k)) / 16
    with using_threads(threads):
        assert_same_when_fused(lambda x, w, other: tail(x @ w.T, other), x, w, torch.randn(m, n))
    assert counted("Epilogues") == 1


@pytest.mark.parametrize(("operand", "epilogues"), [(lambda x: x, 0), (lambda x: x.flip(0), 1)])
def test_a_tail_that_overwrites_an_operand_of_its_product(operand, epilogues):
    def step(x, w):
        x = operand(x)
        return x.mul_((x @ w).tanh())

    x, w = torch.randint(-4, 5, (300, 600)) / 16, torch.randint(-4, 5, (600, 600)) / 16
    assert_same_when_fused(step, x, w)
    assert counted("Epilogues") == epilogues


@pytest.mark.parametrize(
    "tail",
    [lambda y: y + y.T, lambda y: y.tanh() + y[:1], lambda y: y.exp().sum(1)],
)
def test_a_loop_that_needs_other_tiles_waits_for_all(tail):
    x, w = torch.randint(-4, 5, (300, 40)) / 16, torch.randint(-4, 5, (40, 300)) / 16
    assert_same_when_fused(lambda x, w: tail(x @ w), x, w)
    assert counted("Epilogues") == 0


def test_epilogues_can_be_switched_off():
    with using_settings(LAZULI_DISABLE="epilogues"):
        assert_same_when_fused(lambda x: (x @ x).tanh(), torch.randn(200, 200) / 16)
        assert counted("Epilogues") == 0
