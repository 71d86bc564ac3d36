"""Stacks: ordinary tensors whose first dimension has one row for each device, and is cut so.

An *order* says which device holds each row. Whatever is computed from a stack is right wherever
its rows lie, so the marks here decide only what the devices have to send each other.
"""

from collections.abc import Sequence

import torch
from torch.nn import functional

from torch_xla._internal.sharding import marks
from torch_xla._internal.sharding.tiling import Tiling

Order = tuple[int, ...]


def place(stack: torch.Tensor, order: Order) -> torch.Tensor:
    """A contiguous copy, of which each device holds its row."""
    return claim(stack.clone(memory_format=torch.contiguous_format), order)


def claim(stack: torch.Tensor, order: Order) -> torch.Tensor:
    """`place` for a stack that nothing else refers to, which it copies only if it has to."""
    if not stack.is_contiguous() or marks.storage_order(stack) is None:
        stack = stack.clone(memory_format=torch.contiguous_format)
    if not stack.is_complex():
        marks.mark(stack, Tiling((len(order),) + (1,) * (stack.dim() - 1), order))
    return stack


def reorder(stack: torch.Tensor, old: Order, new: Order) -> torch.Tensor:
    """The same rows, listed in another order of their devices."""
    if old == new:
        return stack
    rows = [old.index(device) for device in new]
    axes = _axes_of(rows)
    if axes is None:
        return stack.index_select(0, torch.tensor(rows, device="cpu").to(stack.device))
    # The partitioner sees through a transposition, whereas an index makes it gather all rows.
    in_memory = sorted(axes, reverse=True)
    grid = torch.unflatten(stack, 0, [size for _, size in in_memory])
    grid = grid.movedim([in_memory.index(axis) for axis in axes], list(range(len(axes))))
    return grid.flatten(0, len(axes) - 1)


def split(whole: torch.Tensor, tiling: Tiling) -> torch.Tensor:
    """The shards, padded with zeros, in the order `tiling.devices`."""
    local = tiling.shard_shape(whole.shape)
    pairs = list(zip(tiling.tiles, local, strict=True))
    missing = [count * size - full for (count, size), full in zip(pairs, whole.shape, strict=True)]
    if any(missing):
        whole = functional.pad(whole, [side for count in missing[::-1] for side in (0, count)])
    dims = range(2 * len(local))
    tiles = whole.reshape([size for pair in pairs for size in pair])
    tiles = tiles.permute([*dims[::2], *dims[1::2]]).unsqueeze(len(local))
    return tiles.expand(*tiling.tiles, tiling.replicas, *local).reshape(len(tiling.devices), *local)


def join(stack: torch.Tensor, tiling: Tiling, shape: Sequence[int]) -> torch.Tensor:
    """Undoes `split`. Of the devices that hold one tile, the first gives it."""
    local, rank = stack.shape[1:], len(shape)
    tiles = choose(stack.reshape(*tiling.tiles, tiling.replicas, *local), rank, 0)
    tiles = tiles.permute([dim + half for dim in range(rank) for half in (0, rank)])
    padded = tiles.reshape([count * size for count, size in zip(tiling.tiles, local, strict=True)])
    return padded[tuple(slice(size) for size in shape)]


def choose(rows: torch.Tensor, dim: int, index: int) -> torch.Tensor:
    """`rows.select(dim, index)` by an all-reduce, where that would gather the dimension."""
    if rows.size(dim) == 1:
        return rows.squeeze(dim)
    is_chosen = torch.arange(rows.size(dim), device=rows.device) == index
    mask = is_chosen.view(-1, *[1] * (rows.dim() - dim - 1))
    return rows.masked_fill(~mask, 0).sum(dim, dtype=rows.dtype)


def _axes_of(rows: list[int]) -> list[tuple[int, int]] | None:
    """The strides and sizes, outermost first, of the transposition that gives `rows`, if any."""
    axes: list[tuple[int, int]] = []
    given = [0]
    while len(given) < len(rows):
        starts = rows[:: len(given)]
        stride = starts[1]
        size = next((i for i, row in enumerate(starts) if row != i * stride), len(starts))
        if size < 2 or len(rows) % (size * len(given)):
            return None
        axes.insert(0, (stride, size))
        given = [i * stride + row for i in range(size) for row in given]
    return axes if given == rows else None
