"""Trains for one step on the device, for `lazuli doctor`."""

import copy
import time
from collections.abc import Callable

import torch

import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.debug.metrics as met


def run(tell: Callable[..., None]) -> None:
    tell("stage", "starting the device")
    for device, real in zip(torch_xla.devices(), torch_xla.real_devices(), strict=True):
        tell("device", str(device), f"{real} ({xm.xla_device_kind(device)})")
    tell("stage", "training for one step")
    tell("passed", _train())


def _train() -> str:
    def step(model: torch.nn.Module, x: torch.Tensor) -> list[torch.Tensor]:
        loss = model(x).square().mean()
        loss.backward()
        with torch.no_grad():
            return [loss, *(p - 0.1 * p.grad for p in model.parameters() if p.grad is not None)]

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 2))
    x, device = torch.randn(4, 8), torch_xla.device()
    start = time.perf_counter()
    got = step(copy.deepcopy(model).to(device), x.to(device))
    torch_xla.sync(wait=True)
    seconds = time.perf_counter() - start
    if not met.counter_value("XlaRegionsExecuted"):
        raise RuntimeError("XLA ran no compiled code.")
    for result, expected in zip(got, step(model, x), strict=True):
        if not torch.allclose(result.cpu(), expected, rtol=1e-2, atol=1e-3):  # TPUs round to bf16.
            raise RuntimeError("The step's results differ from eager PyTorch's.")
    return f"one training step, compiled and run by XLA in {seconds:.2f} s, matches eager PyTorch"
