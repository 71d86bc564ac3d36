"""Autocast, by device rather than by device type."""

import torch

from torch_xla._internal.devices import DeviceLike, resolve


class autocast(torch.autocast):
    """`torch.autocast("xla")`. The dtype is bfloat16 unless another is given."""

    def __init__(
        self,
        device: DeviceLike,
        enabled: bool = True,
        dtype: torch.dtype | None = None,
        cache_enabled: bool = True,
    ) -> None:
        super().__init__(resolve(device).type, dtype or torch.bfloat16, enabled, cache_enabled)
