"""Arithmetic on dynamic sizes, spelled as PyTorch prints it: `(s0 - 1) // 2 + 1`.

It is interpreted, and never given to `eval`, since it may come from a folder.
"""

import ast
import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

Size = int | str
"""A number or an expression."""

Point = Mapping[str, int]
"""A value for each symbol."""

_MOST_BITS = 1024


def _power(base: Any, exponent: Any) -> Any:
    """Python would work on `9**9**9` for hours."""
    if abs(base) > 1 and exponent * math.log2(abs(base)) > _MOST_BITS:
        raise OverflowError("a power is too large")
    return base**exponent


def _round(number: Any, digits: int | None = None) -> Any:
    """Likewise on an integer's `round(1, -10**9)`."""
    return round(number, digits and max(digits, -_MOST_BITS))


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.And: lambda *conditions: all(conditions),
    ast.Or: lambda *conditions: any(conditions),
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "max": max,
    "min": min,
    "abs": abs,
    "float": float,
    "math.trunc": math.trunc,
    "math.floor": math.floor,
    "math.ceil": math.ceil,
    "math.sqrt": math.sqrt,
    "round": _round,
}
_ALIASES = {"torch.sym_float": "float", "torch._sym_sqrt": "math.sqrt"}
_APPLY = {kind.__name__: function for kind, function in _OPERATORS.items()} | _FUNCTIONS

Term = str | int | float | tuple[Any, ...]
"""A symbol, a number, or the name of an operator or function and then its operands."""


@functools.lru_cache(maxsize=4096)
def parse(text: str) -> Term:
    """Raises ValueError for anything but arithmetic."""
    try:
        return _term(ast.parse(text, mode="eval").body)
    except (SyntaxError, KeyError, MemoryError):  # The last is for too deep a nesting.
        raise ValueError(f"{text!r} is no arithmetic on sizes") from None


def _term(node: ast.expr) -> Term:
    def apply(name: str, *operands: ast.expr) -> Term:
        if name not in _APPLY:
            raise KeyError(name)
        return (name, *map(_term, operands))

    match node:
        case ast.Name(name):
            return name
        case ast.Constant(int() | float() as number):
            return number
        case ast.UnaryOp(op, operand):
            return apply(type(op).__name__, operand)
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            return apply(type(op).__name__, left, right)
        case ast.Compare(left, [op, *ops], [middle, *rest]):
            return apply("And", ast.Compare(left, [op], [middle]), ast.Compare(middle, ops, rest))
        case ast.BoolOp(op, operands):
            return apply(type(op).__name__, *operands)
        case ast.Call(function, operands, []):
            name = ast.unparse(function)
            return apply(_ALIASES.get(name, name), *operands)
    raise KeyError(node)


def value_of(term: Term, point: Point) -> Any:
    if isinstance(term, tuple):
        return _APPLY[term[0]](*[value_of(operand, point) for operand in term[1:]])
    return point[term] if isinstance(term, str) else term


def evaluate(size: Any, point: Point) -> Any:
    return value_of(parse(size), point) if isinstance(size, str) else size


def holds(condition: str, point: Point) -> bool:
    try:
        return bool(evaluate(condition, point))
    except ZeroDivisionError:
        return False


def leaves(term: Term) -> list[Term]:
    return [x for part in term[1:] for x in leaves(part)] if isinstance(term, tuple) else [term]


def symbols(size: Size) -> set[str]:
    return {x for x in leaves(parse(str(size))) if isinstance(x, str)}


@functools.lru_cache(maxsize=4096)
def as_line(size: Size) -> tuple[str, int, int] | None:
    """The symbol `s`, with `a` and `b`, of a size `a * s + b`. From such a size `s` follows."""

    def degree(term: Term) -> int:
        if not isinstance(term, tuple):
            return 2 if isinstance(term, float) else int(isinstance(term, str))
        degrees = [degree(operand) for operand in term[1:]]
        if term[0] == "Mult":
            return sum(degrees)
        return max(degrees) if term[0] in ("Add", "Sub", "USub") else 2

    if len(names := symbols(size)) != 1 or degree(parse(str(size))) != 1:
        return None
    (name,) = names
    offset = evaluate(size, {name: 0})
    slope = evaluate(size, {name: 1}) - offset
    return (name, slope, offset) if slope else None
