"""Running out of the host's memory in the middle of a step leaves the model as eager leaves it."""

import contextlib
import resource
from pathlib import Path

import pytest
import torch
from helpers import assert_close, run_python
from torch import nn

import torch_xla


@contextlib.contextmanager
def little_memory():
    """As under `ulimit -v`."""
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + (1 << 30), resource.RLIM_INFINITY))
    yield
    resource.setrlimit(resource.RLIMIT_AS, (resource.RLIM_INFINITY,) * 2)


def train(device, place, optimizer_name):
    """Trains, runs out of memory at `place`, and gives the state."""
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Flatten(), nn.Linear(576, 300)
    model = nn.Sequential(*layers).to(device)
    model[0].bias.requires_grad_(False)  # Its gradient is all rounding, which Adam would magnify.
    options = {"momentum": 0.9} if optimizer_name == "SGD" else {"eps": 1e-3}
    optimizer = getattr(torch.optim, optimizer_name)(model.parameters(), lr=0.01, **options)
    x, column = torch.randn(8, 3, 8, 8).to(device), torch.ones(40000, 1).to(device)
    best = torch.zeros(()).to(device)

    def step(failing=None):
        def huge(here):
            return (column @ column.t()).amax() if here == failing else 0

        optimizer.zero_grad()
        loss = model(x).square().mean()
        (loss * (1 + huge("before backward"))).backward()
        optimizer.step()
        best.copy_(loss.detach() + huge("after the update"))
        if failing:
            model(x).square().mean().backward()
            optimizer.step()
        return loss.item()

    def state():
        tensors = [*model.state_dict().values(), best]
        tensors += [
            each for entry in optimizer.state.values() for each in entry.values() if each.dim()
        ]
        return [each.to("cpu", copy=True) for each in tensors]

    for _ in range(3):
        step()
    with little_memory(), pytest.raises(RuntimeError, match="memory"):
        step(place)
    return state()


def check(place, optimizer_name):
    assert_close(
        train(torch_xla.device(), place, optimizer_name), train("cpu", place, optimizer_name)
    )


@pytest.mark.parametrize("compile", ["background", "wait"])
@pytest.mark.parametrize("place", ["before backward", "after the update"])
def test_what_came_before_stands_and_what_came_after_is_cancelled(place, compile):
    run_python(
        f"""
        import test_out_of_memory
        for name in ("SGD", "AdamW"):
            test_out_of_memory.check({place!r}, name)
        """,
        LAZULI_COMPILE=compile,
        PYTHONPATH=f"{Path(__file__).parent}:{Path(__file__).parents[1]}",
    )
