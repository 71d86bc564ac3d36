"""Inputs and the comparison for lowerings that compute, where edge values matter most."""

import math

import pytest
import torch
from helpers import fallbacks, using_plan
from torch.utils._pytree import tree_leaves

INF, NAN = math.inf, math.nan
EDGES = torch.tensor([0.0, -0.0, 0.5, -0.5, 1, -1, 2.5, -3, 7, -20, 1e20, INF, -INF, NAN])
INTEGERS = torch.tensor([0, 1, -1, 2, -2, 3, 7, -7, 63, 64, 70, 2**53 + 1, -(2**62), 2**63 - 1])
FLAGS = torch.tensor([False, True])


def normal(*shape, dtype=torch.float32):
    """Seeded values. A case that takes them has its gradient checked too."""
    generator = torch.Generator().manual_seed(len(shape) + sum(shape))
    return torch.randn(shape, generator=generator).to(dtype).requires_grad_()


def pairs(a, b=None):
    """Operands that broadcast to every pairing of their elements."""
    return a[:, None], a if b is None else b


def outcome(function, inputs, device):
    """The results of `function`, then the gradients of the inputs that ask for one."""
    inputs = [x.detach().to(device, copy=True).requires_grad_(x.requires_grad) for x in inputs]
    results = tree_leaves(function(*inputs))
    if outputs := [y for y in results if y.requires_grad]:
        seeds = [normal(*y.shape, dtype=y.dtype).detach().to(device) for y in outputs]
        results += torch.autograd.grad(outputs, [x for x in inputs if x.requires_grad], seeds)
    return [y.detach().cpu() for y in results]


def check(function, *inputs, exact=False):
    """Runs `function` in XLA and in eager. `exact` compares bits, so the signs of zeros too."""
    expected = outcome(function, inputs, "cpu")
    with using_plan("xla"):
        actual = outcome(function, inputs, "xla")
        assert fallbacks() == []
    tolerance = {"rtol": 0, "atol": 0} if exact else {}
    torch.testing.assert_close(actual, expected, equal_nan=True, **tolerance)
    if exact:
        signs = [[y.signbit() & (y == 0) for y in side] for side in (actual, expected)]
        torch.testing.assert_close(*signs)


def check_raises(error, function, *inputs):
    """Both devices raise `error`, at the latest when the result is read."""
    for device in ("cpu", "xla"):
        with using_plan("xla"), pytest.raises(error):
            outcome(function, inputs, device)


def cases(**table):
    """Parametrizes a test by `case`, a function followed by its inputs."""
    return pytest.mark.parametrize("case", table.values(), ids=table.keys())
