"""Loops of a known length. Python runs each iteration, and the planner rolls the equal ones up."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch.fx import traceback
from torch.utils import _pytree as pytree

from torch_xla import _lazuli
from torch_xla._internal.untraced import only_inlined

T = TypeVar("T")

# On a node that has been traced: the indices of the iterations that it is in, outermost first.
_ANNOTATION = "lazuli_iterations"


def iterate(index: int, function: Callable[..., T], *args: Any) -> T:
    """`function(*args)`, whose ops and their gradients are iteration number `index` of a loop."""
    if torch.compiler.is_dynamo_compiling():
        with traceback.annotate({_ANNOTATION: _inside(index)}):
            return function(*args)
    if torch.compiler.is_exporting():
        with traceback.annotate({_ANNOTATION: _inside(index)}), traceback.preserve_node_meta():
            return function(*args)
    _lazuli.enter_iteration(index == 0)
    try:
        return function(*args)
    finally:
        _lazuli.leave_iteration()


def _inside(index: int) -> tuple[int, ...]:
    return (*_indices_in(traceback.get_current_meta()), index)


def _indices_in(meta: dict[str, Any]) -> list[int]:
    return list(meta.get("custom", {}).get(_ANNOTATION, []))


def indices_of(node: torch.fx.Node) -> list[int]:
    """Those of the iterations in which a node was traced."""
    return _indices_in(node.meta)


# Dynamo calls the first as it traces. It inlines the second, but where a graph breaks inside that,
# it leaves it to Python, and compiles only what it calls.
vars(_inside)["_dynamo_marked_constant"] = True
only_inlined(iterate)


@contextlib.contextmanager
def following() -> Iterator[Callable[[list[int]], None]]:
    """Gives a function that enters the iterations of these indices, and leaves all others."""
    entered: list[int] = []

    def move_to(indices: list[int]) -> None:
        while entered != indices[: len(entered)]:
            entered.pop()
            _lazuli.leave_iteration()
        for index in indices[len(entered) :]:
            entered.append(index)
            _lazuli.enter_iteration(index == 0)

    try:
        yield move_to
    finally:
        move_to([])


def restored(module: torch.fx.GraphModule) -> torch.nn.Module:
    """A graph of `torch.compile`, whose ops run in the iterations in which they were traced."""
    return _Following(module) if any(map(indices_of, module.graph.nodes)) else module


class _Following(torch.nn.Module):
    def __init__(self, module: torch.fx.GraphModule) -> None:
        super().__init__()
        graph = torch.fx.Graph()
        move_to = graph.placeholder("move_to")
        copies: dict[torch.fx.Node, torch.fx.Node] = {}
        current: list[int] = []
        for node in module.graph.nodes:
            # A sum of gradients has no annotation, and belongs with the op before it.
            is_placed = node.op.startswith("call") and not node.meta.get("is_gradient_acc")
            if is_placed and indices_of(node) != current:
                current = indices_of(node)
                graph.call_method("__call__", (move_to, current))
            copies[node] = graph.node_copy(node, copies.__getitem__)
        self.module = torch.fx.GraphModule(module, graph)

    def forward(self, *args: Any) -> Any:
        with following() as move_to:
            return self.module(move_to, *args)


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
