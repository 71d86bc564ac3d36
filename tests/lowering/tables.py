"""Tables of cases for lowerings. A case is a function, followed by its inputs."""

import math

import pytest
import torch
from helpers import assert_close, assert_same_as_cpu, fallbacks, regions_executed, using_plan
from plans import IS_IN_DEVICE_MEMORY
from torch.utils._pytree import tree_leaves

import torch_xla
import torch_xla.debug.metrics as met

PLAN = "device" if IS_IN_DEVICE_MEMORY else "xla"
INF, NAN = math.inf, math.nan
EDGES = torch.tensor([0.0, -0.0, 0.5, -0.5, 1, -1, 2.5, -3, 7, -20, 1e20, INF, -INF, NAN])
INTEGERS = torch.tensor([0, 1, -1, 2, -2, 3, 7, -7, 63, 64, 70, 2**53 + 1, -(2**62), 2**63 - 1])
FLAGS = torch.tensor([False, True])


def randn(*shape, dtype=torch.float32):
    """Normal values that want a gradient. They depend only on the shape."""
    generator = torch.Generator().manual_seed(hash(shape) % 2**32)
    return torch.randn(shape, generator=generator).to(dtype).requires_grad_()


def randint(high, *shape, low=0, dtype=torch.int64):
    generator = torch.Generator().manual_seed(math.prod(shape))
    return torch.randint(low, high, shape, generator=generator).to(dtype)


def pairs(a, b=None):
    """Operands that broadcast to every pairing of their elements."""
    return a[:, None], a if b is None else b


def cases(*rows, **named_rows):
    table = dict(enumerate(rows)) | named_rows
    return pytest.mark.parametrize("case", table.values(), ids=table.keys())


def assert_lowered(function, *inputs, compare=assert_close):
    """Values and gradients are eager's, and XLA computed all of them."""
    met.clear_all()
    with using_plan(PLAN):
        assert_same_as_cpu(function, *inputs, compare=compare)
    assert fallbacks() == []
    assert regions_executed() > 0


def assert_precise(function, *inputs, exact=False):
    """`assert_lowered` within torch's default tolerances, or `exact` down to the signs of zeros."""

    def compare(*sides):
        torch_xla.sync()
        sides = [[y.detach().cpu() for y in tree_leaves(side)] for side in sides]
        tolerance = {"rtol": 0, "atol": 0} if exact else {}
        torch.testing.assert_close(*sides, equal_nan=True, **tolerance)
        if exact:
            torch.testing.assert_close(*([y.signbit() & (y == 0) for y in side] for side in sides))

    assert_lowered(function, *inputs, compare=compare)


def assert_close_in_norm(got, want):
    """For long sums of 16-bit floats: each result is within two roundings, taken as a whole."""
    for a, b in zip(tree_leaves(got), tree_leaves(want), strict=True):
        error = (a.detach().cpu().double() - b.double()).norm()
        assert a.dtype == b.dtype
        assert error == 0 or error <= 2 * torch.finfo(b.dtype).eps * b.double().norm()


def computed(x):
    """The same values, where the recorder cannot check them on the host."""
    return x.flip(0).flip(0)


def assert_raises_as_eager(function, *inputs):
    """The error comes at the latest with the result, whether or not the host knows the inputs."""
    inputs = [x.detach() for x in inputs]
    with pytest.raises((IndexError, RuntimeError)) as eager:
        function(*inputs)
    for prepare in (lambda x: x, computed):
        with using_plan(PLAN), pytest.raises(eager.type):
            function(*(prepare(x.to("xla")) for x in inputs)).cpu()
