"""Expressions of dynamic sizes as StableHLO ops."""

import functools
from collections.abc import Mapping, Sequence
from fractions import Fraction

from torch_xla._internal.export import expressions, mlir, sizes
from torch_xla._internal.export.expressions import Size, Term
from torch_xla._internal.export.mlir import Block, Operation, Value

_ARITHMETIC = {
    "Add": "add", "Sub": "subtract", "Mult": "multiply", "And": "and", "Or": "or",
    "max": "maximum", "min": "minimum",
}  # fmt: skip
_REAL = {"Div": "divide", "Pow": "power", "math.sqrt": "sqrt"}
_ROUNDINGS = {"math.floor": "floor", "math.ceil": "ceil", "round": "round_nearest_even"}
_COMPARISONS = {"Eq": "EQ", "NotEq": "NE", "Lt": "LT", "LtE": "LE", "Gt": "GT", "GtE": "GE"}


class Calculator:
    """Writes the ops that compute expressions from the shapes of a function's arguments."""

    def __init__(self, function: str, arguments: Sequence[Value]) -> None:
        self.block = Block([])
        self._function = function
        self._arguments = {str(i): x for i, x in enumerate(arguments)}
        self._scalars: dict[str, Value] = {}
        self._vectors: dict[tuple[Size, ...], Value] = {}

    def check(self, arguments: Mapping[str, Value], domain: sizes.Domain) -> None:
        shapes = {name: x.shape for name, x in arguments.items()}
        for name, x in arguments.items():
            for dim, size in enumerate(x.shape):
                wanted = f"{name}.shape[{dim}] == {sizes.in_terms_of(shapes, str(size))}"
                if isinstance(size, str) and not wanted.endswith(f"== {name}.shape[{dim}]"):
                    is_equal = self._apply("Eq", [self._size(x, dim), self.scalar(size)])
                    self._assert(is_equal, wanted)
        for requirement in domain.requirements():
            self._assert(self.scalar(requirement), sizes.in_terms_of(shapes, requirement))

    def _assert(self, condition: Value, text: str) -> None:
        attributes = {
            "call_target_name": '"shape_assertion"',
            "error_message": mlir.quoted(f"The program was exported for {text}."),
            "has_side_effect": "true",
        }
        self.block.operations.append(
            Operation("stablehlo.custom_call", [condition], [], attributes)
        )

    def vector(self, numbers: Sequence[Size]) -> Value:
        key = tuple(numbers)
        if key not in self._vectors:
            result = Value((len(key),), "i64")
            if not key:
                self.block.emit("constant", [], result, value="dense<>")
            elif len(key) == 1:
                self.block.emit("reshape", [self._as(self.scalar(key[0]), "i64")], result)
            else:
                parts = [self.vector([number]) for number in key]
                self.block.emit("concatenate", parts, result, dimension="0 : i64")
            self._vectors[key] = result
        return self._vectors[key]

    def scalar(self, size: Size) -> Value:
        return self._value(expressions.parse(size) if isinstance(size, str) else size)

    def _value(self, term: Term) -> Value:
        if repr(term) not in self._scalars:
            self._scalars[repr(term)] = self._compute(term)
        return self._scalars[repr(term)]

    def _compute(self, term: Term) -> Value:
        if isinstance(term, (int, float)):
            element = {bool: "i1", int: "i64", float: "f64"}[type(term)]
            literal = f"{term:.16e}" if element == "f64" else str(term).lower()
            return self.block.emit("constant", [], Value((), element), value=f"dense<{literal}>")
        shapes = {name: x.shape for name, x in self._arguments.items()}
        if isinstance(term, str) and term in (sources := sizes.sources(shapes)):
            name, dim, slope, offset = sources[term]
            x = self._size(self._arguments[name], dim)
            x = self._emit("subtract", x, self._value(offset)) if offset else x
            return x if slope == 1 else self._emit("divide", x, self._value(slope))
        if self._function != "main":  # A composite may get a size but not the symbols in it.
            for x in self._arguments.values():
                for dim, size in enumerate(x.shape):
                    if isinstance(size, str) and expressions.parse(size) == term:
                        return self._size(x, dim)
        if isinstance(term, str):
            raise NotImplementedError(
                f"The composite {self._function.rpartition('.impl')[0]} cannot be exported: it "
                "uses a dynamic size that none of its inputs has. Mark such a tensor as an input."
            )
        if quotient := self._rounded_quotient(term):
            return quotient
        return self._apply(term[0], [self._value(operand) for operand in term[1:]])

    def _rounded_quotient(self, term: Term) -> Value | None:
        """`int(0.5 * s)` and the like in integers, since shape refinement computes no floats."""
        match term:
            case (rounding, ("Mult", float(factor), ("float", size))):
                ratio = Fraction(factor).limit_denominator(1000)
                # Within this, a product that should be whole is rounded to that, as for 0.6.
                error = (Fraction(factor) - ratio) * (-1 if rounding == "math.ceil" else 1)
                if not -ratio / 2**54 <= error <= ratio / 2**52:
                    return None
                dividend, divisor = ("Mult", ratio.numerator, size), ratio.denominator
            case (rounding, ("Div", dividend, divisor)):
                pass
            case _:
                return None
        if rounding not in ("math.trunc", "math.floor", "math.ceil"):
            return None
        operands = [self._value(dividend), self._value(divisor)]
        if any(x.element != "i64" for x in operands):
            return None
        if rounding == "math.ceil":
            return self._value(("USub", ("FloorDiv", ("USub", dividend), divisor)))
        if rounding == "math.floor":
            return self._apply("FloorDiv", operands)
        return self._emit("divide", *operands)

    def _size(self, x: Value, dim: int) -> Value:
        size = self.block.emit(
            "get_dimension_size", [x], Value((), "i32"), dimension=f"{dim} : i64"
        )
        return self._as(size, "i64")

    def _apply(self, name: str, operands: list[Value]) -> Value:
        """As Python would."""
        is_real = name in _REAL or name == "float" or any(x.element == "f64" for x in operands)
        if name == "Pow" and operands[0].element == operands[1].element == "i64":
            return self._emit("power", *operands)
        if is_real:
            operands = [self._as(x, "f64") for x in operands]
        first = operands[0]
        if name in _ARITHMETIC:
            return functools.reduce(functools.partial(self._emit, _ARITHMETIC[name]), operands)
        if name in _REAL:
            return self._emit(_REAL[name], *operands)
        if name in _COMPARISONS:
            direction = f"#stablehlo<comparison_direction {_COMPARISONS[name]}>"
            return self.block.emit(
                "compare", operands, Value((), "i1"), comparison_direction=direction
            )
        if name in ("Mod", "FloorDiv"):  # StableHLO's remainder has the sign of the dividend.
            shifted = self._emit("add", self._emit("remainder", *operands), operands[1])
            rest = self._emit("remainder", shifted, operands[1])
            if name == "Mod":
                return rest
            return self._emit("divide", self._emit("subtract", first, rest), operands[1])
        if name in ("USub", "abs"):
            negated = self._apply("Sub", [self._value(0), first])
            return negated if name == "USub" else self._emit("maximum", first, negated)
        if name == "Not":
            return self._apply("Eq", [first, self._value(False)])
        if name in _ROUNDINGS and is_real:
            first = self._emit(_ROUNDINGS[name], first)
        return first if name == "float" else self._as(first, "i64")

    def _emit(self, name: str, *operands: Value) -> Value:
        return self.block.emit(name, operands, Value((), operands[0].element))

    def _as(self, x: Value, element: str) -> Value:
        return x if x.element == element else self.block.emit("convert", [x], Value((), element))
