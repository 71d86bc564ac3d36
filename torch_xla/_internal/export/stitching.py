"""Joins the templates of a graph's ops into one function."""

import functools
import operator
from collections.abc import Sequence

import torch
from torch.fx import Node
from torch.utils import _pytree as pytree

from torch_xla._internal.export import interpreter, locations, mlir, symbolic, unbounded
from torch_xla._internal.export.bundle import ELEMENT_TYPES
from torch_xla._internal.export.generalization import Generalizer
from torch_xla._internal.export.mlir import Block, Value
from torch_xla._internal.export.operations import Operation

aten = torch.ops.aten


def stitch(
    graph: torch.fx.Graph, inputs: Sequence[str], outputs: Sequence[Node], generalizer: Generalizer
) -> Block:
    """It takes the placeholders named `inputs`. If ops check their data, the verdict is last."""
    placeholders = {node.name: node for node in graph.find_nodes(op="placeholder")}
    values = {placeholders[name]: _value_for(placeholders[name].meta["val"]) for name in inputs}
    function = Block(list(values.values()))
    templates: dict[str, Block] = {}
    checks: list[Value] = []
    for node in filter(_needs_lowering, graph.nodes):
        op = Operation(node)
        if op.key not in templates:
            templates[op.key] = _template(op, generalizer)
        template = templates[op.key]
        operands = [values[x] for x in op.inputs]
        if op.predicate is not None:
            truth = f"dense<`{op.predicate}`>"
            operands.append(function.emit("constant", [], Value((), "i64"), value=truth))
        given = dict(zip(template.arguments, operands, strict=True))
        body = Block([], template.operations, template.results).copy(given)
        locations.take_metadata(node, body.operations)
        function.operations += body.operations
        values.update(zip(op.outputs, body.results, strict=False))
        checks += body.results[len(op.outputs) :]

    function.results = [values[node] for node in outputs]
    if checks:
        function.results.append(
            functools.reduce(lambda *pair: function.emit("and", pair, Value((), "i1")), checks)
        )
    function.remove_dead_operations()
    return function


def _value_for(tensor: torch.Tensor) -> Value:
    return Value(symbolic.shape_of(tensor), ELEMENT_TYPES[tensor.dtype])


def _needs_lowering(node: Node) -> bool:
    """Arithmetic on sizes needs none, since PyTorch gives each result as an expression."""
    if node.op != "call_function" or node.target is operator.getitem:
        return False
    if node.target in (aten._local_scalar_dense.default, aten.item.default):
        raise interpreter.refusal(node, "it reads a tensor's data")
    gives_tensors = any(
        isinstance(x, torch.Tensor) for x in pytree.tree_leaves(node.meta.get("val"))
    )
    return gives_tensors or node.target == aten._assert_async.msg


def _template(op: Operation, generalizer: Generalizer) -> Block:
    template = mlir.parse(generalizer.template(op))
    if name := unbounded.obstacle(template):
        raise interpreter.refusal(op.node, f"StableHLO's {name} cannot take its dynamic sizes")
    return template
