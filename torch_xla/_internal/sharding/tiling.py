"""Which device holds which block of an array. Nothing here touches a tensor or a device."""

import dataclasses
import enum
import itertools
import math
from collections.abc import Sequence


class ShardingError(ValueError, AssertionError):
    """A bad mesh or partition spec. Code written for PyTorch/XLA catches `AssertionError`."""


class ShardingType(enum.IntEnum):
    """The kinds of sharding. A mark is `REPLICATED`, `TILED` or `PARTIAL`, which is both."""

    REPLICATED = 0
    MAXIMAL = 1
    TUPLE = 2
    TILED = 3
    MANUAL = 4
    PARTIAL = 5
    UNKNOWN = 6


@dataclasses.dataclass(frozen=True)
class Tiling:
    """Dimension d is cut in `tiles[d]` parts of one size, rounded up.

    `devices` lists, for each tile in row-major order, the devices that hold a replica of it.
    """

    tiles: tuple[int, ...]
    devices: tuple[int, ...]

    @property
    def replicas(self) -> int:
        return len(self.devices) // math.prod(self.tiles)

    @property
    def is_replicated(self) -> bool:
        return self.replicas == len(self.devices)

    @property
    def type(self) -> ShardingType:
        if self.is_replicated:
            return ShardingType.REPLICATED
        return ShardingType.TILED if self.replicas == 1 else ShardingType.PARTIAL

    def __str__(self) -> str:
        """XLA's notation."""
        if self.is_replicated:
            return "{replicated}"
        grid, suffix = self.tiles, ""
        if self.replicas > 1:
            grid, suffix = (*grid, self.replicas), " last_tile_dim_replicate"
        return f"{{devices=[{','.join(map(str, grid))}]{','.join(map(str, self.devices))}{suffix}}}"

    def holders(self) -> dict[tuple[int, ...], tuple[int, ...]]:
        """The devices of each tile, by its coordinates."""
        return {
            tile: self.devices[i * self.replicas : (i + 1) * self.replicas]
            for i, tile in enumerate(itertools.product(*map(range, self.tiles)))
        }

    def shard_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        """What each device holds of an array of `shape`, padding included."""
        return tuple(-(-size // count) for size, count in zip(shape, self.tiles, strict=True))

    def place(self, device: int, shape: Sequence[int]) -> tuple[list[slice], int]:
        """The block of an array of `shape` that a device holds, and which replica of it."""
        tile, holders = next(item for item in self.holders().items() if device in item[1])
        block = [
            slice(min(i * step, size), min((i + 1) * step, size), 1)
            for i, step, size in zip(tile, self.shard_shape(shape), shape, strict=True)
        ]
        return block, holders.index(device)

    def regroup(self, groups: Sequence[Sequence[int]]) -> "Tiling":
        """The tiling whose dimension i is cut as these dimensions `groups[i]` are, major first.

        The cuts of a dimension that is in no group become replicas.
        """
        grid = (*self.tiles, self.replicas)
        order = [dim for group in groups for dim in group]
        order += [dim for dim in range(len(grid)) if dim not in order]
        offsets = [0]
        for dim in order:
            stride = math.prod(grid[dim + 1 :])
            offsets = [offset + i * stride for offset in offsets for i in range(grid[dim])]
        tiles = tuple(math.prod([grid[dim] for dim in group]) for group in groups)
        return Tiling(tiles, tuple(self.devices[offset] for offset in offsets))

    def permute(self, order: Sequence[int]) -> "Tiling":
        return self.regroup([[dim] for dim in order])

    def reshape(self, old: Sequence[int], new: Sequence[int]) -> "Tiling | None":
        """The same shards after a reshape from `old` to `new`; None if they are no blocks there."""
        if tuple(old) == tuple(new):
            return self
        if math.prod(old) != math.prod(new):
            return None
        # An even cut is a digit of the flat index, known by the product of the digits above it.
        tiles = [1] * len(new)
        for dim, count in enumerate(self.tiles):
            above = math.prod(old[:dim])
            for target, size in enumerate(new):
                if size % tiles[target] or math.prod(new[:target]) * tiles[target] != above:
                    continue
                if old[dim] % self.tiles[dim] == 0:
                    taken = math.gcd(count, size // tiles[target])
                else:  # Padding ties the cut to a dimension of this very size.
                    taken = count if (size, tiles[target]) == (old[dim], 1) else 1
                tiles[target] *= taken
                above *= taken
                count //= taken
            if count > 1:
                return None
        return Tiling(tuple(tiles), self.devices)
