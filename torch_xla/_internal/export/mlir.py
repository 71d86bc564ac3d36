"""The text that the core prints, as objects that passes can change. It reads no other MLIR.

A size is a number or, in a template, an expression of `expressions.py` between backticks.
"""

import dataclasses
import math
import re
from collections.abc import Iterable, Iterator

from torch_xla._internal.export.expressions import Size

STRING = r'"[^"]*"'
CALLEE = "callee"  # A custom call with this attribute is printed in the short syntax.
_TYPE = re.compile(r"tensor<((?:(?:\d+|`[^`]*`)x)*)(\w+|complex<\w+>)>")
_CONSTANT = re.compile(r" *(%\w+) = stablehlo\.constant (dense<.*>) : (tensor<.*>)")
_HEAD = re.compile(r' *(?:(%.*?) = )?"([\w.]+)"\((.*?)\)(.*)')
_TAIL = re.compile(rf"(?: \{{(.*)\}})? : \(.*?\) -> \((.*?)\)( loc\({STRING}\))?")
_NAME = re.compile(r"%\w+")


@dataclasses.dataclass(eq=False)
class Value:
    shape: tuple[Size, ...]
    element: str

    @property
    def type(self) -> str:
        return f"tensor<{''.join(f'{spelled(size)}x' for size in self.shape)}{self.element}>"

    @property
    def sizes(self) -> list[int]:
        """The shape, which must be static."""
        return [int(size) for size in self.shape]

    @property
    def numel(self) -> int:
        return math.prod(self.sizes)


@dataclasses.dataclass(eq=False)
class Operation:
    name: str
    operands: list[Value]
    results: list[Value]
    attributes: dict[str, str] = dataclasses.field(default_factory=dict)
    regions: list["Block"] = dataclasses.field(default_factory=list)
    location: str = ""

    def reads(self) -> Iterator[Value]:
        """Its operands, and what its regions take from around it."""
        yield from self.operands
        for region in self.regions:
            yield from region.captures()

    def numbers(self, attribute: str) -> list[Size]:
        """Those of an array or of a matrix."""
        return sizes_in(self.attributes[attribute].removeprefix("array<i64").split(" : ")[0])


@dataclasses.dataclass(eq=False)
class Block:
    arguments: list[Value]
    operations: list[Operation] = dataclasses.field(default_factory=list)
    results: list[Value] = dataclasses.field(default_factory=list)

    def emit(self, name: str, operands: Iterable[Value], result: Value, **attributes: str) -> Value:
        self.operations.append(Operation(f"stablehlo.{name}", [*operands], [result], attributes))
        return result

    def walk(self) -> Iterator["Block"]:
        """This block and all inside it, innermost first."""
        for op in self.operations:
            for region in op.regions:
                yield from region.walk()
        yield self

    def captures(self) -> list[Value]:
        own = {*self.arguments, *(x for op in self.operations for x in op.results)}
        read = [*(x for op in self.operations for x in op.reads()), *self.results]
        return [x for x in dict.fromkeys(read) if x not in own]

    def replace(self, replacements: dict[Value, Value]) -> None:
        """Changes the uses of values."""
        for block in self.walk():
            block.results = [replacements.get(x, x) for x in block.results]
            for op in block.operations:
                op.operands = [replacements.get(x, x) for x in op.operands]

    def remove_dead_operations(self) -> None:
        used, kept = set(self.results), []
        for op in reversed(self.operations):
            if not used.isdisjoint(op.results):
                used.update(op.reads())
                kept.append(op)
        self.operations = kept[::-1]

    def copy(self, copies: dict[Value, Value] | None = None) -> "Block":
        """It has values of its own. `copies` has what to use in place of those that it captures."""
        known = {} if copies is None else copies

        def fresh(values: list[Value]) -> list[Value]:
            known.update({x: Value(x.shape, x.element) for x in values})
            return [known[x] for x in values]

        block = Block(fresh(self.arguments))
        for op in self.operations:
            operands = [known.get(x, x) for x in op.operands]
            regions = [region.copy(known) for region in op.regions]
            block.operations.append(
                Operation(
                    op.name, operands, fresh(op.results), {**op.attributes}, regions, op.location
                )
            )
        block.results = [known.get(x, x) for x in self.results]
        return block


Module = dict[str, Block]
"""The functions by name. The first is "main"."""


def spelled(size: Size) -> str:
    return str(size) if isinstance(size, int) or size == "?" else f"`{size}`"


def sizes_in(text: str) -> list[Size]:
    return [hole or int(number) for hole, number in re.findall(r"`([^`]*)`|(-?\d+)", text)]


def quoted(text: str) -> str:
    """A string literal, with escapes for all that could be mistaken for the text around it."""
    plain = re.compile(r"[\w .,:=+*/()<>!-]", re.ASCII)
    return '"{}"'.format(
        "".join(chr(c) if plain.match(chr(c)) else f"\\{c:02X}" for c in text.encode())
    )


def attribute_name(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) else quoted(name)


def unquoted(literal: str) -> str:
    escape = re.compile(rb"\\([0-9A-F]{2})")
    return escape.sub(lambda m: bytes([int(m[1], 16)]), literal[1:-1].encode()).decode()


def parse(text: str) -> Block:
    """The function `@main`."""
    lines = iter(text.splitlines())
    header = next(line for line in lines if line.startswith("func.func @main("))
    return _Parser(lines).block(header.split(" -> ")[0])


def argument_shapes(text: str) -> list[list[Size]]:
    """Those of `@main`."""
    return [sizes_in(dims) for dims, _ in _TYPE.findall(_header(text).partition(" -> ")[0])]


def result_shapes(text: str) -> list[list[Size]]:
    """Those of `@main`."""
    return [sizes_in(dims) for dims, _ in _TYPE.findall(_header(text).partition(" -> ")[2])]


def _header(text: str) -> str:
    return next((line for line in text.splitlines() if line.startswith("func.func @main(")), "")


class _Parser:
    def __init__(self, lines: Iterator[str]) -> None:
        self._lines = lines
        self._values: dict[str, Value] = {}

    def block(self, header: str) -> Block:
        block = Block(self._define(header, header))
        while True:
            op = self._operation(next(self._lines))
            if op.name in ("func.return", "stablehlo.return"):
                block.results = op.operands
                return block
            block.operations.append(op)

    def _define(self, names: str, types: str) -> list[Value]:
        values = [Value(tuple(sizes_in(dims)), element) for dims, element in _TYPE.findall(types)]
        self._values.update(zip(_NAME.findall(names), values, strict=True))
        return values

    def _operation(self, line: str) -> Operation:
        if constant := _CONSTANT.fullmatch(line):
            results = self._define(constant[1], constant[3])
            return Operation("stablehlo.constant", [], results, {"value": constant[2]})
        names, name, operands, rest = _groups(_HEAD, line)
        regions = []
        while rest in (" ({", ", {"):
            regions.append(self.block(next(self._lines)))
            rest = next(self._lines).lstrip().removeprefix("}").removeprefix(")")
        attributes, types, location = _groups(_TAIL, rest)
        read = [self._values[each] for each in _NAME.findall(operands)]
        results = self._define(names, types)
        return Operation(name, read, results, _dictionary(attributes), regions, location)


def _groups(pattern: re.Pattern[str], text: str) -> tuple[str, ...]:
    if match := pattern.fullmatch(text):
        return match.groups("")
    raise NotImplementedError(f"This StableHLO cannot be rewritten: {text}")


def _dictionary(text: str) -> dict[str, str]:
    entries, depth, start = [], 0, 0
    for token in re.finditer(rf"{STRING}|`[^`]*`|->|[<\[{{>\]}},]", text):
        depth += (token[0] in ("<", "[", "{")) - (token[0] in (">", "]", "}"))
        if token[0] == "," and depth == 0:
            entries.append(text[start : token.start()])
            start = token.end()
    pairs = (entry.strip().partition(" = ") for entry in [*entries, text[start:]] if entry)
    return {name: value or "unit" for name, _, value in pairs}


def to_text(module: Module) -> str:
    functions = (_Printer().function(name, body) for name, body in module.items())
    return f"module {{\n{''.join(functions)}}}\n"


class _Printer:
    def __init__(self) -> None:
        self._names: dict[Value, str] = {}

    def function(self, name: str, body: Block) -> str:
        self._names = {x: f"%arg{i}" for i, x in enumerate(body.arguments)}
        symbol = "@main" if name == "main" else f"private @{name}"
        header = f"func.func {symbol}({self._declared(body)}) -> {_types(body.results)}"
        return f"{header} {{\n{self._body(body, 'func.return')}}}\n"

    def _name(self, value: Value) -> str:
        return self._names.setdefault(value, f"%{len(self._names)}")

    def _listed(self, values: list[Value]) -> str:
        return ", ".join(map(self._name, values))

    def _declared(self, block: Block) -> str:
        return ", ".join(f"{self._name(x)}: {x.type}" for x in block.arguments)

    def _body(self, block: Block, terminator: str) -> str:
        operations = [*block.operations, Operation(terminator, block.results, [])]
        return "".join(f"  {self._operation(op)}{op.location}\n" for op in operations)

    def _operation(self, op: Operation) -> str:
        results = f"{self._listed(op.results)} = " if op.results else ""
        attributes, operands = dict(op.attributes), self._listed(op.operands)
        if op.name == "stablehlo.constant":
            return f"{results}{op.name} {attributes['value']} : {op.results[0].type}"
        if op.name == "stablehlo.composite":
            text = f"{op.name} {attributes.pop('name')} {operands}"
        elif CALLEE in attributes:
            text = f"{op.name} {attributes.pop(CALLEE)}({operands})"
        else:
            text = f'"{op.name}"({operands})'
        if op.regions:
            text += f" ({', '.join(map(self._region, op.regions))})"
        if attributes:
            text += f" {{{', '.join(f'{name} = {value}' for name, value in attributes.items())}}}"
        return f"{results}{text} : {_types(op.operands)} -> {_types(op.results)}"

    def _region(self, block: Block) -> str:
        return f"{{\n  ^bb0({self._declared(block)}):\n{self._body(block, 'stablehlo.return')}  }}"


def _types(values: list[Value]) -> str:
    return f"({', '.join(x.type for x in values)})"
