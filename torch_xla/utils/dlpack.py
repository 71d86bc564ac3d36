"""DLPack, with the device as the place that tensors come from and go to."""

from typing import Any

import torch


def to_dlpack(xla_tensor: torch.Tensor) -> Any:
    """A capsule with a copy of the tensor, on the host."""
    return torch.utils.dlpack.to_dlpack(xla_tensor)  # type: ignore[attr-defined]


def from_dlpack(ext_tensor: Any) -> torch.Tensor:
    """A tensor on the current device, from a capsule or an object with `__dlpack__`."""
    return torch.utils.dlpack.from_dlpack(ext_tensor, device="xla")
