"""Saves, loads and deep-copies "xla" tensors by their storage, as PyTorch does on the CPU.

PyTorch assumes that they have none and copies each alone, which would separate tied weights and
views from what they share memory with.
"""

import collections
from typing import Any

import torch
from torch import Tensor, UntypedStorage

from torch_xla import _lazuli
from torch_xla._internal.devices import resolve

_PRIORITY = 27  # Among PyTorch's own devices. Any number that none of them has will do.

_stock_reduce: Any = Tensor._reduce_ex_internal
_stock_deepcopy: Any = Tensor.__deepcopy__
_stock_new_storage: Any = UntypedStorage.__new__
_stock_resize: Any = UntypedStorage.resize_
_stock_write_file: Any = UntypedStorage._write_file
_stock_set_from_file: Any = UntypedStorage._set_from_file


def install() -> None:
    torch.serialization.register_package(_PRIORITY, _location, _restore)
    for owner, name, method in [
        (Tensor, "_reduce_ex_internal", _reduce),
        (Tensor, "__deepcopy__", _deepcopy),
        (UntypedStorage, "__new__", staticmethod(_new_storage)),
        (UntypedStorage, "resize_", _resize),
        (UntypedStorage, "_write_file", _write_file),
        (UntypedStorage, "_set_from_file", _set_from_file),
    ]:
        setattr(owner, name, method)


def _has_device_storage(tensor: Tensor) -> bool:
    """False for sparse tensors, and for fake ones and other wrappers, which claim the device."""
    return (
        tensor.device.type == "xla"
        and tensor.layout == torch.strided
        and type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__
    )


def _new_storage(cls: type, *args: Any, **kwargs: Any) -> Any:
    """The stock constructor, which `clone` and `to` call, refuses the device."""
    device = kwargs.get("device")
    if not isinstance(device, str | torch.device) or torch.device(device).type != "xla":
        return _stock_new_storage(cls, *args, **kwargs)
    data = args[0] if args else 0  # A size, or the bytes.
    make: Any = torch.empty if isinstance(data, int) else torch.tensor
    return make(data, dtype=torch.uint8, device=device).untyped_storage()


def _resize(self: UntypedStorage, size: int) -> Any:
    if self.device.type != "xla":
        return _stock_resize(self, size)
    if size < 0:
        raise RuntimeError(f"A storage cannot have the negative size {size}.")
    _lazuli.resize_storage(self, size)
    return self


def _location(storage: Any) -> str | None:
    return str(storage.device) if storage.device.type == "xla" else None


def _restore(storage: Any, location: str) -> Any:
    if location.partition(":")[0] != "xla":
        return None
    try:
        device = resolve(location)
    except IndexError as error:
        raise IndexError(f"{error} Give torch.load another device as map_location.") from None
    return storage.to(device=device)


def _reduce(self: Tensor, protocol: int) -> Any:
    if not _has_device_storage(self):
        return _stock_reduce(self, protocol)
    layout = self.storage_offset(), tuple(self.shape), self.stride()
    hooks: dict[int, Any] = collections.OrderedDict()
    common = (*layout, self.requires_grad, hooks)
    flags = torch._utils.get_tensor_metadata(self) or None
    if self.dtype in torch.storage._new_dtypes():
        return torch._utils._rebuild_tensor_v3, (self.untyped_storage(), *common, self.dtype, flags)
    return torch._utils._rebuild_tensor_v2, (self._typed_storage(), *common, flags)


def _deepcopy(self: Tensor, memo: dict[Any, Any]) -> Any:
    is_new = id(self) not in memo
    clone = _stock_deepcopy(self, memo)
    if not is_new or not _has_device_storage(self) or self.is_conj() or self.is_neg():
        return clone
    storage = self.untyped_storage()
    copies = memo.setdefault("torch", {})  # Where `UntypedStorage.__deepcopy__` keeps them.
    if storage._cdata not in copies and _is_whole_copy(clone, self):
        copies[storage._cdata] = clone.untyped_storage()
        return clone
    shared = storage.__deepcopy__(memo)
    with torch.no_grad():
        return clone.set_(shared, self.storage_offset(), self.shape, self.stride())


def _is_whole_copy(clone: Tensor, tensor: Tensor) -> bool:
    same_bytes = clone.untyped_storage().nbytes() == tensor.untyped_storage().nbytes()
    return same_bytes and clone.stride() == tensor.stride()


# `pickle` and files from before torch 1.6 use these two, which would take the handle in a device
# storage for the address of its bytes.


def _write_file(self: UntypedStorage, *args: Any) -> Any:
    return _stock_write_file(self.cpu() if self.device.type == "xla" else self, *args)


def _set_from_file(self: UntypedStorage, *args: Any) -> Any:
    if self.device.type != "xla":
        return _stock_set_from_file(self, *args)
    return self.copy_(_stock_set_from_file(UntypedStorage(self.nbytes()), *args))
