"""Makes the device `torch.accelerator`'s for as long as `PJRT_DEVICE` is set.

That package is a thin layer over functions of `torch._C`. Those are replaced, so names that were
imported from it earlier follow too.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._C import Event as _TorchEvent
from torch._C import Stream as _TorchStream

from torch_xla import _lazuli
from torch_xla._internal import device_module, memory, plugin, rng, streams
from torch_xla._internal.devices import resolve
from torch_xla._internal.unsupported import refuse
from torch_xla._internal.untraced import untraced

_XLA = torch.device("xla")
_DTYPES = (
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
    *(torch.complex64, torch.complex128),
)


def install() -> None:
    ours: dict[str, Callable[..., Any]] = {
        "_get_accelerator": _device,
        "_accelerator_getAccelerator": _device,
        "_accelerator_getDeviceIndex": device_module.current_device,
        "_accelerator_setDeviceIndex": _exchange_device,
        "_accelerator_exchangeDevice": _exchange_device,
        "_accelerator_maybeExchangeDevice": _exchange_device,
        "_accelerator_getDeviceCapability": lambda _: {"supported_dtypes": set(_DTYPES)},
        "_accelerator_getDefaultGenerator": rng.generator,
        "_accelerator_synchronizeDevice": _synchronize,
        "_accelerator_getStream": streams.current_stream,
        "_accelerator_setStream": _set_stream,
        "_accelerator_isAllocatorInitialized": _lazuli.is_started,
        "_accelerator_getDeviceStats": memory.memory_stats,
        "_accelerator_getMemoryInfo": memory.mem_get_info,
        "_accelerator_resetPeakStats": memory.reset_peak_memory_stats,
        "_accelerator_resetAccumulatedStats": lambda _: None,  # None is kept.
        "_accelerator_emptyCache": memory.empty_cache,
        "_accelerator_emptyHostCache": memory.empty_cache,
    }
    for name, function in ours.items():
        if stock := getattr(torch._C, name, None):  # Some are new in later releases.
            setattr(torch._C, name, _if_chosen(function, stock))
    if plugin.is_asked_for():
        _take_over()


def _if_chosen(ours: Callable[..., Any], stock: Callable[..., Any]) -> Callable[..., Any]:
    @untraced
    @functools.wraps(stock)
    def either(*args: Any, **kwargs: Any) -> Any:
        return (ours if plugin.is_asked_for() else stock)(*args, **kwargs)

    return either


def _device() -> torch.device:
    _take_over()
    return _XLA


def _exchange_device(index: int) -> int:
    """A negative index selects nothing."""
    previous = device_module.current_device()
    if index >= 0:
        device_module.set_device(index)
    return previous


def _synchronize(index: int) -> None:
    if _lazuli.is_started():  # A program on the CPU may call it, and may fork afterwards.
        device_module.synchronize(index)


def _set_stream(stream: torch.Stream) -> None:
    device_module.set_device(stream.device)
    streams.set_stream(stream)


@functools.cache
def _take_over() -> None:
    """What asks PyTorch's compiled code for the accelerator. A program that never asks for the
    device keeps it as it is."""
    torch.get_device_module.cache_clear()
    for module in (torch, torch._C):
        vars(module).update(Stream=Stream, Event=Event)
    if graph := getattr(torch.accelerator, "Graph", None):
        graph.__init__ = _if_chosen(_refuse_graph, graph.__init__)
    vars(torch._C._nn)["_parse_to"] = _explaining_indices(torch._C._nn._parse_to)


def _explaining_indices(parse: Callable[..., Any]) -> Callable[..., Any]:
    """For `Module.to`. `Tensor.to` stays as it is, since tensor subclasses know it by identity."""

    @untraced
    @functools.wraps(parse)
    def parse_to(*args: Any, **kwargs: Any) -> Any:
        try:
            return parse(*args, **kwargs)
        except RuntimeError as error:
            index = args[0] if args else kwargs.get("device")
            if not isinstance(index, int) or index < 0:
                raise
            raise RuntimeError(
                f'PyTorch never takes a bare index for device "xla". Write .to("xla:{index}"), '
                "for modules and for tensors."
            ) from error

    return parse_to


def _refuse_graph(*_: Any, **__: Any) -> None:
    refuse('torch.accelerator.Graph on "xla"', "Use torch.compile, which replays its graphs.")


def _is_ours(device: Any) -> bool:
    if device is None or isinstance(device, int):
        return plugin.is_asked_for()
    return torch.device(device).type == "xla"


class _Alias(type):
    """A class of this type has the instances and the subclasses of the PyTorch class under it."""

    def __instancecheck__(cls, instance: object) -> bool:
        return cls.__subclasscheck__(type(instance))

    def __subclasscheck__(cls, subclass: type) -> bool:
        return type.__subclasscheck__(cls.__mro__[1] if cls in (Stream, Event) else cls, subclass)


class Stream(_TorchStream, metaclass=_Alias):
    @untraced
    def __new__(cls, *args: Any, **options: Any) -> Any:
        if len(args) > 1 or "stream_id" in options:
            return super().__new__(cls, *args, **options)
        device = args[0] if args else options.pop("device", None)
        if not _is_ours(device):
            return super().__new__(_TorchStream if cls is Stream else cls, device, **options)
        if cls is Stream:
            return streams.Stream(device, **options)
        return super().__new__(cls, resolve(device), **options)


class Event(_TorchEvent, metaclass=_Alias):
    @untraced
    def __new__(cls, device: Any = None, **options: Any) -> Any:
        kind = _TorchEvent if cls is Event else cls
        return super().__new__(kind, "xla" if _is_ours(device) else device, **options)
