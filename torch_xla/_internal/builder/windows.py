"""XLA's operations on windows of an array: pooling, gathers and scatters."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch._higher_order_ops.while_loop import while_loop_op

from torch_xla._internal.builder import semantics
from torch_xla._internal.builder.computation import Computation
from torch_xla._internal.builder.shapes import Value

Combine = Callable[[Tensor, Tensor], Tensor]
Sizes = Sequence[int]
# "valid", "same", or else the padding before and after each dimension.
Padding = str | Sequence[Sequence[int]]


def reduce_window(
    x: Tensor, first: Tensor, combine: Combine, sizes: Sizes, strides: Sizes, padding: Padding
) -> Tensor:
    return semantics.reduce(_windows(x, first, sizes, strides, padding), first, combine, [-1])


def select_and_scatter(
    x: Tensor,
    source: Tensor,
    first: Tensor,
    keeps: Combine,
    combine: Computation,
    window: tuple[Sizes, Sizes, Padding],
) -> Tensor:
    """Combines each element of `source` into the place that is selected from its window of `x`."""
    numbered = torch.arange(x.numel(), device=x.device).view(x.shape)
    values = _windows(x, first, *window).unbind(-1)
    places = _windows(numbered, numbered.new_full((), -1), *window).unbind(-1)
    if source.shape != places[0].shape:
        raise RuntimeError(f"The source must have the shape {tuple(places[0].shape)}.")
    best, chosen = values[0], places[0]
    for value, place in zip(values[1:], places[1:], strict=True):
        stays = (place < 0) | (keeps(best, value) & (chosen >= 0))
        best, chosen = best.where(stays, value), chosen.where(stays, place)
    return _combine_at(first.expand(x.shape), chosen, source, combine)


def gather(
    x: Tensor, starts: Tensor, start_dims: Sizes, sizes: Sizes, dropped: Sizes, placed: Sizes
) -> Tensor:
    """`starts[..., i]` is where a block begins in `start_dims[i]`. It is moved to lie inside."""
    if any(sizes[dim] > 1 for dim in dropped):
        raise RuntimeError(f"The slice sizes {list(sizes)} must be 1 in {list(dropped)}.")
    places, _ = _blocks(x.shape, starts, start_dims, sizes)
    return _arranged(x.flatten()[places], x.dim(), dropped, placed)


def scatter(
    x: Tensor,
    starts: Tensor,
    start_dims: Sizes,
    updates: Tensor,
    combine: Computation,
    dropped: Sizes,
    placed: Sizes,
) -> Tensor:
    """The reverse of `gather`, but a block that does not lie inside is left out."""
    given = map(updates.size, placed)
    sizes = [1 if dim in dropped else next(given, 1) for dim in range(x.dim())]
    places, is_inside = _blocks(x.shape, starts, start_dims, sizes)
    places = _arranged(places.where(is_inside, -1), x.dim(), dropped, placed)
    if updates.shape != places.shape:
        raise RuntimeError(f"The updates must have the shape {tuple(places.shape)}.")
    return _combine_at(x, places, updates, combine)


def edges_of(padding: Padding, shape: Sizes, sizes: Sizes, strides: Sizes) -> Sequence[Sizes]:
    if not isinstance(padding, str):
        return padding
    if padding not in ("valid", "same"):
        raise ValueError(f"The padding must be 'valid' or 'same', not {padding!r}.")
    totals = [
        max((full - 1) // stride * stride + size - full, 0) if padding == "same" else 0
        for full, size, stride in zip(shape, sizes, strides, strict=True)
    ]
    return [(total // 2, total - total // 2) for total in totals]


def _windows(x: Tensor, filler: Tensor, sizes: Sizes, strides: Sizes, padding: Padding) -> Tensor:
    """The elements of each window, along a new last dimension."""
    edges = edges_of(padding, x.shape, sizes, strides)
    x = semantics.pad(x, filler, [(*edge, 0) for edge in edges])
    for dim, size, stride in zip(range(x.dim()), sizes, strides, strict=True):
        if size <= x.size(dim):
            x = x.unfold(dim, size, stride)
        else:
            x = x.new_zeros((*x.shape[:dim], 0, *x.shape[dim + 1 :], size))
    return x.reshape(*x.shape[: len(sizes)], math.prod(sizes))


def _blocks(shape: Sizes, starts: Tensor, start_dims: Sizes, sizes: Sizes) -> tuple[Tensor, Tensor]:
    """Each block's places in the flattened array, and whether it lay inside without being moved."""
    if len(sizes) != len(shape) or any(map(int.__gt__, sizes, shape)):
        raise RuntimeError(f"Blocks of shape {tuple(sizes)} do not fit the shape {tuple(shape)}.")
    places = starts.new_zeros(starts.shape[:-1], dtype=torch.int64)
    zeros, is_inside = places, places == 0
    given = dict(zip(start_dims, starts.long().unbind(-1), strict=True))
    for dim, (full, size) in enumerate(zip(shape, sizes, strict=True)):
        wanted = given.get(dim, zeros)
        start = wanted.clamp(0, full - size)
        is_inside = is_inside & (start == wanted)
        places = places * full + start.reshape((*start.shape, *[1] * dim))
        places = places.unsqueeze(-1) + torch.arange(size, device=starts.device)
    return places, is_inside.reshape((*is_inside.shape, *[1] * len(shape)))


def _arranged(blocks: Tensor, rank: int, dropped: Sizes, placed: Sizes) -> Tensor:
    """Of the last `rank` dimensions, drops those that are `dropped`, and moves the others."""
    blocks = blocks.squeeze([dim - rank for dim in dropped])
    return blocks.movedim(list(range(len(dropped) - rank, 0)), list(placed))


def _combine_at(x: Tensor, places: Tensor, updates: Tensor, combine: Computation) -> Tensor:
    """Combines the updates into those places of the flattened `x`. The place -1 drops one."""
    everywhere = torch.arange(x.numel(), device=x.device)
    places, order = torch.cat([everywhere, places.flatten()]).sort(stable=True)
    values = torch.cat([x.flatten(), updates.flatten()])[order]
    # Each run of equal places has an element of `x`, and then its updates.
    lasts = torch.searchsorted(places, everywhere, right=True) - 1
    if not combine.is_associative():
        firsts = torch.searchsorted(places, everywhere)
        return _fold(values, firsts, lasts, combine.on_elements).view(x.shape)
    for reach in (2**bit for bit in range(updates.numel().bit_length())):
        later = values[reach:]
        joined = combine.on_elements(values[:-reach], later)
        values = torch.cat([values[:reach], joined.where(places[:-reach] == places[reach:], later)])
    return values[lasts].view(x.shape)


def _fold(values: Tensor, firsts: Tensor, lasts: Tensor, combine: Combine) -> Tensor:
    """Combines each run of `values` from left to right, with a pass for each of the longest."""

    def advance(done: Tensor, totals: Tensor) -> tuple[Tensor, Tensor]:
        following = lasts.minimum(done + 1)
        return following, combine(totals, values[following]).where(done < lasts, totals)

    state: Value = firsts, values[firsts]
    if values.is_meta:
        return advance(*state)[1]
    totals: Tensor = while_loop_op(lambda done, _: (done < lasts).any(), advance, state, ())[1]
    return totals
