"""Runs an op on each row of its stacked operands, by `torch.vmap`."""

from collections.abc import Callable
from typing import Any

import torch
from torch._C import DispatchKey, DispatchKeySet
from torch._ops import OpOverload
from torch.utils import _pytree as pytree

_VMAP_KEYS = (
    DispatchKeySet(DispatchKey.FuncTorchBatched)
    .add(DispatchKey.FuncTorchVmapMode)
    .add(DispatchKey.FuncTorchDynamicLayerFrontMode)
)


def run(op: OpOverload, call: Any, is_stack: Callable[[Any], bool]) -> Any:
    """The stacks of the op's results. `call` is its positional and its keyword arguments."""
    leaves, structure = pytree.tree_flatten(call)
    shape_of_results: list[Any] = []

    def on_one_row(*rows: torch.Tensor) -> list[torch.Tensor]:
        given = iter(rows)
        filled = [next(given) if is_stack(leaf) else leaf for leaf in leaves]
        args, kwargs = pytree.tree_unflatten(filled, structure)
        shape_of_results.append(op(*args, **kwargs))
        return [x for x in pytree.tree_leaves(shape_of_results) if isinstance(x, torch.Tensor)]

    # A `__torch_dispatch__` is called with every key above its own turned off.
    included = torch._C._dispatch_tls_local_include_set()
    excluded = torch._C._dispatch_tls_local_exclude_set() - _VMAP_KEYS
    with torch._C._ForceDispatchKeyGuard(included, excluded):
        stacks = iter(torch.vmap(on_one_row, randomness="different")(*filter(is_stack, leaves)))
    return pytree.tree_map_only(torch.Tensor, lambda _: next(stacks), shape_of_results[0])
