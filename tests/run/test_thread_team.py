"""ATen's calls between our threaded kernels, whose OpenMP region they must not see."""

import random
from pathlib import Path

import pytest
import torch
from helpers import assert_same_as_cpu, run_python, using_threads
from torch import nn

import torch_xla.debug.metrics as met


@pytest.fixture(params=[2, 3], autouse=True)
def _threads(request):
    with using_threads(request.param):
        yield


def small_layer(choice):
    """A layer so small that the team stays together for it, and its input."""
    dims, groups = choice.randint(1, 3), choice.choice([1, 2, 4, 8])
    channels = [groups * choice.choice([1, 2, 4, 16]) for _ in range(2)]
    kind = choice.choice(["Conv", "Conv", "ConvTranspose"])
    layer = getattr(nn, f"{kind}{dims}d")(*channels, choice.choice([1, 1, 2, 3]), groups=groups)
    dtype = choice.choice([torch.float32, torch.float32, torch.float64])
    shape = [choice.choice([1, 2, 4]), channels[0]] + [choice.randint(3, 9 - 2 * dims + 2)] * dims
    return layer.to(dtype), torch.randint(-2, 3, shape).to(dtype)


def check_small_layers(seed):
    choice, big = random.Random(seed), torch.randint(-2, 3, (300, 300)).float()
    for _ in range(40):
        layer, x = small_layer(choice)

        def step(big, x, weight, layer=layer):
            before = big @ big
            y = torch.func.functional_call(layer, {"weight": weight, "bias": None}, x)
            after = before @ big
            return y.detach(), torch.autograd.grad(y, (x, weight), y.detach()), after

        weight = torch.randint_like(layer.weight, -2, 3).requires_grad_()
        assert_same_as_cpu(step, big, x.requires_grad_(), weight)
    assert met.counter_value("KernelsExecuted") >= 80


@pytest.mark.parametrize("seed", [0, 1])
def test_small_layers_between_threaded_kernels(seed):
    """In a process of its own, since the fault could be a hang."""
    run_python(
        f"""
        import torch, test_thread_team
        torch.set_num_threads({torch.get_num_threads()})
        test_thread_team.check_small_layers({seed})
        """,
        LAZULI_COMPILE="wait",
        PYTHONPATH=f"{Path(__file__).parent}:{Path(__file__).parents[1]}",
    )


def test_small_factorizations_between_threaded_kernels():
    def step(big, x):
        before = big @ big
        return torch.linalg.inv(x), x.double() @ x.double(), x.bfloat16() @ x.bfloat16(), before

    assert_same_as_cpu(step, torch.ones(300, 300), torch.eye(24) * 2)
