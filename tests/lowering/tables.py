"""Tables of cases for lowerings. A case is a function, followed by its inputs."""

import math

import pytest
import torch

import torch_xla.debug.metrics as met
from tests.helpers import assert_same_as_cpu, fallbacks, regions_executed, using_plan


def randn(*shape, dtype=torch.float32):
    """Normal values that want a gradient. They depend only on the shape."""
    generator = torch.Generator().manual_seed(hash(shape) % 2**32)
    return torch.randn(shape, generator=generator).to(dtype).requires_grad_()


def randint(high, *shape, low=0, dtype=torch.int64):
    generator = torch.Generator().manual_seed(math.prod(shape))
    return torch.randint(low, high, shape, generator=generator).to(dtype)


def cases(*rows):
    return pytest.mark.parametrize("case", rows, ids=range(len(rows)))


def assert_lowered(function, *inputs):
    """Values and gradients are eager's, and XLA computed all of them."""
    met.clear_all()
    with using_plan("xla"):
        assert_same_as_cpu(function, *inputs)
    assert fallbacks() == []
    assert regions_executed() > 0


def computed(x):
    """The same values, where the recorder cannot check them on the host."""
    return x.flip(0).flip(0)


def assert_raises_as_eager(function, *inputs):
    inputs = [x.detach() for x in inputs]
    with pytest.raises((IndexError, RuntimeError)) as eager:
        function(*inputs)
    with using_plan("xla"), pytest.raises(eager.type):
        function(*(computed(x.to("xla")) for x in inputs)).cpu()
