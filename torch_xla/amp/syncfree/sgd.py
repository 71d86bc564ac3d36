"""SGD that the device can cancel."""

from typing import Any

import torch
from torch import Tensor

from torch_xla.amp.syncfree._cancel import Closure, as_flag


class SGD(torch.optim.SGD):
    """`torch.optim.SGD` with `found_inf`."""

    # Not the fused kernel: when its first step is cancelled, the momentum stays uninitialized.
    def step(self, closure: Closure = None, found_inf: Tensor | None = None) -> Any:
        if found_inf is None and not any("step" in state for state in self.state.values()):
            return super().step(closure)
        with torch.enable_grad():
            loss = closure() if closure else None
        cancel = torch.tensor(False) if found_inf is None else as_flag(found_inf)
        with torch.no_grad():
            for group in self.param_groups:
                for parameter in group["params"]:
                    if parameter.grad is not None:
                        self._update(parameter, parameter.grad, group, cancel.to(parameter.device))
        return loss

    def _update(self, weight: Tensor, slope: Tensor, group: dict[str, Any], cancel: Tensor) -> None:
        if group["maximize"]:
            slope = -slope
        if group["weight_decay"]:
            slope = slope.add(weight, alpha=group["weight_decay"])
        if momentum := group["momentum"]:
            state = self.state[weight]
            if "step" not in state:
                state["step"] = weight.new_full((), "momentum_buffer" in state, dtype=torch.float32)
                state.setdefault("momentum_buffer", torch.zeros_like(weight))
            old = state["momentum_buffer"]
            steps = state["step"] = state["step"].to(weight.device)
            new = (old * momentum).add_(slope, alpha=1 - group["dampening"]).where(steps > 0, slope)
            old.copy_(old.where(cancel, new))
            steps.add_(~cancel)
            slope = slope.add(new, alpha=momentum) if group["nesterov"] else new
        weight.copy_(weight.where(cancel, weight - group["lr"] * slope))
