"""Trains for one step on the device. This runs in a process of its own, which may crash."""

import copy
import json
import time

MARK = "lazuli-doctor: "


def main() -> None:
    """Prints what it learns as it goes, each fact as a line of JSON after MARK."""
    try:
        _tell("stage", "importing torch_xla")
        import torch_xla
        import torch_xla.core.xla_model as xm

        _tell("stage", "starting the device")
        for device, real in zip(torch_xla.devices(), torch_xla.real_devices(), strict=True):
            _tell("device", str(device), f"{real} ({xm.xla_device_kind(device)})")
        _tell("stage", "training for one step")
        _tell("passed", _train())
    except Exception as error:
        _tell("error", f"{type(error).__name__}: {error}")


def _train() -> str:
    import torch

    import torch_xla
    import torch_xla.debug.metrics as met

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


def _tell(*fact: str) -> None:
    print(f"\n{MARK}{json.dumps(fact)}", flush=True)
