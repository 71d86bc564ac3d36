"""A loop over the leading dimension of tensors."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.utils import _pytree as pytree

Carry = TypeVar("Carry")


def scan(
    fn: Callable[[Carry, Any], tuple[Carry, Any]],
    init: Carry,
    xs: Any,
    partition_fn: object = None,
    is_fn_pure: bool = False,
) -> tuple[Carry, Any]:
    """Runs `carry, y = fn(carry, x)` for each slice `x` of `xs`; gives the last carry and all `y`s.

    `xs` and `y` may be nested. The loop is unrolled and autograd saves what it always does, so
    `partition_fn` and `is_fn_pure`, which tune PyTorch/XLA's tracing of `fn`, are not needed.
    """
    tensors, structure = pytree.tree_flatten(xs)
    lengths = {len(tensor) for tensor in tensors}
    if len(lengths) != 1 or 0 in lengths:
        raise ValueError(
            f"`xs` must hold tensors of one positive length, but the lengths are {sorted(lengths)}."
        )
    carry, ys = init, []
    for slices in zip(*(tensor.unbind() for tensor in tensors), strict=True):
        carry, y = fn(carry, pytree.tree_unflatten(slices, structure))
        ys.append(y)
    return carry, pytree.tree_map(_stack, *ys)


def _stack(*slices: Any) -> torch.Tensor | None:
    return None if slices[0] is None else torch.stack(slices)
