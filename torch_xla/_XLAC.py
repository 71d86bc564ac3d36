"""The private calls of PyTorch/XLA that other libraries and its own guides rely on."""

from collections.abc import Sequence
from types import SimpleNamespace

import torch

from torch_xla import _lazuli, backends, runtime
from torch_xla._internal import place, steps, unsupported
from torch_xla._internal.builder.lowering import LoweringContext
from torch_xla._internal.devices import device, devices, resolve
from torch_xla._internal.replicas.group import Groups
from torch_xla._internal.sharding import marks, shards
from torch_xla._internal.sharding.manual import collectives as manual_collectives
from torch_xla._internal.sharding.manual.conversion import to_shards, to_whole
from torch_xla._internal.sharding.manual.tensor import expect_manual
from torch_xla._internal.sharding.tiling import Tiling
from torch_xla.core import xla_builder
from torch_xla.core.xla_model import xla_real_devices
from torch_xla.debug.metrics import executed_fallback_ops, metrics_report

__getattr__ = unsupported.placeholders(
    __name__,
    "_get_xla_tensor_debug_info",
    "_set_buffer_donation",
    "_xla_custom_call",
    "_xla_warm_up_cache",
)

_xla_get_tensor_id = _lazuli.tensor_id
_xla_increment_counter = _lazuli.increment_counter
_xla_metrics_report = metrics_report
_get_xla_tensors_text = _lazuli.graph_text
_get_xla_tensors_hlo = _lazuli.stablehlo_text
_get_executed_fallback_ops = executed_fallback_ops
_init_computation_client = _lazuli.start
_xla_real_devices = xla_real_devices
_xla_runtime_is_initialized = _lazuli.is_started
_xla_get_mat_mul_precision = backends.get_mat_mul_precision
_xla_set_mat_mul_precision = backends._set_quietly
_get_xla_sharding_spec = marks.text_of
_xla_mark_sharding = marks.mark
_xla_clear_sharding = marks.clear
_global_tensor_from_cpu_shards = shards.from_shards
lowering = SimpleNamespace(LoweringContext=LoweringContext)


def _get_xla_tensors_hlo_proto(tensors: Sequence[torch.Tensor]) -> bytes:
    context = LoweringContext()
    context.build(tensors)
    return context.hlo()


def _get_graph_hash(tensors: Sequence[torch.Tensor]) -> bytes:
    """Of the pending ops that the tensors depend on. It is the same in every process."""
    return b"".join(half.to_bytes(8, "big") for half in _lazuli.graph_hash(list(tensors)))


def _get_xla_sharding_specs(tensors: Sequence[torch.Tensor]) -> list[str]:
    return [marks.text_of(tensor) for tensor in tensors]


def _get_xla_sharding_type(tensor: torch.Tensor) -> int | None:
    tiling = marks.tiling_of(tensor)
    return tiling.type if tiling else None


def _xla_spmd_all_reduce(
    reduce_type: str, input: torch.Tensor, scale: float, groups: Groups
) -> torch.Tensor:
    return manual_collectives.all_reduce(reduce_type, expect_manual(input), scale, groups)


def _xla_spmd_reduce_scatter(
    reduce_type: str,
    input: torch.Tensor,
    scale: float,
    scatter_dim: int,
    shard_count: int,
    groups: Groups,
) -> torch.Tensor:
    return manual_collectives.reduce_scatter(
        reduce_type, expect_manual(input), scale, scatter_dim, shard_count, groups
    )


def _spmd_full_to_shard_shape(tensor: torch.Tensor) -> torch.Tensor:
    tiling = marks.tiling_of(tensor)
    if tiling is None or not marks.is_marked(tensor):
        raise RuntimeError("Only a tensor that has a mark has shards. Call mark_sharding first.")
    return to_shards(tensor, tiling, tiling.devices)


def _spmd_shard_to_full_shape(
    tensor: torch.Tensor, sharding: Tiling, full_shape: Sequence[int], dtype: torch.dtype
) -> torch.Tensor:
    return to_whole(expect_manual(tensor).to(dtype), sharding, full_shape)


def _xla_user_computation(
    name: str, inputs: Sequence[torch.Tensor], computation: xla_builder.Computation
) -> list[torch.Tensor]:
    return xla_builder.xla_computation_as_func(computation, name)(inputs)


def _ensure_xla_coordinator_initialized(
    global_rank: int, world_size: int, master_addr: str, master_port: str = ""
) -> None:
    """The processes of a job have met as it started, so this only checks that it is the same."""
    here = place.of_process()
    if (global_rank, world_size) != (here.rank, here.size):
        raise RuntimeError(
            f"This is process {here.rank} of {here.size}, not {global_rank} of {world_size}. "
            "Start a job with torchrun or torch_xla.launch."
        )


def _xla_get_auto_sharding() -> bool:
    return False


def _xla_get_default_device() -> str:
    return str(device())


def _xla_set_default_device(name: str) -> str:
    """Gives the device that was the current one."""
    previous = _xla_get_default_device()
    device(resolve(name).index)
    return previous


def _xla_get_devices() -> list[str]:
    return [str(each) for each in devices()]


def _xla_get_all_devices() -> list[str]:
    return [f"xla:{ordinal}" for ordinal in range(runtime.global_device_count())]


def _xla_tensors_from_aten(
    tensors: Sequence[torch.Tensor], devices: Sequence[str]
) -> list[torch.Tensor]:
    return [tensor.to(name) for tensor, name in zip(tensors, devices, strict=True)]


def _xla_set_use_full_mat_mul_precision(use_full_mat_mul_precision: bool = True) -> None:
    _xla_set_mat_mul_precision("highest" if use_full_mat_mul_precision else "default")


def _xla_sync_multi(
    tensors: Sequence[torch.Tensor],
    devices: Sequence[str] = (),
    wait: bool = True,
    sync_xla_data: bool = True,
) -> None:
    steps.compute(tensors, wait)
