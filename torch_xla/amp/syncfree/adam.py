"""Adam that the device can cancel."""

from typing import Any

import torch
from torch import Tensor

from torch_xla.amp.syncfree._cancel import Closure, fused_step


class Adam(torch.optim.Adam):
    """`torch.optim.Adam` with `found_inf`."""

    def step(self, closure: Closure = None, found_inf: Tensor | None = None) -> Any:
        return fused_step(self, super().step, closure, found_inf)
