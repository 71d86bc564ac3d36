"""The tensor that `mark_sharding` returns."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Placement
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta
from torch.utils import _pytree as pytree

from torch_xla._internal.nested import is_on_device
from torch_xla._internal.sharding import marks, shards
from torch_xla._internal.sharding.manual.tensor import (
    BACKWARD_PASSES,
    ManualTensor,
    run_backward_pass,
)
from torch_xla._internal.sharding.shards import XLAShard as XLAShard
from torch_xla._internal.sharding.tiling import ShardingType
from torch_xla._internal.unsupported import refuse
from torch_xla.distributed.spmd.copies import mark_sharding_with_gradients
from torch_xla.distributed.spmd.mesh import Mesh, PartitionSpec
from torch_xla.distributed.spmd.placements import (
    convert_to_xla_mesh,
    to_device_mesh,
    to_partition_spec,
    to_placements,
)


class _Absent:
    """Hides an attribute of a base class from `hasattr`."""

    def __get__(self, *_: object) -> NoReturn:
        raise AttributeError


class XLAShardedTensor(DTensor):
    """A view of a whole tensor that also tells about its shards. Ops on it give more of its kind.

    Gradients flow through it to `elem`; with `requires_grad` it is a new leaf instead.
    `mesh_shape` and `partition_spec` only describe: `mark_sharding` is what shards.
    """

    mesh_shape: tuple[int, ...] | None = None
    partition_spec: PartitionSpec | None = None
    _mesh: Mesh | None = None
    _origin: torch.Tensor | None = None
    _cached_spec: DTensorSpec | None = None

    # It has DTensor's interface, but is an ordinary tensor below Python, and wraps no local one.
    __torch_dispatch__: Any = torch._C._disabled_torch_dispatch_impl
    __tensor_flatten__: Any = _Absent()
    __tensor_unflatten__: Any = _Absent()

    def __new__(
        cls,
        elem: torch.Tensor,
        mesh_shape: Sequence[int] | None = None,
        partition_spec: PartitionSpec | None = None,
        *,
        requires_grad: bool = False,
    ) -> "XLAShardedTensor":
        marks.check_is_not_manual(elem)
        if requires_grad:
            self = torch.Tensor._make_subclass(cls, elem, True)
        else:
            with torch.enable_grad():  # A view made without would be spoilt by the next update.
                self = elem.as_subclass(cls)
            self._origin = unwrap_sharded_tensor(elem)
        if isinstance(elem, XLAShardedTensor):
            self._describe(elem.mesh_shape, elem.partition_spec, elem._mesh)
        return self._describe(mesh_shape, partition_spec)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if ManualTensor in types:
            return NotImplemented
        is_backward = func in BACKWARD_PASSES
        results: Any = run_backward_pass(func, types, args, kwargs or {}) if is_backward else None
        with torch._C.DisableTorchFunctionSubclass():
            if not is_backward:
                results = func(*args, **(kwargs or {}))
            if func in torch.overrides.get_default_nowrap_functions():
                return results
            if func is torch.Tensor.detach:  # `nn.Parameter` calls it.
                source = args[0]
                detached = results.as_subclass(cls)
                return detached._describe(source.mesh_shape, source.partition_spec, source._mesh)
            if func is torch.Tensor.tolist:
                return results
            inputs = pytree.arg_tree_leaves(*args, **(kwargs or {}))

            def wrap(result: torch.Tensor) -> torch.Tensor:
                is_parameter = result.is_leaf and result.requires_grad  # A view would be no leaf.
                is_input = any(result is x for x in inputs)
                if is_parameter or is_input or not is_on_device(result):
                    return result
                return result.as_subclass(cls)

            return pytree.tree_map_only(torch.Tensor, wrap, results)

    @property
    def global_tensor(self) -> torch.Tensor:
        """The same data as a plain tensor: the one that was marked, if there is one."""
        if self._origin is not None and self._origin.requires_grad == self.requires_grad:
            return self._origin
        with torch.enable_grad():
            return self.as_subclass(torch.Tensor)

    @property
    def local_shards(self) -> list[XLAShard]:
        """Computes the tensor, and copies to the CPU what each device holds."""
        return shards.local_shards(self.global_tensor)

    def load_local_shards_(self, local_shards: Sequence[XLAShard]) -> None:
        """Overwrites the tensor with shards like those of `local_shards`."""
        shards.load(self.global_tensor, local_shards)

    @property
    def sharding_spec(self) -> str:
        """The sharding in XLA's notation. Empty while the partitioner has yet to choose one."""
        return marks.text_of(self.global_tensor)

    @property
    def sharding_type(self) -> ShardingType:
        """`UNKNOWN` where `sharding_spec` is empty."""
        tiling = marks.tiling_of(self.global_tensor)
        return tiling.type if tiling else ShardingType.UNKNOWN

    def redistribute(  # type: ignore[override]
        self,
        device_mesh: DeviceMesh | Mesh | None = None,
        placements: Sequence[Placement] | None = None,
        *,
        async_op: bool = False,
    ) -> "XLAShardedTensor":
        """A differentiable copy with other placements. Like any op, it does not wait."""
        mesh = device_mesh or self.device_mesh
        mesh = mesh if isinstance(mesh, Mesh) else convert_to_xla_mesh(mesh)
        spec = to_partition_spec(mesh, placements, self.dim())
        moved = mark_sharding_with_gradients(self.global_tensor, mesh, spec)
        return XLAShardedTensor(moved)._describe(mesh.mesh_shape, spec, mesh)

    def full_tensor(self, **_: Any) -> torch.Tensor:
        """`global_tensor`, by DTensor's name."""
        return self.global_tensor

    def to_local(self, **_: Any) -> NoReturn:
        refuse("to_local", "This process holds every shard: see local_shards and global_tensor.")

    @property
    def placements(self) -> tuple[Placement, ...]:
        """How each axis of the mesh cuts it. The result of an op has only a `sharding_spec`."""
        if self.mesh_shape is None or self.partition_spec is None:
            raise ValueError(
                "The result of an op has no placements. Read its sharding_spec, or give it some "
                "with mark_sharding."
            )
        return self._spec.placements

    @property
    def _spec(self) -> DTensorSpec:  # type: ignore[override]
        """What DTensor's `device_mesh` and `placements` read."""
        if self.mesh_shape is None or self.partition_spec is None:
            raise ValueError(
                "Only the result of mark_sharding, distribute_tensor or redistribute has a mesh "
                "and placements. For that of an op, see sharding_spec."
            )
        if self._cached_spec is None:
            mesh = self._mesh or Mesh(range(math.prod(self.mesh_shape)), self.mesh_shape)
            meta = TensorMeta(self.shape, self.stride(), self.dtype)
            placements = to_placements(mesh, self.partition_spec)
            self._cached_spec = DTensorSpec(to_device_mesh(mesh), placements, meta)
        return self._cached_spec

    def invalidate_spec_cache(self) -> None:
        """Has `placements` follow a `mesh_shape` or `partition_spec` that was assigned."""
        self._cached_spec = None

    def _describe(
        self,
        mesh_shape: Sequence[int] | None,
        partition_spec: PartitionSpec | None,
        mesh: Mesh | None = None,
    ) -> "XLAShardedTensor":
        if mesh_shape is not None:
            self.mesh_shape, self._mesh = tuple(mesh_shape), mesh
        if partition_spec is not None:
            self.partition_spec = tuple(partition_spec)
        self.invalidate_spec_cache()
        return self

    def __repr__(self) -> str:  # type: ignore[override]
        return f"XLAShardedTensor({self.global_tensor!r})"

    def __format__(self, format_spec: str) -> str:
        return format(self.global_tensor, format_spec) if self.dim() == 0 else str(self)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """It is saved as a plain tensor, which loads on any devices."""
        return self._leaf().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> "XLAShardedTensor":
        twin = XLAShardedTensor(copy.deepcopy(self._leaf(), memo), requires_grad=self.requires_grad)
        vars(twin).update({name: value for name, value in vars(self).items() if name != "_origin"})
        return twin

    def _leaf(self) -> torch.Tensor:
        return self.global_tensor.detach().requires_grad_(self.requires_grad)


def wrap_as_sharded_tensor(
    t: torch.Tensor,
    mesh_shape: Sequence[int] | None = None,
    partition_spec: PartitionSpec | None = None,
) -> XLAShardedTensor:
    """`t` as an `XLAShardedTensor` with this description. It shards nothing."""
    wrapped = t if isinstance(t, XLAShardedTensor) else XLAShardedTensor(t)
    return wrapped._describe(mesh_shape, partition_spec)


def unwrap_sharded_tensor(t: torch.Tensor) -> torch.Tensor:
    """`t` as a plain tensor."""
    return t.global_tensor if isinstance(t, XLAShardedTensor) else t


def wrap_if_sharded(x: Any) -> Any:
    """`x` as an `XLAShardedTensor` if it is a tensor whose sharding is known, or else as it is."""
    return wrap_as_sharded_tensor(x) if marks.tiling_of(x) else x
