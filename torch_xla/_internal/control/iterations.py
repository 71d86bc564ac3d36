"""Loops of a known length. Python runs each iteration, and the planner rolls the equal ones up."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch.fx import traceback
from torch.utils import _pytree as pytree

from torch_xla import _lazuli

T = TypeVar("T")

# On a node of `torch.export`: the indices of the iterations that it is in, outermost first.
_ANNOTATION = "lazuli_iterations"


def iterate(index: int, function: Callable[..., T], *args: Any) -> T:
    """`function(*args)`, whose ops and their gradients are iteration number `index` of a loop."""
    if torch.compiler.is_dynamo_compiling():
        return function(*args)
    if torch.compiler.is_exporting():
        outer = traceback.get_current_meta().get("custom", {}).get(_ANNOTATION, [])
        with traceback.annotate({_ANNOTATION: [*outer, index]}), traceback.preserve_node_meta():
            return function(*args)
    _lazuli.enter_iteration(index == 0)
    try:
        return function(*args)
    finally:
        _lazuli.leave_iteration()


@contextlib.contextmanager
def following_export() -> Iterator[Callable[[torch.fx.Node], None]]:
    """Gives a function that enters the iterations in which an exported node was traced."""
    entered: list[int] = []

    def move_to(indices: list[int]) -> None:
        while entered != indices[: len(entered)]:
            entered.pop()
            _lazuli.leave_iteration()
        for index in indices[len(entered) :]:
            entered.append(index)
            _lazuli.enter_iteration(index == 0)

    try:
        yield lambda node: move_to(node.meta.get("custom", {}).get(_ANNOTATION, []))
    finally:
        move_to([])


def slices_of(tree: Any) -> list[Any]:
    """For each index of the first dimension of a nest's tensors, the nest of their slices."""
    leaves, structure = pytree.tree_flatten(tree)
    count = next(len(x) for x in leaves if x is not None)
    columns = [[None] * count if x is None else x.unbind() for x in leaves]
    return [pytree.tree_unflatten(row, structure) for row in zip(*columns, strict=True)]


def scan(
    function: Callable[[T, Any], tuple[T, Any]], carry: T, xs: Iterable[Any]
) -> tuple[T, list[Any]]:
    """Runs `carry, y = function(carry, x)` for each `x`, and gives the last carry and each `y`."""
    ys = []
    for index, x in enumerate(xs):
        carry, y = iterate(index, function, carry, x)
        ys.append(y)
    return carry, ys


def stacked(trees: Sequence[Any]) -> Any:
    """One nest, which has a stack where each of these has a tensor."""
    return pytree.tree_map(lambda *rows: None if rows[0] is None else torch.stack(rows), *trees)
