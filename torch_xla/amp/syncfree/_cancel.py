"""How `found_inf` cancels a step."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Closure = Callable[[], Any] | None


def as_flag(found_inf: Tensor) -> Tensor:
    if found_inf.numel() != 1:
        raise ValueError(f"found_inf must be a scalar, but has shape {tuple(found_inf.shape)}.")
    return found_inf.reshape(()) != 0


def fused_step(
    optimizer: Any, step: Callable[[Closure], Any], closure: Closure, found_inf: Tensor | None
) -> Any:
    """Switches Adam to its fused kernel, which takes the flag and counts steps on the device."""
    if found_inf is None:
        return step(closure)
    for group in optimizer.param_groups:
        group.update(fused=True, foreach=False)
    for parameter, state in optimizer.state.items():
        if "step" in state:
            state["step"] = state["step"].to(parameter.device, torch.float32)
    optimizer.found_inf = as_flag(found_inf).float()
    try:
        return step(closure)
    finally:
        del optimizer.found_inf
