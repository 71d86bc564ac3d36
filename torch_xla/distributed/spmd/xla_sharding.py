"""All names of the package, where PyTorch/XLA defines most of them."""

from torch_xla._internal.sharding.shards import XLAShard
from torch_xla._internal.sharding.tiling import ShardingError, ShardingType
from torch_xla.distributed.spmd.api import auto_policy, xla_distribute_module, xla_distribute_tensor
from torch_xla.distributed.spmd.copies import MarkShardingFunction, mark_sharding_with_gradients
from torch_xla.distributed.spmd.manual import (
    _mark_manual_sharding,
    disable_manual_sharding,
    enable_manual_sharding,
)
from torch_xla.distributed.spmd.marking import (
    ShardingSpec,
    annotate_custom_sharding,
    clear_sharding,
    mark_sharding,
    shard_as,
)
from torch_xla.distributed.spmd.mesh import (
    HybridMesh,
    Mesh,
    PartitionSpec,
    get_1d_mesh,
    get_global_mesh,
    set_global_mesh,
)
from torch_xla.distributed.spmd.modules import (
    XLAPatchedLinear,
    apply_backward_optimization_barrier,
    apply_xla_patch_to_nn_linear,
    xla_patched_nn_linear_forward,
)
from torch_xla.distributed.spmd.xla_sharded_tensor import (
    XLAShardedTensor,
    unwrap_sharded_tensor,
    wrap_as_sharded_tensor,
    wrap_if_sharded,
)

__all__ = [
    "HybridMesh",
    "MarkShardingFunction",
    "Mesh",
    "PartitionSpec",
    "ShardingError",
    "ShardingSpec",
    "ShardingType",
    "XLAPatchedLinear",
    "XLAShard",
    "XLAShardedTensor",
    "_mark_manual_sharding",
    "annotate_custom_sharding",
    "apply_backward_optimization_barrier",
    "apply_xla_patch_to_nn_linear",
    "auto_policy",
    "clear_sharding",
    "disable_manual_sharding",
    "enable_manual_sharding",
    "get_1d_mesh",
    "get_global_mesh",
    "mark_sharding",
    "mark_sharding_with_gradients",
    "set_global_mesh",
    "shard_as",
    "unwrap_sharded_tensor",
    "wrap_as_sharded_tensor",
    "wrap_if_sharded",
    "xla_distribute_module",
    "xla_distribute_tensor",
    "xla_patched_nn_linear_forward",
]
