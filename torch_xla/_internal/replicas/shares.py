"""Tensors of which each member of a group keeps a share, for FSDP and ZeRO.

A tensor's elements, in row-major order and followed by zeros, are cut into equal shares.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from torch_xla._internal.replicas import functional
from torch_xla._internal.replicas.group import Group


def is_share(parameter: Tensor) -> bool:
    """Whether FSDP made it. Its gradient is averaged already, and is no other replica's."""
    return getattr(parameter, "_is_sharded", False)


def shape_by_rows(shape: Sequence[int], count: int) -> tuple[int, ...]:
    """That of a share which has whole rows."""
    return (math.ceil(shape[0] / count), *shape[1:]) if shape else (1,)


def own(group: Group, whole: Tensor, shape: Sequence[int]) -> Tensor:
    """This replica's share. It may be a view."""
    length = math.prod(shape)
    return _padded(whole.flatten()[group.index * length :][:length], length).view(shape)


def gather(group: Group, shares: Sequence[Tensor]) -> list[Tensor]:
    """The whole of each share, flat and with its padding. It takes one collective per dtype."""

    def exchange(joined: Tensor) -> Tensor:
        return functional.all_gather(group, joined, 0)

    return [whole.flatten() for whole in _together(exchange, [s.reshape(1, -1) for s in shares])]


def reduce(
    group: Group, wholes: Sequence[Tensor], likes: Sequence[Tensor], scale: float, call: str
) -> list[Tensor]:
    """This replica's shares of the scaled sums, with the shapes and dtypes of `likes`.

    The members must agree on `call`. Shapes alone would let them add up different gradients.
    """

    def exchange(joined: Tensor) -> Tensor:
        return functional.sum_scatter(group, joined, scale, 0, call)

    rows = [
        _padded(whole.flatten(), group.size * like.numel()).view(group.size, like.numel())
        for whole, like in zip(wholes, likes, strict=True)
    ]
    sums = zip(_together(exchange, rows), likes, strict=True)
    return [total.reshape(like.shape).to(like.dtype, copy=True) for total, like in sums]


@torch.no_grad()
def clip_gradients(
    shares: Sequence[Tensor], max_norm: float, norm_type: float, groups: Sequence[Group]
) -> Tensor:
    """Clips by the norm of all the gradients in `groups`, one after the other, and returns it."""
    if not norm_type > 0:  # The padding would count.
        raise ValueError(f"norm_type must be positive, but is {norm_type}.")
    norm = torch.nn.utils.get_total_norm([s.grad for s in shares if s.grad is not None], norm_type)
    norm = norm.to("xla")
    for group in groups:
        norm = torch.linalg.vector_norm(functional.all_gather(group, norm, 0), norm_type)
    torch.nn.utils.clip_grads_with_norm_(shares, max_norm, norm)
    return norm


def _padded(flat: Tensor, length: int) -> Tensor:
    return torch.cat([flat, flat.new_zeros(length - len(flat))]) if len(flat) < length else flat


def _together(exchange: Callable[[Tensor], Tensor], matrices: Sequence[Tensor]) -> list[Tensor]:
    """`exchange` of each matrix, done for those of one dtype side by side."""
    results = {}
    for dtype in dict.fromkeys(matrix.dtype for matrix in matrices):
        alike = [matrix for matrix in matrices if matrix.dtype == dtype]
        joined = torch.cat(alike, 1) if len(alike) > 1 else alike[0]
        results[dtype] = iter(exchange(joined).split([matrix.size(1) for matrix in alike], 1))
    return [next(results[matrix.dtype]) for matrix in matrices]
