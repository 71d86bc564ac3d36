"""PyTorch/XLA's classic API, usually imported as `xm`."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TextIO, TypedDict

import torch

from torch_xla import _lazuli, runtime
from torch_xla._internal import devices as _devices
from torch_xla._internal import nested, place, steps, transfers
from torch_xla._internal.checkpoints import save
from torch_xla._internal.closures import add_step_closure
from torch_xla._internal.collectives import (
    REDUCE_AND,
    REDUCE_MAX,
    REDUCE_MIN,
    REDUCE_MUL,
    REDUCE_OR,
    REDUCE_SUM,
    all_gather,
    all_gather_bucketized,
    all_reduce,
    all_reduce_bucketized,
    all_to_all,
    broadcast_master_param,
    collective_broadcast,
    collective_permute,
    recv,
    reduce_gradients,
    reduce_scatter,
    reduce_scatter_bucketized,
    send,
)
from torch_xla._internal.devices import DeviceLike
from torch_xla._internal.export.pending import get_stablehlo, get_stablehlo_bytecode
from torch_xla._internal.messages import do_on_ordinals, mesh_reduce, rendezvous, xla_rendezvous
from torch_xla._internal.nested import ToXlaTensorArena
from torch_xla._internal.rates import RateTracker
from torch_xla._internal.replicas.group import Groups
from torch_xla._internal.replicas.shares import is_share as _is_share
from torch_xla._internal.rng import fork_rng, get_rng_state, set_rng_state
from torch_xla._internal.transfers import send_cpu_data_to_device

mark_step = steps.sync
"""The older name of `torch_xla.sync`."""
_maybe_convert_to_cpu = transfers.maybe_convert_to_cpu
XLA_LIB = torch.library.Library("xla", "FRAGMENT")
"""Defines ops in `torch.ops.xla`."""


class MemoryInfo(TypedDict):
    bytes_used: int
    peak_bytes_used: int
    bytes_limit: int
    kb_free: int
    kb_total: int


def xla_device(n: int | None = None, devkind: str | None = None) -> torch.device:
    """The older name of `torch_xla.device`. `PJRT_DEVICE` chooses the kind, not `devkind`."""
    return _devices.device(n)


def get_xla_supported_devices(
    max_devices: int | str | None = None, devkind: str | None = None
) -> list[str]:
    """The names of this process's devices, such as "xla:0".

    Older scripts pass a kind of hardware, by name or first, but `PJRT_DEVICE` chooses that.
    """
    names = [str(device) for device in _devices.devices()]
    return names[:max_devices] if isinstance(max_devices, int) and max_devices else names


def xla_device_hw(device: DeviceLike) -> str:
    """The kind of hardware behind a device, such as "CPU"."""
    if isinstance(device, (str, torch.device)) and torch.device(device).type != "xla":
        return torch.device(device).type.upper()
    return xla_real_devices([device])[0].split(":")[0]


def xla_real_devices(devices: Iterable[DeviceLike] | None = None) -> list[str]:
    """The hardware behind these devices, or behind all, such as "CPU:0"."""
    if devices is None:
        return _devices.real_devices()
    return [_devices.real_name(_devices.resolve(each).index) for each in devices]


def xla_device_kind(device: DeviceLike = None) -> str:
    """The plugin's own name for the device's kind."""
    _devices.resolve(device)
    _lazuli.start()
    return _lazuli.device_kind()


def is_xla_tensor(tensor: torch.Tensor) -> bool:
    """Whether a tensor is on an XLA device."""
    return tensor.device.type == "xla"


def check_view_sharing(obj: Any) -> None:
    """Raises if two tensors in nested data share a storage."""
    owners: dict[torch.UntypedStorage, torch.Tensor] = {}
    for x in nested.find(obj, lambda item: isinstance(item, torch.Tensor)):
        if x.layout == torch.strided and (y := owners.setdefault(x.untyped_storage(), x)) is not x:
            raise RuntimeError(
                f"A tensor of {x.dtype}{list(x.shape)} is sharing a view with one of "
                f"{y.dtype}{list(y.shape)}."
            )


def get_memory_info(device: DeviceLike = None) -> MemoryInfo:
    """The memory that tensors on the device take, its peak, and its limit.

    Under SPMD too, it is that of one real device, such as "xla:1" or "CPU:1". Devices that share
    the host's memory all give the figures of the process.
    """
    used, peak, limit = _lazuli.memory_info(_devices.real_index(device))
    return {
        "bytes_used": used,
        "peak_bytes_used": peak,
        "bytes_limit": limit,
        "kb_free": (limit - used) // 1024,
        "kb_total": limit // 1024,
    }


def get_ordinal(defval: int = 0) -> int:
    """The older name of `runtime.global_ordinal`."""
    return runtime.global_ordinal()


def get_local_ordinal(defval: int = 0) -> int:
    """The older name of `runtime.local_ordinal`."""
    return runtime.local_ordinal()


def xrt_world_size(defval: int = 1) -> int:
    """The older name of `runtime.world_size`."""
    return runtime.world_size()


def set_replication(device: DeviceLike, devices: Sequence[DeviceLike] | None) -> None:
    """Makes `device` current. What is a replica is settled by `spawn` or `spawn_threads` alone.

    It also sets `LOCAL_RANK`, which accelerate reads next: without it, a lone process is not the
    local main one, and neither prints nor logs.
    """
    index = _devices.resolve(device).index
    named = {_devices.real_index(each) for each in devices or ()}
    # accelerate names all devices even in a lone process, whose device is the first.
    if index > 0 and len(named) > runtime.world_size():
        warnings.warn(
            "set_replication does not make this thread a replica, so its collectives exchange "
            "nothing. torch_xla.lazuli.spawn_threads starts threads that are replicas.",
            stacklevel=2,
        )
    _devices.device(index)
    os.environ.setdefault("LOCAL_RANK", str(place.of_process().local_rank))


def xla_replication_devices(local_devices: Iterable[DeviceLike]) -> list[str]:
    """The hardware behind all replicas, such as "CPU:0" and "CPU:1"."""
    (kind,) = {xla_device_hw(device) for device in local_devices}
    return [f"{kind}:{ordinal}" for ordinal in range(runtime.world_size())]


def is_master_ordinal(local: bool = True) -> bool:
    """Whether this replica is the first on its host or, without `local`, the first of all."""
    return (runtime.local_ordinal() if local else runtime.global_ordinal()) == 0


def master_print(
    *args: object, fd: TextIO | None = None, local: bool = False, flush: bool = False
) -> None:
    """`print`, on the master replica only."""
    if is_master_ordinal(local):
        print(*args, file=fd, flush=flush)


def wait_device_ops(devices: Iterable[DeviceLike] | None = ()) -> None:
    """Waits for the launched work of `devices`, or else for this thread's. Launches nothing."""
    indices = [_devices.real_index(device) for device in devices or ()]
    _lazuli.wait([] if runtime.is_spmd() else indices)


def unlazy(tensors: Sequence[torch.Tensor]) -> None:
    """Computes these tensors, with all other work of their devices, and waits for them."""
    steps.compute(tensors)


def optimization_barrier_(tensors: Iterable[torch.Tensor]) -> None:
    """Keeps XLA from merging what computes these tensors with what uses them."""
    for tensor in tensors:
        tensor.data.copy_(torch.ops.lazuli.opaque_copy(tensor.data))


def all_reduce_bucketized_gradients(
    gradients: list[torch.Tensor],
    scale: float,
    groups: Groups,
    pin_layout: bool,
    bucket_cap_mb: int = 0,
) -> None:
    """Sums the gradients over the replicas and scales them, in place."""
    all_reduce(REDUCE_SUM, gradients, scale, groups)


def optimizer_step(
    optimizer: torch.optim.Optimizer,
    barrier: bool = False,
    optimizer_args: Mapping[str, Any] | None = None,
    groups: Groups = None,
    pin_layout: bool = True,
) -> Any:
    """Averages the gradients over the replicas, and returns `optimizer.step(**optimizer_args)`.

    With `barrier` it also syncs.
    """
    reduce_gradients(optimizer, groups, pin_layout)
    result = optimizer.step(**(optimizer_args or {}))
    if barrier:
        steps.sync()
    return result


def _fetch_gradients(optimizer: torch.optim.Optimizer) -> list[torch.Tensor]:
    """Aliases of the optimizer's gradients, which callers reduce in place. FSDP's need none."""
    parameters = (p for group in optimizer.param_groups for p in group["params"])
    return [p.grad.detach() for p in parameters if p.grad is not None and not _is_share(p)]
