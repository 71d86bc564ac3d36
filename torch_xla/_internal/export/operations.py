"""One node of an FX graph, which can be lowered by itself at any sizes."""

import math
import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import Node
from torch.utils import _pytree as pytree

from torch_xla import _lazuli
from torch_xla._internal.export import expressions, interpreter, locations, symbolic
from torch_xla._internal.export.expressions import Point


class Operation:
    """As a function it takes the tensors `inputs`, and returns the tensors `outputs`.

    Attributes:
        shapes: Those of the inputs and then of the outputs.
        predicate: That of a branch, if sizes decide it. It is one more input, an integer.
        sizes: The expressions in those shapes, among its arguments, and in its bodies.
        constants: The other integers there, by magnitude, if that is 2 or more.
        key: Equal for nodes that have the same lowering.
    """

    def __init__(self, node: Node) -> None:
        self.node = node
        self.inputs = [x for x in node.all_input_nodes if is_tensor(x)]
        parts = [x for x in node.users if x.target is operator.getitem and is_tensor(x)]
        self.outputs = [node] if is_tensor(node) else parts
        self.shapes = [symbolic.shape_of(x.meta["val"]) for x in self.inputs + self.outputs]
        self._others = {x: _described(x) for x in node.all_input_nodes if not is_tensor(x)}
        pred = node.args[0] if node.target is torch.ops.higher_order.cond else None
        self._pred = pred if isinstance(pred, Node) and pred in self._others else None
        self.predicate = self._others[self._pred] if self._pred else None

        numbers: list[Any] = [x for shape in self.shapes for x in shape]
        numbers += _integers_of(node)
        numbers += [y for x, y in self._others.items() if x is not self._pred]
        for inner in (x for each in self._others.values() for x in _nodes_in(each)):
            if is_tensor(inner):
                numbers += [*symbolic.shape_of(inner.meta["val"]), *_integers_of(inner)]
                read = (x.meta.get("val") for x in inner.all_input_nodes)
                numbers += [symbolic.expression_of(x) for x in read if symbolic.is_of_sizes(x)]
        self.sizes = list(dict.fromkeys(x for x in numbers if isinstance(x, str)))
        numbers += [x for size in self.sizes for x in expressions.leaves(expressions.parse(size))]
        self.constants = sorted({abs(x) for x in numbers if type(x) is int and 2 <= abs(x) < 2**31})

        def spell(x: Node) -> tuple[Any, ...]:
            if x in self.inputs:
                return self.inputs.index(x), x.meta["val"].dtype
            return (x.target if x.op == "get_attr" else self._others[x],)

        arguments = torch.fx.map_arg((node.args, node.kwargs), spell)
        positions = [x.args[1] for x in parts]
        self.key = repr((node.target, arguments, self.shapes, positions))

    def shapes_at(self, point: Point) -> list[list[int]]:
        return [[expressions.evaluate(size, point) for size in shape] for shape in self.shapes]

    def dynamic_elements(self, point: Point) -> int:
        """Those of its largest tensor that has a dynamic size."""
        pairs = zip(self.shapes, self.shapes_at(point), strict=True)
        return max((math.prod(y) for x, y in pairs if list(x) != y), default=0)

    def may_not_end(self) -> bool:
        """Whether it has a loop that depends on data."""
        inner = (node for argument in self._others.values() for node in _nodes_in(argument))
        return any("while_loop" in str(node.target) for node in (self.node, *inner))

    def lower(self, point: Point) -> str:
        """If it checks its data, the verdict is one more result."""
        graph = torch.fx.Graph(self.node.graph.owning_module)
        given = {
            x: graph.node_copy(x) if x.op == "get_attr" else graph.placeholder(x.name)
            for x in self.node.all_input_nodes
        }
        copy = graph.node_copy(self.node, given.__getitem__)
        copy.meta.pop(locations.METADATA, None)  # The template serves other nodes too.
        graph.output(copy)
        values = {given[x].name: expressions.evaluate(y, point) for x, y in self._others.items()}

        def run(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
            values.update({given[x].name: y for x, y in zip(self.inputs, tensors, strict=False)})
            if self._pred:
                values[given[self._pred].name] = tensors[-1] != 0
            result = interpreter.run(graph, values, repacked=tensors)
            outputs = [result if x is self.node else result[x.args[1]] for x in self.outputs]
            return [y.to(x.meta["val"].dtype) for x, y in zip(self.outputs, outputs, strict=True)]

        layouts = [
            torch.empty(shape, dtype=x.meta["val"].dtype, device="meta")
            for x, shape in zip(self.inputs, self.shapes_at(point), strict=False)
        ]
        if self._pred:
            layouts.append(torch.empty((), dtype=torch.int64, device="meta"))
        return _lazuli.export_function(run, layouts)[0]


def is_tensor(node: Node) -> bool:
    return isinstance(node.meta.get("val"), torch.Tensor)


def _integers_of(node: Node) -> list[int]:
    return [x for x in pytree.tree_leaves((node.args, node.kwargs)) if type(x) is int]


def _described(node: Node) -> Any:
    """A number, the expression of one, or the body of a loop or a branch."""
    if node.op == "get_attr":
        return operator.attrgetter(str(node.target))(node.graph.owning_module)
    return symbolic.expression_of(node.meta["val"])


def _nodes_in(argument: Any) -> Iterator[Node]:
    if isinstance(argument, torch.fx.GraphModule):
        yield from argument.graph.nodes
        for body in argument.children():
            yield from _nodes_in(body)
