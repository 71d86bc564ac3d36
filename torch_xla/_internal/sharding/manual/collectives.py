"""Collectives among the devices, as ops on stacks, for which the partitioner finds the exchange.

Groups and pairs name devices. Each gradient is exact: it is that of the function of all devices'
tensors.
"""

import functools
from collections.abc import Callable, Container, Sequence
from typing import Any

import torch
from torch import Tensor

from torch_xla._internal.replicas.functional import kind_of
from torch_xla._internal.replicas.group import Groups
from torch_xla._internal.sharding.manual import stacks
from torch_xla._internal.sharding.manual.tensor import ManualTensor, from_stack, to_stack
from torch_xla._internal.untraced import untraced

_REDUCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "sum": lambda x: x.sum(1, dtype=x.dtype),
    "mul": lambda x: x.prod(1, dtype=x.dtype),
    "min": lambda x: x.amin(1),
    "max": lambda x: x.amax(1),
    "and": lambda x: functools.reduce(torch.bitwise_and, x.unbind(1)),
    "or": lambda x: functools.reduce(torch.bitwise_or, x.unbind(1)),
}


def all_reduce(reduce_type: str, x: ManualTensor, scale: float, groups: Groups) -> ManualTensor:
    return _exchange(x, groups, lambda rows: _reduce(reduce_type, rows, scale).unsqueeze(1))


def all_gather(x: ManualTensor, dim: int, groups: Groups) -> ManualTensor:
    def gather(rows: Tensor) -> Tensor:
        rows = rows.unsqueeze(2) if x.dim() == 0 else rows
        return _concatenate(rows, 1, _from_end(dim, rows.dim() - 2)).unsqueeze(1)

    return _exchange(x, groups, gather)


def reduce_scatter(
    reduce_type: str, x: ManualTensor, scale: float, dim: int, count: int, groups: Groups
) -> ManualTensor:
    def scatter(rows: Tensor) -> Tensor:
        _check_pieces("shard_count", count, rows.size(1), x, dim)
        return _cut(_reduce(reduce_type, rows, scale), _from_end(dim, x.dim()), count)

    return _exchange(x, groups, scatter)


def all_to_all(
    x: ManualTensor, split_dim: int, concat_dim: int, count: int, groups: Groups
) -> ManualTensor:
    def swap(rows: Tensor) -> Tensor:
        _check_pieces("split_count", count, rows.size(1), x, split_dim)
        by_receiver = _cut(rows, _from_end(split_dim, x.dim()), count)
        return _concatenate(by_receiver, 2, _from_end(concat_dim, x.dim()))

    return _exchange(x, groups, swap)


@untraced
def permute(x: ManualTensor, pairs: Sequence[Sequence[int]]) -> ManualTensor:
    sources = {int(target): int(source) for source, target in pairs}
    if not {*sources, *sources.values()} <= set(x.order) or len({*sources.values()}) < len(pairs):
        raise ValueError(
            f"The pairs {pairs} must name devices from 0 to {len(x.order) - 1}, and none twice as "
            "a source or twice as a target."
        )
    # Those that send nothing are paired with those that receive nothing, which then drop it.
    idle = iter(sorted(set(x.order) - set(sources.values())))
    rows = [x.order.index(sources[i] if i in sources else next(idle)) for i in x.order]
    stack = _PermuteRows.apply(to_stack(x, x.order), rows)  # type: ignore[no-untyped-call]
    if len(sources) < len(x.order):
        stack = stack.masked_fill(~_is_among(sources, x), 0)
    return from_stack(stack, x.order)


@untraced
def broadcast(x: ManualTensor, root: int, groups: Groups) -> ManualTensor:
    """The root's tensor on the devices of its group. The others keep theirs."""
    members = next((group for group in _groups(groups, len(x.order)) if root in group), None)
    if members is None:
        raise ValueError(f"The root must be a device from 0 to {len(x.order) - 1}, not {root}.")
    stack = to_stack(x, x.order)
    sent = stacks.choose(stack, 0, x.order.index(root))
    return from_stack(torch.where(_is_among(members, x), sent, stack), x.order)


class _PermuteRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, stack: Tensor, sources: list[int]) -> Any:
        ctx.targets = [sources.index(row) for row in range(len(sources))]
        return torch.ops.lazuli.permute_rows(stack, sources)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _PermuteRows.apply(gradient, ctx.targets), None  # type: ignore[no-untyped-call]


def _is_among(devices: Container[int], x: ManualTensor) -> Tensor:
    """A mask for the stack of `x`."""
    mask = torch.tensor([device in devices for device in x.order], device="cpu")
    return mask.to(x.device).view(-1, *[1] * x.dim())


@untraced
def _exchange(x: ManualTensor, groups: Groups, compute: Callable[[Tensor], Tensor]) -> ManualTensor:
    """`compute` maps `[group, member, ...]` to the same, with one member if all get one result."""
    members = sorted(_groups(groups, len(x.order)), key=lambda group: x.order.index(group[0]))
    order = tuple(device for group in members for device in group)
    grid = len(members), len(members[0])
    results = compute(to_stack(x, order).unflatten(0, grid))
    stack = results.expand(*grid, *results.shape[2:]).flatten(0, 1)
    return from_stack(stacks.reorder(stack, order, x.order), x.order)


def _groups(groups: Groups, count: int) -> list[list[int]]:
    if groups is None or len(groups) == 0:
        return [list(range(count))]
    given = [[int(device) for device in group] for group in groups]
    named = sorted(device for group in given for device in group)
    if named != list(range(count)) or len({len(group) for group in given}) > 1:
        raise ValueError(
            f"The groups {given} must be of one size, and name each device from 0 to {count - 1} "
            "once."
        )
    return given


def _reduce(reduce_type: str, rows: Tensor, scale: float) -> Tensor:
    kind_of(reduce_type)
    total = _REDUCTIONS[reduce_type](rows)
    return total if scale == 1 else (total * scale).to(rows.dtype)


def _cut(x: Tensor, dim: int, count: int) -> Tensor:
    """The pieces of the negative `dim`, along a new dimension 1."""
    return torch.unflatten(x, dim, (count, x.size(dim) // count)).movedim(dim - 1, 1)


def _concatenate(x: Tensor, pieces: int, dim: int) -> Tensor:
    """Joins what lies along the dimension `pieces` into the negative `dim`."""
    return x.movedim(pieces, dim - 1).flatten(dim - 1, dim)


def _from_end(dim: int, rank: int) -> int:
    if not -rank <= dim < rank:
        raise IndexError(f"Dimension {dim} is out of range for a tensor of {rank} dimensions.")
    return dim % rank - rank


def _check_pieces(name: str, count: int, group_size: int, x: Tensor, dim: int) -> None:
    if count != group_size:
        raise ValueError(f"{name} is {count}, but must be the group's size, {group_size}.")
    if x.size(dim) % count:
        raise ValueError(
            f"Dimension {dim} of a tensor of shape {tuple(x.shape)} does not divide among {count} "
            "devices."
        )
