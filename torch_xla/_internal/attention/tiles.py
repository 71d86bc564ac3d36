"""Covers the blocks that a `BlockMask` lists with rectangles of queries and keys."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy
import torch
from torch import Tensor

from torch_xla import _lazuli
from torch_xla._internal.attention.reading import try_read

# Fewer scores than this are not worth a read, which may end the step.
_WORTH_SKIPPING = 1 << 20
_FEWEST_QUERIES = 128
_SCORES_ON_HOST, _SCORES_ON_DEVICE = 1 << 22, 1 << 27
# In device memory, lengths go by such parts of the whole.
_PARTS = 8
# The block size with which PyTorch stands in for a missing mask.
_NO_BLOCKS = 1 << 30

_Flags = numpy.ndarray[Any, Any]


class Tile(NamedTuple):
    batch: slice
    heads: slice
    queries: slice
    keys: slice | Tensor

    @property
    def rows(self) -> tuple[slice, slice, slice]:
        return self.batch, self.heads, self.queries

    def take_keys(self, x: Tensor, dim: int) -> Tensor:
        if isinstance(self.keys, slice):
            return x.narrow(dim, self.keys.start, self.keys.stop - self.keys.start)
        return x.index_select(dim, self.keys)

    def add_to_keys(self, x: Tensor, dim: int, addend: Tensor) -> None:
        if isinstance(self.keys, slice):
            self.take_keys(x, dim).add_(addend)
        else:
            x.index_add_(dim, self.keys, addend.to(x.dtype))


class Tiling:
    """The tiles of one call. No query is in two of them, and one that is in none sees no key."""

    def __init__(self, query: Tensor, key: Tensor, block_mask: tuple[Any, ...]) -> None:
        self._batch, self._heads, self._queries, _ = query.shape
        self._keys, self._group = key.size(2), self._heads // key.size(1)
        self._device = query.device
        self.has_mask = min(block_mask[-3:-1]) < _NO_BLOCKS
        self._height = min(block_mask[-3], self._queries)
        self._width = min(block_mask[-2], self._keys)
        self._listed: _Flags | None = None
        if not self.has_mask:
            return
        lists = [x for x in block_mask[2:6] if x is not None]
        if self._batch * self._heads * self._queries * self._keys > _WORTH_SKIPPING:
            lists = try_read(*lists) or lists
        partial = self._as_grid(*lists[:2])
        full = self._as_grid(*lists[2:]) if lists[2:] else torch.zeros_like(partial)
        grids = torch.stack(torch.broadcast_tensors(partial | full, full))
        if grids.is_cpu:
            self._listed = grids[0].numpy()
        biases = torch.where(grids, 0.0, -torch.inf).to(self._device, query.dtype)
        self._biases = _stretched(biases, 4, self._width)

    def __iter__(self) -> Iterator[Tile]:
        if self._listed is None:
            return self._dense_tiles()
        if _lazuli.uses_device_memory():
            return self._steady_tiles(self._listed)
        return self._tight_tiles(self._listed)

    def bias(self, tile: Tile, is_kept: Tensor) -> Tensor:
        """Zero for the scores that count, and minus infinity for the others.

        A full block counts whole, and a partial one where the mask's function says `is_kept`.
        """
        start, stop = tile.queries.start, tile.queries.stop
        _, batch, heads, _, _ = self._biases.shape
        biases = self._biases[
            :,
            tile.batch if batch > 1 else slice(None),
            tile.heads if heads > 1 else slice(None),
            self._blocks_of(tile.queries),
        ]
        biases = tile.take_keys(biases, 4)
        if biases.size(3) > 1:
            biases = _stretched(biases, 3, self._height)
            biases = biases.narrow(3, start % self._height, stop - start)
        return torch.where(is_kept, biases[0], biases[1])

    def _as_grid(self, counts: Tensor, columns: Tensor) -> Tensor:
        """For each batch entry, head and block, whether it is listed. The first two may be 1."""
        rows = -(-self._queries // self._height)
        if columns.dim() > 4 or columns.shape[:-1] != counts.shape or counts.size(-1) < rows:
            raise ValueError(
                f"A block mask with counts of shape {tuple(counts.shape)} and indices of shape "
                f"{tuple(columns.shape)} does not describe {rows} blocks of queries."
            )
        is_listed = torch.arange(columns.size(-1), device=columns.device) < counts[..., None]
        grid = columns.new_zeros(*counts.shape, -(-self._keys // self._width))
        grid = grid.scatter_add(-1, columns.long() * is_listed, is_listed.to(grid.dtype)) > 0
        grid = grid[(None,) * (4 - grid.dim())][:, :, :rows]
        # As in Inductor, a mask that was made for another batch size is cut or repeated.
        for dim, size in enumerate((self._batch, self._heads)):
            if grid.size(dim) not in (1, size):
                grid = torch.cat([grid] * -(-size // grid.size(dim)), dim).narrow(dim, 0, size)
        return grid

    def _blocks_of(self, queries: slice) -> slice:
        return slice(queries.start // self._height, -(-queries.stop // self._height))

    def _seen_by(self, listed: _Flags, queries: slice) -> _Flags:
        """For each key, whether it is in a block that is listed for any of these queries."""
        blocks = listed[:, :, self._blocks_of(queries)].any((0, 1, 2))
        return numpy.repeat(blocks, self._width)[: self._keys]

    def _queries_that_fit(self) -> int:
        room = _SCORES_ON_DEVICE if _lazuli.uses_device_memory() else _SCORES_ON_HOST
        fit = room // (self._batch * self._heads * self._keys)
        return max(fit // _FEWEST_QUERIES, 1) * _FEWEST_QUERIES

    def _dense_tiles(self) -> Iterator[Tile]:
        for queries in _pieces(self._queries, self._queries_that_fit()):
            yield Tile(slice(0, self._batch), slice(0, self._heads), queries, slice(0, self._keys))

    def _tight_tiles(self, listed: _Flags) -> Iterator[Tile]:
        """Batch entries and groups of heads get tiles of their own if their blocks differ."""
        by_batch, by_head = (listed != listed[:1]).any(), (listed != listed[:, :1]).any()
        listed = numpy.broadcast_to(listed, (self._batch, self._heads, *listed.shape[2:]))
        for batch, heads, queries in itertools.product(
            _pieces(self._batch, 1 if by_batch else self._batch),
            _pieces(self._heads, self._group if by_head else self._heads),
            _pieces(self._queries, _FEWEST_QUERIES),
        ):
            keys = numpy.flatnonzero(self._seen_by(listed[batch, heads], queries))
            if len(keys) == 0:
                continue
            span = slice(int(keys[0]), int(keys[-1]) + 1)
            has_gaps = span.stop - span.start > len(keys)
            yield Tile(batch, heads, queries, self._uploaded(keys) if has_gaps else span)

    def _steady_tiles(self, listed: _Flags) -> Iterator[Tile]:
        """Few tiles, in one of a few sets of shapes, since each new set is compiled."""
        height = -(-self._queries // (_PARTS * _FEWEST_QUERIES)) * _FEWEST_QUERIES
        bands = _pieces(self._queries, min(height, self._queries_that_fit()))
        seen = [self._seen_by(listed, queries) for queries in bands]
        part = -(-self._keys // _PARTS)
        width = -(-max(1, *(int(keys.sum()) for keys in seen)) // part) * part
        ends = [queries.stop + max(self._keys - self._queries, 0) for queries in bands]
        is_causal = not any(keys[end:].any() for keys, end in zip(seen, ends, strict=True))
        for queries, is_seen, end in zip(bands, seen, ends, strict=True):
            reach = min(end, self._keys) if is_causal else self._keys
            seen_first = numpy.argsort(~is_seen, kind="stable")
            keys = self._uploaded(seen_first[:width]) if width < reach else slice(0, reach)
            yield Tile(slice(0, self._batch), slice(0, self._heads), queries, keys)

    def _uploaded(self, indices: _Flags) -> Tensor:
        return torch.from_numpy(indices).to(self._device)


def _pieces(size: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, size)) for start in range(0, size, step)]


def _stretched(x: Tensor, dim: int, times: int) -> Tensor:
    """`repeat_interleave`, as one copy of a view."""
    shape = [*x.shape[: dim + 1], times, *x.shape[dim + 1 :]]
    return x.unsqueeze(dim + 1).expand(shape).flatten(dim, dim + 1)
