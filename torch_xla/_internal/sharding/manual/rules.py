"""Other formulas for the ops that `torch.vmap` would turn into something that gathers all rows.

Each is written for one device. `gather`, `scatter` and `sort` leave a stack's rows where they are.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

aten = torch.ops.aten

Indices = Sequence[Tensor | None]


def formula_for(op: OpOverload) -> Callable[..., Any]:
    formula = _FORMULAS.get(op)
    if formula is None and op in _IN_PLACE:
        functional = formula_for(_IN_PLACE[op])
        return lambda x, *args, **kwargs: x.copy_(functional(x, *args, **kwargs))
    return formula or op


class _Subscript:
    """Sees `x` as a matrix, of which `x[indices]` selects the rows `self.rows`."""

    def __init__(self, x: Tensor, indices: Indices) -> None:
        given = {dim: index.to(x.device) for dim, index in enumerate(indices) if index is not None}
        if any(index.dtype not in (torch.int32, torch.int64) for index in given.values()):
            raise RuntimeError(
                "Under manual sharding an index must be of integers. For a mask, use torch.where."
            )
        dims = list(given)
        self.indexed = dims, list(range(len(dims)))
        self.moved = x.movedim(*self.indexed)
        flat: Any = 0
        is_inside: Any = True
        for dim, index in given.items():
            size = x.size(dim)
            flat = flat * size + index.long().remainder(max(size, 1))
            is_inside = (index >= -size) & (index < size) & is_inside
        window = self.moved.shape[len(dims) :]
        self.matrix = self.moved.reshape(math.prod(map(x.size, dims)), math.prod(window))
        # The gather or scatter raises for -1.
        self.rows = flat.where(is_inside, -1).reshape(flat.numel(), 1).expand(-1, math.prod(window))
        self.shape = (*flat.shape, *window)
        # In `x[indices]` the indices' dimensions come first only if the indexed ones lie apart.
        start = dims[0] if dims[-1] - dims[0] + 1 == len(dims) else 0
        self.first, self.placed = [*range(flat.dim())], [*range(start, start + flat.dim())]


def _index(x: Tensor, indices: Indices) -> Tensor:
    at = _Subscript(x, indices)
    return at.matrix.gather(0, at.rows).reshape(at.shape).movedim(at.first, at.placed)


def _index_put(
    x: Tensor, indices: Indices, values: Tensor, accumulate: bool = False, unsafe: bool = False
) -> Tensor:
    if len(indices) == 1 and indices[0] is not None and indices[0].dtype == torch.bool:
        return _masked_put(x, indices[0], values, accumulate)
    at = _Subscript(x, indices)
    shape = torch.empty(at.shape, device="meta").movedim(at.first, at.placed).shape
    updates = values.to(x.device).expand(shape).movedim(at.placed, at.first)
    write = torch.scatter_add if accumulate else torch.scatter
    written = write(at.matrix, 0, at.rows, updates.reshape(at.rows.shape))
    return written.reshape(at.moved.shape).movedim(*reversed(at.indexed))


def _masked_put(x: Tensor, mask: Tensor, value: Tensor, accumulate: bool) -> Tensor:
    if value.numel() != 1 or mask.shape != x.shape[: mask.dim()]:
        raise RuntimeError(
            "Under manual sharding x[mask] takes one number, and a mask of the leading dimensions "
            "of x. Use torch.where."
        )
    mask = mask.to(x.device).reshape((*mask.shape, *[1] * (x.dim() - mask.dim())))
    value = value.to(x.device).reshape(())
    return torch.where(mask, x + value if accumulate else value, x)


def _spread(index: Tensor, dim: int, source: Tensor) -> Tensor:
    """An index of slices as one of elements."""
    line = index.long().flatten() if source.dim() else index.long().squeeze()
    return line.expand(source.movedim(dim, -1).shape).movedim(-1, dim)


def _index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Any = 1) -> Tensor:
    return x.scatter_add(dim, _spread(index, dim, source), source if alpha == 1 else source * alpha)


def _index_copy(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return x.scatter(dim, _spread(index, dim, source), source)


def _index_fill(x: Tensor, dim: int, index: Tensor, value: Tensor) -> Tensor:
    """vmap's own rule gives every row the last row's value if the rows share `x`."""
    is_chosen = torch.zeros_like(x, dtype=torch.bool).index_fill(dim, index, True)
    return torch.where(is_chosen, value.to(x.dtype), x)


def _embedding(weight: Tensor, indices: Tensor, *_: Any) -> Tensor:
    rows = indices.long().reshape(indices.numel(), 1).expand(-1, weight.size(1))
    return weight.gather(0, rows).reshape(*indices.shape, weight.size(1))


def _embedding_backward(
    gradient: Tensor, indices: Tensor, count: int, padding: int, divides_by_frequency: bool
) -> Tensor:
    ids = indices.flatten()
    rows = gradient.reshape(len(ids), gradient.size(-1)).masked_fill((ids == padding)[:, None], 0)
    total = _index_add(rows.new_zeros(count, rows.size(1)), 0, ids, rows)
    if not divides_by_frequency:
        return total
    uses = _index_add(ids.new_zeros(count), 0, ids, torch.ones_like(ids))
    return total / uses.clamp(min=1)[:, None]


def _topk(
    x: Tensor, k: int, dim: int = -1, largest: bool = True, is_sorted: bool = True
) -> tuple[Tensor, ...]:
    ranked = x.sort(dim=dim, descending=largest, stable=True)
    return tuple(part.narrow(dim, 0, k) if x.dim() else part for part in ranked)


_FORMULAS: dict[OpOverload, Callable[..., Any]] = {
    aten.embedding.default: _embedding,
    aten.embedding_dense_backward.default: _embedding_backward,
    aten.index.Tensor: _index,
    aten.index_add.default: _index_add,
    aten.index_copy.default: _index_copy,
    aten.index_fill.int_Tensor: _index_fill,
    aten.index_put.default: _index_put,
    aten.topk.default: _topk,
}
_IN_PLACE: dict[OpOverload, OpOverload] = {
    aten._index_put_impl_.default: aten.index_put.default,
    aten.addcdiv_.default: aten.addcdiv.default,
    aten.addcmul_.default: aten.addcmul.default,
    aten.index_add_.default: aten.index_add.default,
    aten.index_copy_.default: aten.index_copy.default,
    aten.index_put_.default: aten.index_put.default,
    aten.lerp_.Scalar: aten.lerp.Scalar,
    aten.scatter_.src: aten.scatter.src,
    aten.scatter_.value: aten.scatter.value,
    aten.scatter_add_.default: aten.scatter_add.default,
}
