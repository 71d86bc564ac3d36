"""PyTorch's operators of control flow on the device, with the signatures that it gives them."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from torch_xla._internal.control import branch, iterations, while_loop

Function = Callable[..., Any]


def run_while_loop(
    goes_on: Function,
    body: Function,
    carried: Sequence[Any],
    others: Sequence[Any],
    mutated_arg_indices: str = "",
) -> tuple[Any, ...]:
    run = while_loop.while_loop_on_host if mutated_arg_indices else while_loop.while_loop
    return run(goes_on, body, carried, others)


def run_scan(
    combine: Function,
    initial: Sequence[torch.Tensor],
    xs: Sequence[torch.Tensor],
    others: Sequence[Any],
    **_: Any,
) -> tuple[Any, ...]:
    def step(carry: Sequence[Any], slices: Sequence[torch.Tensor]) -> tuple[Any, Any]:
        results = pytree.tree_leaves(combine(*carry, *slices, *others))
        return results[: len(carry)], results[len(carry) :]

    carry, ys = iterations.scan(step, initial, iterations.slices_of(list(xs)))
    return *carry, *iterations.stacked(ys)


KERNELS: dict[str, Function] = {"cond": branch.cond, "scan": run_scan, "while_loop": run_while_loop}
# For an export, which has no host to turn to.
IN_GRAPH: dict[str, Function] = {
    "cond": branch.cond_in_graph,
    "scan": run_scan,
    "while_loop": while_loop.while_loop_in_graph,
}
