"""Gives ops MLIR locations: a text of the user's, or the metadata of their FX node."""

import json
from collections.abc import Iterable
from typing import Any

import torch
from torch.fx import Node
from torch.utils import _pytree as pytree

from torch_xla._internal.export import marks, mlir
from torch_xla._internal.export.mlir import Block, Operation

METADATA = "lazuli_location"


def note_metadata(node: Node) -> None:
    """Asks for the node's metadata as the location of its ops."""
    modules = node.meta.get("nn_module_stack", {}).values()
    sources = node.meta.get("source_fn_stack", ())
    node.meta[METADATA] = json.dumps(
        {
            "stack_trace": node.stack_trace,
            "nn_module_stack": [[path, str(kind)] for path, kind in modules],
            "source_fn_stack": [[name, getattr(x, "__name__", str(x))] for name, x in sources],
            "torch_fn": node.meta.get("torch_fn"),
        }
    )


def with_metadata(node: Node, result: Any) -> Any:
    """Marks a node's result. A view must stay one, so its ops count as its reader's."""
    is_view = getattr(node.target, "is_view", True)
    if METADATA not in node.meta or is_view:
        return result
    return pytree.tree_map_only(
        torch.Tensor, lambda x: marks.marked(x, metadata=node.meta[METADATA]), result
    )


def take_metadata(node: Node, operations: Iterable[Operation]) -> None:
    """For ops that are known to be the node's, and so need no mark."""
    for op in operations if METADATA in node.meta else ():
        _locate(op, node.meta[METADATA])


def apply(function: Block) -> None:
    """Replaces marks by locations. A user's text names one op, and overrides its metadata."""
    producers = marks.producers(function)
    notes = {op: marks.notes_of(op) for op in producers.values()}
    of_nodes = [op for op in notes if "metadata" in notes[op]]
    of_user = [op for op in notes if "location" in notes[op]]

    seen = set(of_nodes)
    for mark in of_nodes:
        values = [*mark.operands]
        while values:
            if (op := producers.get(values.pop())) and op not in seen:
                seen.add(op)
                _locate(op, notes[mark]["metadata"])
                values += op.operands
    for mark in of_user:
        op = mark
        while op and marks.ATTRIBUTE in op.attributes:
            op = producers.get(op.operands[0])
        if op:
            _locate(op, notes[mark]["location"])
    marks.erase(function, of_nodes + of_user)


def _locate(op: Operation, text: str) -> None:
    if op.name != "stablehlo.constant":  # One may serve many nodes.
        op.location = f" loc({mlir.quoted(text)})"
