"""Lets a `DeviceMesh` of type "xla" span replicas, as one of any other type spans processes.

PyTorch takes each such mesh for one under SPMD. It makes no process groups for it, and hands its
tensors and modules to `torch_xla.distributed.spmd`. Outside a job of replicas it still does.
"""

import functools
from types import ModuleType
from typing import Any

import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh

from torch_xla._internal import place, spmd_mode
from torch_xla._internal.patches import on_import

_stock_init: Any = DeviceMesh.__init__


def install() -> None:
    DeviceMesh.__init__ = _init  # type: ignore[method-assign]
    on_import.apply("torch.distributed.tensor._api", _distribute_among_replicas)


def _spans_replicas() -> bool:
    is_replica = place.of_process().size > 1 or _is_default_backend()
    return is_replica and not spmd_mode.is_spmd()


def _is_default_backend() -> bool:
    return dist.is_initialized() and dist.group.WORLD.name() == "xla"  # type: ignore[union-attr]


@functools.wraps(_stock_init)
def _init(self: DeviceMesh, device_type: str, *args: Any, **kwargs: Any) -> None:
    _stock_init(self, device_type, *args, **kwargs)
    if device_type != "xla" or not _spans_replicas():
        return
    if self.size() > 1 and place.of_process().size == 1:  # It can only mean this process's devices.
        return spmd_mode.turn_on(auto=False)
    if not dist.is_initialized():
        dist.init_process_group("xla", init_method="xla://")
    if not _is_default_backend():
        chosen = kwargs.get("backend_override") or [(None, None)] * self.ndim
        kwargs["backend_override"] = tuple((name or "xla", options) for name, options in chosen)
    # As for the CPU, PyTorch then makes the groups and selects no device: a replica has only one.
    _stock_init(self, "cpu", *args, **kwargs)
    self._device_type = "xla"
    from torch_xla._internal.replicas import sharded_attention  # DTensor takes long to import.

    sharded_attention.register()


class _XlaUnderSpmd:
    """Equals "xla", except among replicas."""

    def __eq__(self, other: object) -> bool:
        return other == "xla" and not _spans_replicas()

    __hash__ = object.__hash__


def _distribute_among_replicas(api: ModuleType) -> None:
    """Both start with `if device_type == "xla"`. Many modules hold them by now, so they are not
    replaced. Only that constant is."""
    for function in api.distribute_tensor, api.distribute_module:
        constants = tuple(_XlaUnderSpmd() if x == "xla" else x for x in function.__code__.co_consts)
        function.__code__ = function.__code__.replace(co_consts=constants)
