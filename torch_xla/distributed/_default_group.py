"""The process group for when no backend is named: ours for the device, and Gloo for the CPU."""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils._pytree import tree_leaves

from torch_xla._internal.backend_names import BOTH
from torch_xla.distributed import xla_backend

_CPU = torch.device("cpu")


def _create_group(options: Any, _: object) -> dist.ProcessGroup:
    members = options.store, options.group_rank, options.group_size
    gloo: Any = dist.ProcessGroup(*members)
    kind = dist.ProcessGroup.BackendType.GLOO
    gloo._set_default_backend(kind)
    gloo._register_backend(_CPU, kind, dist.ProcessGroupGloo(*members, timeout=options.timeout))
    return _ByDevice(xla_backend.connect_members(options), gloo)


class _ByDevice(xla_backend.ProcessGroupXla):
    """Hands Gloo each call that has no tensor on the device."""

    def __init__(self, ranks: tuple[int, ...], gloo: Any) -> None:
        super().__init__(ranks)
        self.gloo = gloo

    def _get_backend(self, device: torch.device) -> Any:
        return self.gloo._get_backend(device) if device == _CPU else super()._get_backend(device)


def _route(name: str) -> Callable[..., Any]:
    def call(group: _ByDevice, *args: Any, **kwargs: Any) -> Any:
        is_ours = any(isinstance(x, Tensor) and x.device.type == "xla" for x in tree_leaves(args))
        return getattr(super(_ByDevice, group) if is_ours else group.gloo, name)(*args, **kwargs)

    return call


for _name in (
    *("allreduce", "allreduce_coalesced", "reduce", "broadcast", "gather", "scatter", "barrier"),
    *("allgather", "allgather_coalesced", "all_gather_single", "all_gather_single_coalesced"),
    *("_allgather_base", "allgather_into_tensor_coalesced"),
    *("reduce_scatter", "reduce_scatter_single", "reduce_scatter_single_coalesced"),
    *("_reduce_scatter_base", "reduce_scatter_tensor_coalesced"),
    *("alltoall", "alltoall_base", "all_to_all_single", "send", "recv", "recv_anysource"),
):
    setattr(_ByDevice, _name, _route(_name))

dist.Backend.register_backend(BOTH, _create_group, extended_api=True, devices=[])
