"""DLPack to and from the device, by way of the host.

An export shares the host's memory, read-only, and only if the consumer insists: some ignore that
flag. An import always copies: its owner could change it before the recorded ops have read it.
"""

import functools
from typing import Any

import torch
from torch.utils.dlpack import DLDeviceType

from torch_xla import _lazuli
from torch_xla._internal.devices import resolve
from torch_xla._internal.untraced import untraced

_HOST = (DLDeviceType.kDLCPU, 0)


def install() -> None:
    tensor: Any = torch.Tensor
    stock_export, stock_device = tensor.__dlpack__, tensor.__dlpack_device__
    stock_to, stock_from = torch._C._to_dlpack, torch.utils.dlpack.from_dlpack

    @untraced
    @functools.wraps(stock_export)
    def export(self: torch.Tensor, **options: Any) -> Any:
        return _export(self, **options) if _is_ours(self) else stock_export(self, **options)

    @untraced
    @functools.wraps(stock_device)
    def device_of_export(self: torch.Tensor) -> Any:
        place = _HOST if _is_ours(self) else stock_device(self)
        # PyTorch takes all pinned memory for CUDA's.
        is_mistaken = place[0] == DLDeviceType.kDLCUDAHost and not torch.cuda.is_available()
        return _HOST if is_mistaken else place

    @untraced
    @functools.wraps(stock_to)
    def to_dlpack(tensor: torch.Tensor, **options: Any) -> Any:
        return (
            _export(tensor.detach(), **options) if _is_ours(tensor) else stock_to(tensor, **options)
        )

    @untraced
    @functools.wraps(stock_from)
    def from_dlpack(ext_tensor: Any, *, device: Any = None, copy: bool | None = None) -> Any:
        if _is_ours(ext_tensor):
            _check_can_export(ext_tensor)
            return _move(ext_tensor.detach(), device or ext_tensor.device, copy)
        if device is not None and torch.device(device).type == "xla":
            return _move(stock_from(ext_tensor), device, copy)
        return stock_from(ext_tensor, device=device, copy=copy)

    tensor.__dlpack__, tensor.__dlpack_device__ = export, device_of_export
    # Pickle finds a function by its name, which for PyTorch's is that of the compiled one.
    to_dlpack.__module__, to_dlpack.__qualname__ = "torch.utils.dlpack", "to_dlpack"
    for module in (torch, torch.utils.dlpack):
        vars(module).update(to_dlpack=to_dlpack, from_dlpack=from_dlpack)


def _is_ours(x: object) -> bool:
    return isinstance(x, torch.Tensor) and x.device.type == "xla"


def _check_can_export(tensor: torch.Tensor) -> None:
    if tensor.requires_grad:
        raise BufferError(
            "DLPack cannot take a tensor that requires gradient. Use tensor.detach()."
        )
    if tensor.is_conj():
        raise BufferError("DLPack has no conjugate bit. Use tensor.resolve_conj().")
    if tensor.layout != torch.strided:
        raise BufferError(f"DLPack takes only the layout torch.strided, not {tensor.layout}.")


def _export(
    tensor: torch.Tensor,
    *,
    stream: int | None = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    _check_can_export(tensor)
    if dl_device is not None and tuple(dl_device) != _HOST:
        raise BufferError(f"An xla tensor is exported only to the CPU, not to device {dl_device}.")
    if copy is False and (obstacle := _why_a_copy_is_needed(tensor, max_version)):
        raise BufferError(f"This xla tensor cannot be exported with copy=False, since {obstacle}.")
    if copy is not False or stream not in (None, -1):  # The CPU's tensor refuses a stream.
        return tensor.cpu().resolve_neg().__dlpack__(stream=stream, max_version=max_version)
    return _lazuli.to_read_only_dlpack(tensor)


def _why_a_copy_is_needed(tensor: torch.Tensor, max_version: tuple[int, int] | None) -> str | None:
    if _lazuli.uses_device_memory():
        return "it is in the device's memory"
    if max_version is None or max_version[0] < 1:
        return "before DLPack 1.0, memory cannot be marked as read-only"
    if tensor.is_neg() or type(tensor) not in (torch.Tensor, torch.nn.Parameter):
        return "its values are not simply those in its memory"
    return None


def _move(tensor: torch.Tensor, device: Any, copy: bool | None) -> torch.Tensor:
    device = torch.device(device)
    if copy is False and tensor.device != (resolve(device) if device.type == "xla" else device):
        raise ValueError(
            f"A DLPack tensor on {tensor.device} gets to {device} only by a copy. "
            "Pass copy=None or copy=True."
        )
    return tensor.to(device, copy=bool(copy))
