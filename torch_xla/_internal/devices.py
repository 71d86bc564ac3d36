"""The devices of this process. There is one, `xla:0`."""

import torch

from torch_xla._internal import plugin

DeviceLike = torch.device | str | int | None

_DEVICE = torch.device("xla", 0)


def resolve(device: DeviceLike) -> torch.device:
    """The XLA device that an index or a name stands for. None stands for the current one."""
    if device is None:
        return _DEVICE
    named = torch.device("xla", device) if isinstance(device, int) else torch.device(device)
    if named.type != "xla":
        raise ValueError(f"Expected an XLA device, but got '{named}'.")
    if named.index not in (None, 0):
        raise IndexError(f"There is no device '{named}': this process has only '{_DEVICE}'.")
    return _DEVICE


def device(index: int | None = None) -> torch.device:
    """The XLA device with this index, or the current one."""
    return resolve(index)


def devices() -> list[torch.device]:
    """The XLA devices of this process."""
    return [_DEVICE]


def real_devices() -> list[str]:
    """The hardware behind `devices()`, such as "CPU:0"."""
    return [f"{plugin.device_type()}:{each.index}" for each in devices()]


def device_count() -> int:
    """The number of XLA devices of this process."""
    return len(devices())
