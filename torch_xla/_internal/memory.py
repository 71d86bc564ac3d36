"""Memory statistics, named as in `torch.cuda`.

A tensor takes memory only once it is computed, so each function first runs the recorded work.
Devices that share the host's memory all give the figures of the process.
"""

from torch_xla import _lazuli
from torch_xla._internal import devices
from torch_xla._internal.devices import DeviceLike


def memory_stats(device: DeviceLike = None) -> dict[str, int]:
    """Those of CUDA's statistics that the device keeps."""
    index = _settle(device)
    used, peak, _ = _lazuli.memory_info(index)
    reserved, peak_reserved = _lazuli.reserved_memory(index)
    return {
        "active_bytes.all.current": used,
        "active_bytes.all.peak": peak,
        "allocated_bytes.all.current": used,
        "allocated_bytes.all.peak": peak,
        "reserved_bytes.all.current": reserved,
        "reserved_bytes.all.peak": peak_reserved,
    }


def memory_allocated(device: DeviceLike = None) -> int:
    return memory_stats(device)["allocated_bytes.all.current"]


def max_memory_allocated(device: DeviceLike = None) -> int:
    return memory_stats(device)["allocated_bytes.all.peak"]


def memory_reserved(device: DeviceLike = None) -> int:
    """The bytes in use, and those that are kept for reuse."""
    return memory_stats(device)["reserved_bytes.all.current"]


def max_memory_reserved(device: DeviceLike = None) -> int:
    return memory_stats(device)["reserved_bytes.all.peak"]


def memory_summary(device: DeviceLike = None, abbreviated: bool = False) -> str:
    return "\n".join(f"{name:28}{size:>18,}" for name, size in memory_stats(device).items())


def mem_get_info(device: DeviceLike = None) -> tuple[int, int]:
    """The free bytes and the total."""
    used, _, limit = _lazuli.memory_info(_settle(device))
    return limit - used, limit


def reset_peak_memory_stats(device: DeviceLike = None) -> None:
    _lazuli.reset_peak_memory(_settle(device))


def empty_cache() -> None:
    """Returns the host memory that is kept for reuse to the system. It runs nothing."""
    _lazuli.release_idle_memory()


def _settle(device: DeviceLike) -> int:
    with devices.using(device):
        _lazuli.launch()
        _lazuli.wait([index := _lazuli.current_device()])
    return index
