"""`torch.xla`: what device-generic code expects of `torch.get_device_module("xla")`."""

import contextlib

import torch

from torch_xla import _lazuli
from torch_xla._internal import devices, rng
from torch_xla._internal.devices import DeviceLike, device_count, resolve
from torch_xla._internal.memory import (
    empty_cache,
    max_memory_allocated,
    max_memory_reserved,
    mem_get_info,
    memory_allocated,
    memory_reserved,
    memory_stats,
    memory_summary,
    reset_peak_memory_stats,
)
from torch_xla._internal.steps import sync
from torch_xla._internal.streams import (
    Event,
    Stream,
    StreamContext,
    current_stream,
    default_stream,
    set_stream,
    stream,
)

__all__ = [
    "Event",
    "Stream",
    "StreamContext",
    "current_device",
    "current_stream",
    "default_stream",
    "device",
    "device_count",
    "empty_cache",
    "get_amp_supported_dtype",
    "get_device_name",
    "get_rng_state",
    "initial_seed",
    "is_available",
    "is_bf16_supported",
    "is_initialized",
    "manual_seed",
    "manual_seed_all",
    "max_memory_allocated",
    "max_memory_reserved",
    "mem_get_info",
    "memory_allocated",
    "memory_reserved",
    "memory_stats",
    "memory_summary",
    "reset_peak_memory_stats",
    "seed",
    "set_device",
    "set_rng_state",
    "set_stream",
    "stream",
    "synchronize",
]

# Checkpointing saves the random state only if this is set. That state needs no running plugin.
_initialized = True

manual_seed = rng.manual_seed
manual_seed_all = rng.manual_seed_all


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    """Whether the device has been used."""
    return _lazuli.is_started()


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return True


def get_device_name(device: DeviceLike = None) -> str:
    """The plugin's name for the hardware, which all devices share."""
    resolve(device)
    return _lazuli.device_kind()


def current_device() -> int:
    return resolve(None).index


def set_device(device: DeviceLike) -> None:
    """Makes `device` this thread's current one."""
    devices.device(resolve(device).index)


def device(device: DeviceLike) -> contextlib.AbstractContextManager[None]:
    """A context in which `device` is the current one. A negative index selects nothing."""
    if isinstance(device, int) and device < 0:
        return contextlib.nullcontext()
    return devices.using(resolve(device))


def synchronize(device: DeviceLike = None) -> None:
    """Runs the recorded work and waits for it: that of `device`, or else all of this thread's."""
    with devices.using(device):
        sync()
        _lazuli.wait([] if device is None else [current_device()])


def seed() -> None:
    """Seeds the current device with a number that differs from run to run."""
    rng.generator().seed()


def initial_seed() -> int:
    return rng.generator().initial_seed()


def get_rng_state(device: DeviceLike = None) -> torch.Tensor:
    """The random state as bytes, as for other devices. `xm.get_rng_state` gives an integer."""
    return rng.generator(device).get_state()


def set_rng_state(new_state: torch.Tensor, device: DeviceLike = None) -> None:
    rng.generator(device).set_state(new_state.cpu())


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.bfloat16, torch.float16]
