"""Tells XLA's partitioner how tensors are to be sharded."""

import dataclasses
from typing import Any, TypeVar

import torch
from torch.utils import _pytree as pytree

from torch_xla._internal.sharding import marks
from torch_xla._internal.sharding.tiling import ShardingError
from torch_xla.distributed.spmd.copies import sharded_copy
from torch_xla.distributed.spmd.mesh import Mesh, PartitionSpec, expect_mesh
from torch_xla.distributed.spmd.xla_sharded_tensor import (
    XLAShardedTensor,
    unwrap_sharded_tensor,
    wrap_as_sharded_tensor,
)

A = TypeVar("A")
B = TypeVar("B")


def mark_sharding(t: torch.Tensor, mesh: Mesh, partition_spec: PartitionSpec) -> XLAShardedTensor:
    """Shards `t` in place, and keeps it so whatever is written to it. Marking again reshards.

    `partition_spec` has an entry for each dimension: the mesh axis that cuts it, a tuple of axes,
    or None. The result is a view of `t`, which may be dropped.
    """
    marks.mark(unwrap_sharded_tensor(t), expect_mesh(mesh).get_op_sharding(partition_spec))
    return wrap_as_sharded_tensor(t)._describe(mesh.mesh_shape, partition_spec, mesh)


annotate_custom_sharding = mark_sharding


def clear_sharding(t: torch.Tensor) -> torch.Tensor:
    """Removes the mark, so that every device holds all of `t`, and returns it as a plain tensor."""
    marks.clear(t)
    if isinstance(t, XLAShardedTensor):
        t.partition_spec = (None,) * t.dim()
        t.invalidate_spec_cache()
    return unwrap_sharded_tensor(t)


def shard_as(a: A, b: B) -> tuple[A, B]:
    """Copies of two nests of tensors, in which corresponding tensors are sharded alike.

    A pair follows its mark, or that in `a` if it has two. Without any, the partitioner chooses.
    """
    (firsts, structure), (seconds, other) = pytree.tree_flatten(a), pytree.tree_flatten(b)
    if structure != other:
        raise ShardingError("shard_as needs two nests of the same structure.")
    pairs = [_shard_alike(x, y) for x, y in zip(firsts, seconds, strict=True)]
    return (
        pytree.tree_unflatten([x for x, _ in pairs], structure),
        pytree.tree_unflatten([y for _, y in pairs], structure),
    )


def _shard_alike(x: Any, y: Any) -> tuple[Any, Any]:
    if x is None and y is None:
        return x, y
    shapes = [tuple(t.shape) if isinstance(t, torch.Tensor) else t for t in (x, y)]
    if not (isinstance(x, torch.Tensor) and isinstance(y, torch.Tensor) and x.shape == y.shape):
        raise ShardingError(f"shard_as pairs tensors of one shape, but got {shapes}.")
    for model in (x, y):
        if marks.is_marked(model) and (tiling := marks.tiling_of(model)):
            return sharded_copy(x, tiling), sharded_copy(y, tiling)
    # The partitioner gives the operands of an elementwise op one sharding.
    always = torch.tensor(True, device="cpu").to(x.device)
    return x.where(always, y.detach().to(x.dtype)), y.where(always, x.detach().to(y.dtype))


@dataclasses.dataclass
class ShardingSpec:
    """A mesh and a partition spec, as the `input_sharding` of a loader.

    `minibatch` says that a batch is this host's share, which must divide among its devices.
    """

    mesh: Mesh
    partition_spec: PartitionSpec
    minibatch: bool | None = False

    def __post_init__(self) -> None:
        expect_mesh(self.mesh).resolve(self.partition_spec)

    def can_apply(self, t: torch.Tensor) -> bool:
        """Whether the spec has an entry for each dimension of `t`."""
        return t.dim() == len(self.partition_spec)

    def apply(self, t: torch.Tensor) -> None:
        """Marks `t`."""
        if self.minibatch and t.dim() > 0 and len(t) % self.mesh.size() != 0:
            raise RuntimeError(
                f"With minibatch=True a batch must divide among the {self.mesh.size()} devices, "
                f"but this one has the shape {tuple(t.shape)}."
            )
        marks.mark(t, self.mesh.get_op_sharding(self.partition_spec))
