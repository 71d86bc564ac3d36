"""Turns the ops between marked inputs and marked outputs into `stablehlo.composite`."""

import dataclasses
import json
import math
import re
import struct
from collections.abc import Iterator, Mapping
from typing import Any

from torch_xla._internal.export import marks, mlir
from torch_xla._internal.export.mlir import Block, Module, Operation, Value

_INSTANCE = "lazuli.instance"
_ELEMENTS = {bool: "i1", int: "i64", float: "f32"}


def describe(name: str, position: int, is_input: bool, attributes: Mapping[str, Any] | None) -> str:
    """The `mark` of `lazuli::boundary`."""
    check_name(name)
    return json.dumps([name, position, is_input, attribute_text(attributes or {})])


def check_name(name: str) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w*(\.[\w$]+)+", name, re.ASCII):
        raise ValueError(f"A composite's name needs a namespace, as in 'my.op', but is {name!r}.")


def attribute_text(attributes: Mapping[str, Any]) -> str:
    """Raises ValueError for what StableHLO's attributes cannot hold."""
    if not isinstance(attributes, Mapping):
        raise ValueError(f"A composite's attributes must be a dict, but are {attributes!r}.")
    entries = []
    for key, value in attributes.items():
        if not isinstance(key, str) or not key:
            raise ValueError(f"A composite's attribute must be named by a str, not by {key!r}.")
        entries.append(f"{mlir.attribute_name(key)} = {_attribute(key, value)}")
    return ", ".join(sorted(entries))


def _attribute(key: str, value: Any) -> str:
    if isinstance(value, str):
        return mlir.quoted(value)
    is_list = isinstance(value, (list, tuple))
    items = value if is_list else [value]
    kinds = {type(item) for item in items} or {int}
    element = _ELEMENTS.get(kinds.pop())
    if kinds or not element or (element == "i64" and any(x.bit_length() > 63 for x in items)):
        raise ValueError(
            f"The composite's attribute {key!r} is {value!r}, but must be a str, a bool, an int of "
            "64 bits, a float, or a list of numbers of one type."
        )
    literals = ", ".join(map(_literal, items))
    if is_list:
        return f"dense<{literals and f'[{literals}]'}> : tensor<{len(items)}x{element}>"
    return literals if element == "i1" else f"{literals} : {element}"


def _literal(number: float) -> str:
    if not isinstance(number, float):
        return str(number).lower()
    if not abs(number) < 2.0**128 * (1 - 2.0**-25):  # MLIR spells these by their bits.
        return f"0x{struct.pack('>f', number * math.inf).hex().upper()}"
    short = f"{number:.6e}"
    return short if float(short) == number else f"{number:.8e}"


@dataclasses.dataclass
class _Composite:
    name: str
    inputs: dict[int, Operation] = dataclasses.field(default_factory=dict)
    outputs: dict[int, Operation] = dataclasses.field(default_factory=dict)
    attributes: str = ""


def outline(module: Module) -> None:
    """Adds a function for each decomposition. Composites that are alike share one."""
    known: dict[tuple[str, str], str] = {}

    def add_function(name: str, body: Block) -> str:
        key = name, mlir.to_text({"": body})
        if key not in known:
            names = (f"{name}.impl{f'_{i}' if i >= 0 else ''}" for i in range(-1, len(module)))
            known[key] = next(each for each in names if each not in module)
            module[known[key]] = body
        return known[key]

    for block in list(module["main"].walk()):
        for composite in _composites_in(block):
            call, body = _extract(block, composite)
            _erase_marks(body)
            call.attributes["decomposition"] = f"@{add_function(composite.name, body)}"
        _erase_marks(block)


def as_calls(text: str) -> str:
    """With calls of the decompositions, since shape refinement cannot pass a composite."""
    composite = r'stablehlo\.composite "[^"]*" ([^{]*)\{.*decomposition = (@[^}]*)\}'
    return re.sub(composite, r"func.call \2(\1)", text)


def _composites_in(block: Block) -> Iterator[_Composite]:
    """Those that end first come first, so that one inside another is a single op by then."""
    latest: dict[tuple[str, str], _Composite] = {}
    ends: dict[int, _Composite] = {}
    for op in block.operations:
        if not (mark := op.attributes.get(marks.ATTRIBUTE)):
            continue
        name, position, is_input, attributes = json.loads(mlir.unquoted(mark))
        key = name, op.attributes[_INSTANCE]
        composite = latest.get(key)
        if is_input:
            if not composite or composite.outputs or position in composite.inputs:
                composite = latest[key] = _Composite(name)
            composite.inputs[position] = op
            continue
        if not composite or position in composite.outputs:  # It reads none of its marked inputs.
            composite = latest[key] = _Composite(name)
        composite.outputs[position] = op
        composite.attributes = attributes or composite.attributes
        ends[id(composite)] = ends.pop(id(composite), composite)
    return iter(ends.values())


def _extract(block: Block, composite: _Composite) -> tuple[Operation, Block]:
    """Puts a composite in the place of its marked outputs. Returns it, and its decomposition."""
    inputs = [op for _, op in sorted(composite.inputs.items())]
    outputs = [op for _, op in sorted(composite.outputs.items())]
    places = {op: place for place, op in enumerate(block.operations)}
    first = min(places[op] for op in inputs or outputs)
    last = max(places[op] for op in outputs)

    body = Block([op.results[0] for op in inputs], results=[op.results[0] for op in outputs])
    body.operations = [op for op in block.operations[first : last + 1] if op not in inputs]
    body.remove_dead_operations()
    unmarked = body.captures()
    body.arguments += unmarked

    results = [Value(x.shape, x.element) for x in body.results]
    attributes = {"name": mlir.quoted(composite.name)}
    if composite.attributes:
        attributes["composite_attributes"] = f"{{{composite.attributes}}}"
    operands = [*(op.operands[0] for op in inputs), *unmarked]
    call = Operation("stablehlo.composite", operands, results, attributes)
    decomposition = body.copy()
    block.operations.insert(last + 1, call)
    # Whatever else reads the inside of the composite keeps a copy of those ops.
    rest = Block([], block.operations[last + 2 :], block.results)
    rest.replace(dict(zip(body.results, results, strict=True)))
    block.results = rest.results
    return call, decomposition


def _erase_marks(block: Block) -> None:
    marks.erase(block, [op for op in block.operations if marks.ATTRIBUTE in op.attributes])
    block.remove_dead_operations()
