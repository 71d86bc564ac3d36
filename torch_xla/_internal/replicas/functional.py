"""Collectives that give new tensors, which autograd can differentiate.

As in PyTorch/XLA, `all_reduce` and `all_gather` take every replica to compute the same loss from
their result, so their backward is local. The others' backward is a collective too.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.fx
from torch import Tensor

from torch_xla._internal import place
from torch_xla._internal.replicas.group import Group, Groups, describe
from torch_xla._lazuli import Kind

_KINDS = {
    "sum": Kind.SUM,
    "mul": Kind.PRODUCT,
    "and": Kind.AND,
    "or": Kind.OR,
    "min": Kind.MIN,
    "max": Kind.MAX,
}


def kind_of(reduce_type: str) -> Kind:
    if reduce_type not in _KINDS:
        raise ValueError(f"Unknown reduce_type {reduce_type!r}: use one of {tuple(_KINDS)}.")
    return _KINDS[reduce_type]


def all_reduce(
    group: Group, reduce_type: str, value: Tensor, scale: float = 1.0, call: str = "all_reduce"
) -> Tensor:
    def reduce(x: Tensor, scale: float) -> Tensor:
        result = torch.empty_like(x)
        group.reduce(f"{call}({reduce_type})", kind_of(reduce_type), [x], [result], scale)
        return result

    if not _is_tracked(value):
        return reduce(value, scale)
    total = reduce(value, 1.0)
    weight = _share(reduce_type, value.detach(), total)
    result = _apply(value, lambda _: total.clone(), lambda gradient: gradient * weight)
    return result if scale == 1 else result * scale


def all_gather(group: Group, value: Tensor, dim: int) -> Tensor:
    value = value.reshape(1) if value.dim() == 0 else value
    length = value.size(dim)
    return _apply(
        value,
        lambda x: _gather(group, x, dim),
        lambda gradient: gradient.narrow(dim, group.index * length, length),
    )


def stack_shared(group: Group, value: Tensor) -> Tensor:
    """The replicas' tensors, stacked, for each replica to compute a loss of its own from."""
    return _apply(
        value,
        lambda x: _gather(group, x[None], 0),
        lambda gradient: all_reduce(group, "sum", gradient)[group.index],
    )


def reduce_scatter(group: Group, reduce_type: str, value: Tensor, scale: float, dim: int) -> Tensor:
    length = _piece_length(group, value, dim)
    if reduce_type == "sum":
        return _apply(
            value,
            lambda x: sum_scatter(group, x, scale, dim),
            lambda gradient: _gather(group, gradient * scale, dim),
        )
    whole = all_reduce(group, reduce_type, value, scale, call="reduce_scatter")
    return _apply(
        whole,
        lambda x: x.narrow(dim, group.index * length, length).clone(),
        lambda gradient: _gather(group, gradient, dim),
    )


def sum_scatter(
    group: Group, value: Tensor, scale: float, dim: int, call: str = "reduce_scatter"
) -> Tensor:
    """This replica's piece of the scaled sum. Only the other replicas' pieces are sent."""
    dim %= value.dim()
    pieces = value.unflatten(dim, (group.size, value.size(dim) // group.size)).movedim(dim, 0)
    result = value.new_empty(pieces.shape[1:])
    group.sum_scatter(f"{call}(sum)", pieces if dim else value, result, scale)
    return result


def all_to_all(group: Group, value: Tensor, split_dim: int, concat_dim: int) -> Tensor:
    def swap(x: Tensor, split: int, concat: int) -> Tensor:
        sent = x.split([_piece_length(group, x, split)] * group.size, split)
        received = [piece.new_empty(piece.shape) for piece in sent]
        group.all_to_all(f"all_to_all(split={split % x.dim()}) of {describe(x)}", sent, received)
        return torch.cat(received, concat)

    value.size(concat_dim)  # Raises before anything is sent.
    return _apply(
        value,
        lambda x: swap(x, split_dim, concat_dim),
        lambda gradient: swap(gradient, concat_dim, split_dim),
    )


def permute(group: Group, value: Tensor, pairs: Sequence[tuple[int, int]]) -> Tensor:
    targets = {group.index_of(source): group.index_of(target) for source, target in pairs}
    sources = {target: source for source, target in targets.items()}
    if len(sources) < len(pairs):
        raise ValueError(f"In the pairs {pairs}, a replica is twice a source or twice a target.")

    def move(x: Tensor, to: dict[int, int], of: dict[int, int]) -> Tensor:
        result, nothing = x.new_zeros(x.shape), x.new_empty(0)
        group.all_to_all(
            f"collective_permute({sorted(to.items())}) of {describe(x)}",
            [x if to.get(group.index) == i else nothing for i in range(group.size)],
            [result if of.get(group.index) == i else nothing for i in range(group.size)],
        )
        return result

    return _apply(value, lambda x: move(x, targets, sources), lambda g: move(g, sources, targets))


def _gather(group: Group, value: Tensor, dim: int) -> Tensor:
    dim %= value.dim()
    stacked = value.new_empty(group.size, *value.shape)
    group.gather(f"all_gather(dim={dim})", value, [stacked])
    return stacked.flatten(0, 1) if dim == 0 else torch.cat(stacked.unbind(), dim)


def _piece_length(group: Group, value: Tensor, dim: int) -> int:
    length, rest = divmod(value.size(dim), group.size)
    if rest:
        raise ValueError(
            f"Dimension {dim} of {describe(value)} cannot be split among {group.size} replicas."
        )
    return length


def _share(reduce_type: str, own: Tensor, total: Tensor) -> Tensor | int:
    """The derivative of a reduction by this replica's operand."""
    if reduce_type == "sum":
        return 1
    return torch.where(own != 0, total / own, 0) if reduce_type == "mul" else own == total


def _is_tracked(value: Tensor) -> bool:
    return value.requires_grad and torch.is_grad_enabled()


_Map = Callable[[Tensor], Tensor]


def _apply(value: Tensor, forward: _Map, backward: _Map) -> Tensor:
    if not _is_tracked(value):
        return forward(value)
    result: Tensor = _Linear.apply(value, forward, backward)  # type: ignore[no-untyped-call]
    return result


class _Linear(torch.autograd.Function):
    """A linear map, given with its transpose."""

    @staticmethod
    def forward(ctx: Any, value: Tensor, forward: _Map, backward: _Map) -> Tensor:
        ctx.maps = backward, forward
        return forward(value).detach()  # Autograd would forbid writing to a view.

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _apply(gradient, *ctx.maps), None, None


def traced_all_reduce(value: Tensor, reduce_type: str, scale: float, groups: Groups) -> Tensor:
    """`xm.all_reduce` of a tensor as one op, which `torch.compile` keeps in its graph."""
    members = [rank for group in groups or () for rank in (*group, -1)]
    total: Tensor = torch.ops.lazuli.all_reduce(value.detach(), reduce_type, members)
    if _is_tracked(value):
        total = total + (value - value.detach()) * _share(reduce_type, value.detach(), total)
    return total if scale == 1 or place.current().size == 1 else (total * scale).to(total.dtype)


def _all_reduce_op(value: Tensor, reduce_type: str, members: list[int]) -> Tensor:
    groups: list[list[int]] = [[]]
    for rank in members:
        groups.append([]) if rank < 0 else groups[-1].append(rank)
    return all_reduce(Group.among(groups[:-1]), reduce_type, value)


_library = torch.library.Library("lazuli", "FRAGMENT")
_library.define("all_reduce(Tensor value, str reduce_type, int[] members) -> Tensor")
for _key in ("CPU", "XLA"):
    _library.impl("all_reduce", _all_reduce_op, _key)
_library.impl("all_reduce", lambda value, *_: torch.empty_like(value), "Meta")
torch.fx.node.has_side_effect(torch.ops.lazuli.all_reduce.default)
