"""Runs an op on each row of its stacked operands, by `torch.vmap`."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._C import DispatchKey, DispatchKeySet
from torch._ops import OpOverload
from torch.utils import _pytree as pytree

from torch_xla._internal.sharding.manual import rules

aten = torch.ops.aten

# Their operands and results all begin with a batch, and vmap would run them row by row.
_BATCHED = (
    aten._scaled_dot_product_flash_attention_for_cpu.default,
    aten._scaled_dot_product_flash_attention_for_cpu_backward.default,
)
_VMAP_KEYS = (
    DispatchKeySet(DispatchKey.FuncTorchBatched)
    .add(DispatchKey.FuncTorchVmapMode)
    .add(DispatchKey.FuncTorchDynamicLayerFrontMode)
)


def run(op: OpOverload, call: Any, is_stack: Callable[[Any], bool]) -> Any:
    """The stacks of the op's results. `call` is its positional and its keyword arguments."""
    leaves, structure = pytree.tree_flatten(call)
    if op is torch.ops.lazuli.opaque_copy.default:
        return op(*call[0])
    if op in _BATCHED:
        return _run_as_one_batch(op, call, is_stack, len(next(filter(is_stack, leaves))))
    nests: list[Any] = []

    def on_one_row(*rows: torch.Tensor) -> list[torch.Tensor]:
        given = iter(rows)
        filled = [next(given) if is_stack(leaf) else leaf for leaf in leaves]
        if torch.Tag.pointwise in op.tags and any(row.dim() == 0 for row in rows):
            filled = _with_promoted_scalars(filled, keeps_first=op._schema.is_mutable)
        args, kwargs = pytree.tree_unflatten(filled, structure)
        nests.append(rules.formula_for(op)(*args, **kwargs))
        return [x for x in pytree.tree_leaves(nests) if isinstance(x, torch.Tensor)]

    # A `__torch_dispatch__` is called with every key above its own turned off.
    included = torch._C._dispatch_tls_local_include_set()
    excluded = torch._C._dispatch_tls_local_exclude_set() - _VMAP_KEYS
    with torch._C._ForceDispatchKeyGuard(included, excluded):
        stacks = iter(torch.vmap(on_one_row, randomness="different")(*filter(is_stack, leaves)))
    return pytree.tree_map_only(torch.Tensor, lambda _: next(stacks), nests[0])


def _with_promoted_scalars(leaves: list[Any], keeps_first: bool) -> list[Any]:
    """A scalar's width yields to an array's. Some of vmap's rules take a row for an array."""
    tensors = [x for x in leaves if isinstance(x, torch.Tensor)]

    def kind(x: torch.Tensor) -> tuple[bool, ...]:
        return x.dtype == torch.bool, x.is_floating_point(), x.is_complex()

    def promote(x: torch.Tensor) -> torch.Tensor:
        if x.dim() or (keeps_first and x is tensors[0]):
            return x
        alike = [other for other in tensors if kind(other) == kind(x)]
        deciding = [other for other in alike if other.dim()] or alike
        return x.to(functools.reduce(torch.promote_types, (other.dtype for other in deciding)))

    return [promote(x) if isinstance(x, torch.Tensor) else x for x in leaves]


def _run_as_one_batch(
    op: OpOverload, call: Any, is_stack: Callable[[Any], bool], count: int
) -> Any:
    query = call[0][0]
    batch = query.size(-4)

    def merge(x: torch.Tensor, rank: int) -> torch.Tensor:
        stack = x if is_stack(x) else x.unsqueeze(0)
        stack = stack.reshape(len(stack), *[1] * (rank + 1 - stack.dim()), *stack.shape[1:])
        return stack.expand(count, batch, *stack.shape[2:]).flatten(0, 1)

    args = pytree.tree_map_only(torch.Tensor, lambda x: merge(x, 0), call[0])
    kwargs = pytree.tree_map_only(torch.Tensor, lambda mask: merge(mask, 4), call[1])
    return tuple(x.unflatten(0, (count, batch)) for x in op(*args, **kwargs))
