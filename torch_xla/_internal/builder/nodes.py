"""The nodes of a graph, and how one runs."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from torch_xla._internal.builder import dynamic
from torch_xla._internal.builder.operations import LEAVES, ON_TUPLES, OPERATIONS
from torch_xla._internal.builder.shapes import Shape, Value


class Builder:
    """The nodes that were made for one computation, in their order."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.parameters: dict[int, Node] = {}
        self.nodes: list[Node] = []


@dataclasses.dataclass(eq=False)
class Call:
    """An operation, with nodes among its arguments."""

    name: str
    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def leaves(self) -> list[Any]:
        return pytree.tree_leaves((self.args, self.kwargs))

    def operands(self) -> list["Node"]:
        return [x for x in self.leaves() if isinstance(x, Node)]

    def arguments(self, replace: Callable[["Node"], Any]) -> Any:
        """`args` and `kwargs`, with something else for each node."""
        return pytree.tree_map_only(Node, replace, (self.args, self.kwargs))

    def run(self, values: Mapping["Node", Value], device: torch.device) -> Value:
        if self.name in LEAVES:
            return LEAVES[self.name](device, *self.args, **self.kwargs)
        if self.name in ON_TUPLES or not any(x.is_short(values[x]) for x in self.operands()):
            args, kwargs = self.arguments(values.__getitem__)
            return OPERATIONS[self.name](*args, **kwargs)
        # Nodes of different bounds may have the very same tensor.
        views = {x: values[x][...] for x in self.operands()}
        bounds = {id(view): x.shape.sizes for x, view in views.items()}
        args, kwargs = self.arguments(views.__getitem__)
        return dynamic.run(self.name, args, kwargs, lambda x: bounds[id(x)])


@dataclasses.dataclass(eq=False, repr=False)
class Node:
    builder: Builder
    call: Call
    shape: Shape

    def is_short(self, value: torch.Tensor) -> bool:
        return any(map(int.__lt__, value.shape, self.shape.sizes))
