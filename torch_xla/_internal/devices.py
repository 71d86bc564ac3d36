"""The devices of this process, and which of them is a thread's current one."""

import contextlib
import numbers
import threading
from collections.abc import Callable, Iterator
from typing import ParamSpec, TypeVar

import torch

from torch_xla import _lazuli
from torch_xla._internal import place, plugin, spmd_mode

DeviceLike = torch.device | str | int | None

P = ParamSpec("P")
R = TypeVar("R")


class _Thread(threading.local):
    def __init__(self) -> None:
        self.index = 0  # The core's answer, in a form that `torch.compile` can read and watch.


_thread = _Thread()


def device(index: int | None = None) -> torch.device:
    """This thread's current device. An index first makes that device the current one.

    Tensors go to the current device when they are given just "xla". Under SPMD it is always xla:0.
    """
    if index is not None:
        chosen = _index_among(real_count, index)
        _select(0 if spmd_mode.is_spmd() else chosen)
    return resolve(None)


def devices() -> list[torch.device]:
    """The XLA devices of this process."""
    return [torch.device("xla", index) for index in range(device_count())]


def real_devices() -> list[str]:
    """The hardware behind `devices()`, such as "CPU:0"."""
    return [real_name(index) for index in range(device_count())]


def device_count() -> int:
    """The number of XLA devices of this process. Under SPMD it is 1."""
    return 1 if spmd_mode.is_spmd() else real_count()


def real_count() -> int:
    """The number of devices of this process, under SPMD too. On the CPU it starts nothing."""
    if place.of_process().size > 1:
        return 1
    expected = None if _lazuli.is_started() else plugin.expected_device_count()
    return expected or _lazuli.device_count() // plugin.imagined_hosts()


def real_name(index: int) -> str:
    return f"{plugin.device_type()}:{index}"


def resolve(device: DeviceLike) -> torch.device:
    """The XLA device that an index or a name stands for. None stands for the current one."""
    return torch.device("xla", _index_among(device_count, device))


def name_by_local_rank() -> None:
    """Lets a replica call its device by that too, as code for CUDA does."""
    here = place.of_process()
    _lazuli.set_device_alias(here.local_rank if here.size > 1 else 0)


def real_index(device: DeviceLike) -> int:
    """The index of a real device, which may also be named as in `real_devices`."""
    if isinstance(device, str) and device.startswith(f"{plugin.device_type()}:"):
        device = f"xla:{device.partition(':')[2]}"
    return _index_among(real_count, device)


@contextlib.contextmanager
def using(device: DeviceLike) -> Iterator[None]:
    """Makes `device` the current one for a while."""
    previous = _current_index()
    _select(resolve(device).index)
    try:
        yield
    finally:
        _select(previous)


def on_behalf(function: Callable[P, R]) -> Callable[P, R]:
    """`function`, for a helper thread to call with this thread's device and ordinals."""
    index, here = _current_index(), place.of_thread()

    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        _select(index)
        place.set_for_thread(here)
        return function(*args, **kwargs)

    return call


def _current_index() -> int:
    return _thread.index if torch.compiler.is_dynamo_compiling() else _lazuli.current_device()


def _select(index: int) -> None:
    if index != _current_index():
        _lazuli.set_device(index)
        _thread.index = index


def _index_among(count: Callable[[], int], device: DeviceLike) -> int:
    if isinstance(device, numbers.Integral):
        index = int(device)
    else:
        named = torch.device("xla" if device is None else device)
        if named.type != "xla":
            raise ValueError(f"Expected an XLA device, but got '{named}'.")
        if named.index is None:
            return _current_index()
        index = named.index
    if index == 0 or 0 <= index < count():
        return index
    if _lazuli.resolve_index(index) == 0:
        return 0
    raise IndexError(f"There is no device 'xla:{index}': {_what_there_is(count())}")


def _what_there_is(count: int) -> str:
    if count < real_count():
        return "under SPMD, 'xla:0' stands for all devices."
    if place.of_process().size > 1:
        return "each replica calls its own device 'xla:0'."
    names = "only 'xla:0'" if count == 1 else f"'xla:0' to 'xla:{count - 1}'"
    advice = " CPU_NUM_DEVICES sets the number, before the first use."
    return f"this process has {names}.{advice if plugin.device_type() == 'CPU' else ''}"


# What `torch.compiler.assume_constant_result` does, but for importing dynamo, which takes a second.
for _function in (spmd_mode.is_spmd, real_count):
    vars(_function)["_dynamo_marked_constant"] = True
