"""Notes on tensors, which pass through the core and show in its StableHLO.

A marked tensor is a copy. In the text it is a transpose that moves nothing.
"""

import json
from typing import Any

import torch

from torch_xla._internal.export import mlir
from torch_xla._internal.export.mlir import Block, Operation, Value

ATTRIBUTE = "lazuli.mark"


def marked(x: torch.Tensor, **notes: Any) -> torch.Tensor:
    if x.device.type != "xla":
        return x.clone()
    copy: torch.Tensor = torch.ops.lazuli.boundary(x, json.dumps(notes), 0.0)
    return copy


def notes_of(op: Operation) -> dict[str, Any]:
    """Empty for any other op, and for the mark of a composite."""
    notes = json.loads(mlir.unquoted(op.attributes.get(ATTRIBUTE, '"{}"')))
    return notes if isinstance(notes, dict) else {}


def producers(function: Block) -> dict[Value, Operation]:
    return {x: op for block in function.walk() for op in block.operations for x in op.results}


def erase(function: Block, marks: list[Operation]) -> None:
    """Their readers read what was marked. They stay, as dead ops."""
    originals = {op.results[0]: op.operands[0] for op in marks}

    def original(x: Value) -> Value:
        while x in originals:
            x = originals[x]
        return x

    function.replace({x: original(x) for x in originals})
