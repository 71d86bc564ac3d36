"""Streams and events, named as in `torch.cuda`.

A device runs its work in the order of recording, whichever stream is current. So the waits between
streams hold by themselves. The rest is the core's, behind `torch.Stream` and `torch.Event`.
"""

import contextlib
import threading
from typing import Any, Self

import torch

from torch_xla._internal import devices
from torch_xla._internal.devices import DeviceLike, resolve
from torch_xla._internal.untraced import untraced


class _Thread(threading.local):
    def __init__(self) -> None:
        self.current: dict[int, torch.Stream] = {}  # By device.
        self.entered: list[contextlib.ExitStack] = []


_thread = _Thread()


class Stream(torch._C.Stream):
    """As a context, it makes itself and its device the current ones."""

    @untraced
    def __new__(cls, device: DeviceLike = None, priority: int = 0, **identity: int) -> Self:
        if identity:
            return super().__new__(cls, **identity)
        return super().__new__(cls, resolve(device), priority=priority)

    def __enter__(self) -> Self:
        _thread.entered.append(_enter(self))
        return self

    def __exit__(self, *_: object) -> None:
        _thread.entered.pop().close()


class _EventType(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, torch._C.Event) and instance.device.type == "xla"


class Event(torch._C.Event, metaclass=_EventType):
    """Gives a plain `torch.Event` of the device, since PyTorch's methods refuse a subclass.

    With `enable_timing`, recording it ends the step.
    """

    @untraced
    def __new__(
        cls, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False
    ) -> Any:
        return torch._C.Event(
            "xla", enable_timing=enable_timing, blocking=blocking, interprocess=interprocess
        )


def default_stream(device: DeviceLike = None) -> Stream:
    kind = torch._C._autograd.DeviceType.XLA.value
    return Stream(stream_id=0, device_index=resolve(device).index, device_type=kind)


def current_stream(device: DeviceLike = None) -> torch.Stream:
    """Compiled code asks at each call, with an index."""
    index = device if isinstance(device, int) else resolve(device).index
    if index not in _thread.current:
        _thread.current[index] = default_stream(index)
    return _thread.current[index]


def set_stream(stream: torch.Stream | None) -> None:
    """Makes `stream` the current one of its device, on this thread."""
    if stream is not None:
        _thread.current[resolve(stream.device).index] = stream


class StreamContext:
    """A context in which a stream and its device are the current ones. None selects nothing."""

    def __init__(self, stream: torch.Stream | None) -> None:
        self.stream = stream

    def __enter__(self) -> None:
        _thread.entered.append(_enter(self.stream))

    def __exit__(self, *_: object) -> None:
        _thread.entered.pop().close()


def stream(stream: torch.Stream | None) -> StreamContext:
    return StreamContext(stream)


def _enter(stream: torch.Stream | None) -> contextlib.ExitStack:
    undo = contextlib.ExitStack()
    if stream is not None:
        undo.enter_context(devices.using(stream.device))
        undo.callback(set_stream, current_stream())
        set_stream(stream)
    return undo
