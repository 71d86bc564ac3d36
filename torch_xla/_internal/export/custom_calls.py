"""`stablehlo.custom_call` in an export, where sizes may be dynamic and any target will do.

Marked ops stand in for one until the text is rewritten: each operand, and a tensor of each result's
type, leads to one number, and that to each result.
"""

import contextvars
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.utils import _pytree as pytree

from torch_xla._internal.devices import device
from torch_xla._internal.export import marks, mlir
from torch_xla._internal.export.mlir import Block, Operation, Value

is_exporting = contextvars.ContextVar("is_exporting", default=False)
REQUEST = "lazuli_custom_call"
"""In the `meta` of an FX node whose op stays a custom call."""
_FAR = 1e6  # A check must pass on the small numbers that an op is probed with.
_TYPED_FFI = 4
TARGET = "call_target_name"
PLACEMENT = "annotate_device_placement"


def without_placements(text: str) -> str:
    """With copies for them, since the CPU plugin has no such call."""
    return re.sub(
        rf"stablehlo\.custom_call @{PLACEMENT}(\(%\w+\)).*}} :", r'"stablehlo.convert"\1 :', text
    )


def _symbol(target: str) -> str:
    is_bare = re.fullmatch(r"[A-Za-z_][\w$.]*", target, re.ASCII)
    return f"@{target if is_bare else mlir.quoted(target)}"


def attributes(
    target: str,
    has_side_effect: bool = False,
    backend_config: str = "",
    api_version: int = 0,
    frontend_attributes: Mapping[str, str] | None = None,
) -> dict[str, str]:
    entries = {mlir.CALLEE: _symbol(target)}
    if api_version:
        entries["api_version"] = f"{api_version:d} : i32"
    if backend_config:  # XLA's typed FFI takes a dictionary, in MLIR's syntax.
        is_typed = api_version == _TYPED_FFI
        entries["backend_config"] = backend_config if is_typed else mlir.quoted(backend_config)
    if has_side_effect:
        entries["has_side_effect"] = "true"
    if frontend_attributes:
        pairs = (
            f"{mlir.attribute_name(x)} = {mlir.quoted(y)}" for x, y in frontend_attributes.items()
        )
        entries["mhlo.frontend_attributes"] = f"{{{', '.join(pairs)}}}"
    return entries


def record(
    call: dict[str, str],
    operands: Sequence[torch.Tensor],
    examples: Sequence[torch.Tensor],
    refusal: str = "",
) -> list[torch.Tensor]:
    """Results like the `examples`, which raise the `refusal` if they are ever computed."""
    name = call[mlir.CALLEE]
    if not examples or any(x.numel() == 0 for x in (*operands, *examples)):
        raise NotImplementedError(f"{name} needs a result, and can take or give no empty tensor")
    place = operands[0].device if operands else device()
    ends = [*operands, *(torch.zeros(x.shape, dtype=x.dtype, device=place) for x in examples)]
    flags = [marks.marked(x.detach(), position=i).any() for i, x in enumerate(ends)]
    number = torch.stack(flags).float().sum()
    if not is_exporting.get():
        complaint = f"The custom call {name} can be exported, but Lazuli cannot run it. {refusal}"
        number = torch.ops.lazuli.checked_within(number - _FAR, -_FAR / 2, _FAR, complaint)
    number = marks.marked(number, call=call, operands=len(operands))
    return [
        marks.marked(number.to(x.dtype).expand(x.shape).contiguous(), result=i)
        for i, x in enumerate(examples)
    ]


def record_op(node: Node, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """A custom op as a call of its name. Its arguments that are no tensors are its config."""
    op: Any = node.target
    given = dict(zip((x.name for x in op._schema.arguments), args, strict=False)) | dict(kwargs)
    operands, config = [], {}
    for argument in op._schema.arguments:
        value = given.get(argument.name, argument.default_value)
        tensors = [x for x in pytree.tree_leaves(value) if isinstance(x, torch.Tensor)]
        operands += tensors
        if not tensors:
            config[argument.name] = value
    args, kwargs = pytree.tree_map_only(
        torch.Tensor, lambda x: torch.empty_like(x, device="meta"), (args, kwargs)
    )
    examples, spec = pytree.tree_flatten(op(*args, **kwargs))
    if not all(isinstance(x, torch.Tensor) for x in examples):
        raise NotImplementedError("a custom call can give only tensors")
    call = attributes(str(op), backend_config=json.dumps(config, default=str) if config else "")
    return pytree.tree_unflatten(record(call, operands, examples), spec)


def apply(function: Block) -> None:
    """Replaces marks by custom calls, and leaves what stood in for them dead."""
    producers = marks.producers(function)

    def marks_before(op: Operation) -> list[Operation]:
        found, values, seen = [], [*op.operands], set()
        while values:
            if (each := producers[values.pop()]) not in seen:
                seen.add(each)
                if marks.ATTRIBUTE in each.attributes:
                    found.append(each)
                else:
                    values += each.operands
        return found

    notes = {op: marks.notes_of(op) for op in producers.values()}
    sources = {op: marks_before(op) for op in notes if {"call", "result"} & set(notes[op])}
    for op in notes:
        if TARGET in op.attributes:
            op.attributes[mlir.CALLEE] = _symbol(mlir.unquoted(op.attributes.pop(TARGET)))
        elif "in_place_of" in notes[op]:
            op.name, op.attributes = "stablehlo.custom_call", notes[op]["in_place_of"]
        elif "call" in notes[op]:
            ends = [x.operands[0] for x in sorted(sources[op], key=lambda x: notes[x]["position"])]
            count = notes[op]["operands"]
            op.name, op.attributes = "stablehlo.custom_call", notes[op]["call"]
            op.operands = ends[:count]
            op.results = [Value(x.shape, x.element) for x in ends[count:]]
    results = [op for op in notes if "result" in notes[op]]
    for op in results:
        op.operands = [sources[op][0].results[notes[op]["result"]]]
    marks.erase(function, results)
