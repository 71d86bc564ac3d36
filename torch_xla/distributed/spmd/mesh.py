"""Devices arranged along named axes, and the partition specs that refer to those."""

import ast
import collections
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from torch_xla import runtime
from torch_xla._internal.sharding.tiling import ShardingError, Tiling

Axis = int | str
PartitionSpec = Sequence[Axis | Sequence[Axis] | None]


class Mesh:
    """All devices, as an array of `mesh_shape` that `device_ids` fills in row-major order.

    A partition spec has an entry for each dimension of a tensor: the name or index of the axis
    that cuts it, a tuple of axes, or None. The tensor is replicated along the remaining axes.
    """

    def __init__(
        self,
        device_ids: Iterable[int] | npt.NDArray[Any],
        mesh_shape: Sequence[int],
        axis_names: Sequence[str] | None = None,
    ) -> None:
        flat = device_ids.flatten() if hasattr(device_ids, "flatten") else device_ids
        ids = _integers("device_ids", flat)
        self.mesh_shape = _shape("mesh_shape", mesh_shape)
        self.axis_names = None if axis_names is None else _names(axis_names, self.mesh_shape)
        count = runtime.global_runtime_device_count()
        if len(ids) != count:
            hint = " CPU_NUM_DEVICES sets their number." if runtime.device_type() == "CPU" else ""
            raise ShardingError(
                f"Number of device IDs is {len(ids)}, but must match the global number of devices, "
                f"{count}.{hint}"
            )
        if self.size() != count:
            raise ShardingError(
                f"Number of device IDs is {count}, but must match mesh size: the shape "
                f"{self.mesh_shape} has {self.size()} places."
            )
        if len(set(ids)) != count:
            raise ShardingError(f"Device IDs must be unique, but are {list(ids)}.")
        if sorted(ids) != list(range(count)):
            raise ShardingError(
                f"Device IDs must be less than mesh size, from 0 to {count - 1}, but are "
                f"{list(ids)}."
            )
        self.device_ids = np.array(ids)
        self._grid = Tiling(self.mesh_shape, ids)

    def size(self) -> int:
        """The number of devices."""
        return math.prod(self.mesh_shape)

    def shape(self) -> collections.OrderedDict[Axis, int]:
        """The size of each axis, by its name or else its index."""
        axes: Sequence[Axis] = self.axis_names or range(len(self.mesh_shape))
        return collections.OrderedDict(zip(axes, self.mesh_shape, strict=True))

    def get_logical_mesh(self) -> npt.NDArray[Any]:
        """The device ids as an array of `mesh_shape`."""
        return self.device_ids.reshape(self.mesh_shape)

    def get_axis_name_idx(self, name: str) -> int | None:
        """The index of the axis of that name, if there is one."""
        names = self.axis_names or ()
        return names.index(name) if name in names else None

    def get_op_sharding(self, partition_spec: PartitionSpec) -> Tiling:
        """Which device holds which block of a tensor that has this spec."""
        return self._grid.regroup(self.resolve(partition_spec))

    def resolve(self, partition_spec: PartitionSpec) -> list[list[int]]:
        """For each dimension, the indices of the axes that cut it."""
        if not isinstance(partition_spec, (tuple, list)):
            raise ShardingError(
                "A partition spec is a tuple with an entry for each dimension, such as "
                f"('data', None), but got {partition_spec!r}."
            )
        groups = [[self._index(axis) for axis in _axes(entry)] for entry in partition_spec]
        used = [axis for group in groups for axis in group]
        if len(set(used)) != len(used):
            raise ShardingError(f"The partition spec {partition_spec} uses a mesh axis twice.")
        return groups

    def _index(self, axis: Any) -> int:
        if isinstance(axis, str):
            index = self.get_axis_name_idx(axis)
        elif isinstance(axis, (int, np.integer)) and not isinstance(axis, bool):
            index = int(axis) if 0 <= axis < len(self.mesh_shape) else None
        else:
            raise ShardingError(f"A mesh axis is a name or an index, but the spec has {axis!r}.")
        if index is None:
            raise ShardingError(f"The mesh has no axis {axis!r}. It has {list(self.shape())}.")
        return index

    def __str__(self) -> str:
        ids, shape, names = self.device_ids.tolist(), self.mesh_shape, self.axis_names
        return str({"device_ids": ids, "mesh_shape": shape, "axis_names": names})

    def __repr__(self) -> str:
        return f"Mesh({self.device_ids.tolist()}, {self.mesh_shape}, {self.axis_names})"

    @staticmethod
    def from_str(mesh_str: str) -> "Mesh | None":
        """The mesh whose `str()` this is, or None if it is that of no mesh."""
        try:
            return Mesh(**ast.literal_eval(mesh_str))
        except (SyntaxError, TypeError, ValueError):
            return None


class HybridMesh(Mesh):
    """A mesh of `dcn_mesh_shape` slices, each of which is a block of `ici_mesh_shape` devices.

    A slice is the devices that have the same `slice_index`. Within it they are ordered by their
    `coords`, if the plugin gives any, so that the last axis runs along neighbours.
    """

    def __init__(
        self,
        *,
        ici_mesh_shape: Sequence[int],
        dcn_mesh_shape: Sequence[int] | None = None,
        axis_names: Sequence[str] | None = None,
    ) -> None:
        inner = self.ici_mesh_shape = _shape("ici_mesh_shape", ici_mesh_shape)
        outer = self.dcn_mesh_shape = _shape("dcn_mesh_shape", dcn_mesh_shape or [1] * len(inner))
        rank, slices = len(inner), _slices()
        if len(outer) != rank:
            raise ShardingError(f"The mesh shapes {inner} and {outer} differ in length.")
        sizes = [len(devices) for devices in slices]
        if sizes != [math.prod(inner)] * math.prod(outer):
            raise ShardingError(
                f"The mesh shapes ask for {math.prod(outer)} slices of {math.prod(inner)} devices, "
                f"but the sizes of the slices are {sizes}."
            )
        blocks = Tiling(outer + inner, tuple(device for devices in slices for device in devices))
        grid = blocks.regroup([[axis, rank + axis] for axis in range(rank)])
        super().__init__(grid.devices, grid.tiles, axis_names)


_global_mesh: Mesh | None = None


def set_global_mesh(mesh: Mesh | None) -> None:
    """Keeps a mesh for code that is not handed one."""
    global _global_mesh
    _global_mesh = None if mesh is None else expect_mesh(mesh)


def get_global_mesh() -> Mesh | None:
    """The mesh that `set_global_mesh` was last given."""
    return _global_mesh


def get_1d_mesh(axis_name: str | None = None) -> Mesh:
    """All devices along one axis."""
    count = runtime.global_runtime_device_count()
    return Mesh(range(count), (count,), None if axis_name is None else (axis_name,))


def expect_mesh(mesh: object) -> Mesh:
    if not isinstance(mesh, Mesh):
        raise TypeError(f"Expected a torch_xla.distributed.spmd.Mesh, but got {mesh!r}.")
    return mesh


def _axes(entry: Any) -> Sequence[Any]:
    if entry is None:
        return ()
    return (
        [axis for axis in entry if axis is not None]
        if isinstance(entry, (tuple, list))
        else [entry]
    )


def _integers(name: str, values: Any) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        raise ShardingError(f"{name} must be a sequence of integers, but is {values!r}.") from None


def _shape(name: str, values: Any) -> tuple[int, ...]:
    shape = _integers(name, values)
    if min(shape, default=0) < 1:
        raise ShardingError(f"{name} must hold one or more positive sizes, but is {shape}.")
    return shape


def _names(names: Any, shape: tuple[int, ...]) -> tuple[str, ...]:
    if not isinstance(names, (tuple, list)) or not all(isinstance(name, str) for name in names):
        raise ShardingError(f"axis_names must be a tuple of strings, but is {names!r}.")
    if len(names) != len(shape):
        raise ShardingError(
            f"Number of axis names in {names} must match mesh dimensions: {shape} has {len(shape)}."
        )
    if len(set(names)) != len(names):
        raise ShardingError(f"Axis names must be unique, but are {names}.")
    return tuple(names)


def _slices() -> list[list[int]]:
    """The device ids of each slice, with neighbours next to each other."""
    slices = collections.defaultdict(list)
    described: list[dict[str, Any]] = runtime.global_runtime_device_attributes()
    for device in described:
        position = list(reversed(device.get("coords", ()))), device.get("core_on_chip", 0)
        index = int(device["name"].rpartition(":")[2])
        slices[device.get("slice_index", 0)].append((position, index))
    return [[index for _, index in sorted(slices[key])] for key in sorted(slices)]
