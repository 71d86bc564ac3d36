"""Between a sharded tensor and the shards that the devices hold of it."""

from collections.abc import Sequence

import torch

from torch_xla._internal.sharding import marks
from torch_xla._internal.sharding.manual import conversion
from torch_xla._internal.sharding.manual.tensor import ManualTensor, as_manual
from torch_xla._internal.sharding.tiling import ShardingError
from torch_xla._internal.untraced import untraced
from torch_xla.distributed.spmd.mesh import Mesh, PartitionSpec, expect_mesh, get_global_mesh
from torch_xla.distributed.spmd.xla_sharded_tensor import (
    XLAShardedTensor,
    unwrap_sharded_tensor,
    wrap_as_sharded_tensor,
)


@untraced
def enable_manual_sharding(
    t: torch.Tensor, partition_spec: PartitionSpec, *, mesh: Mesh | None = None
) -> ManualTensor:
    """A copy of each device's shard of `t`, as one tensor of a shard's shape.

    Ops on it run on each device's own, and the collectives of `xm` exchange them. `t` is marked,
    unless it has a mark. Without `mesh` it takes the global one.
    """
    mesh, t = _given_or_global(mesh), unwrap_sharded_tensor(t)
    tiling = mesh.get_op_sharding(partition_spec)
    if not marks.is_marked(t):
        marks.mark(t, tiling)
    return conversion.to_shards(t, tiling, tuple(mesh.device_ids.tolist()))


@untraced
def disable_manual_sharding(
    t: torch.Tensor,
    partition_spec: PartitionSpec,
    full_shape: Sequence[int],
    *,
    mesh: Mesh | None = None,
) -> XLAShardedTensor:
    """The tensor of `full_shape` whose shards are the devices' tensors `t`.

    Along a mesh axis that the spec leaves out, the first device's tensor is taken.
    """
    mesh = _given_or_global(mesh)
    tiling = mesh.get_op_sharding(partition_spec)
    whole = conversion.to_whole(unwrap_sharded_tensor(t), tiling, full_shape)
    return wrap_as_sharded_tensor(whole)._describe(mesh.mesh_shape, partition_spec, mesh)


def _mark_manual_sharding(t: torch.Tensor) -> ManualTensor:
    """`t`, or a copy of all of it on each device."""
    marks.check_mode()
    return as_manual(unwrap_sharded_tensor(t), marks.replicated(0).devices)


def _given_or_global(mesh: Mesh | None) -> Mesh:
    mesh = get_global_mesh() if mesh is None else mesh
    if mesh is None:
        raise ShardingError("Manual sharding needs a mesh: pass mesh=, or call set_global_mesh.")
    return expect_mesh(mesh)
