"""Reads the dynamic sizes of a program of `torch.export`."""

import re
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree
from torch.utils._sympy import functions
from torch.utils._sympy.printers import PythonPrinter

from torch_xla._internal.export import expressions, sizes
from torch_xla._internal.export.expressions import Size

_ROUNDINGS = (functions.FloorToInt, functions.TruncToInt, functions.CeilToInt)


def expression_of(number: Any) -> Any:
    """A symbolic number as text or, if it is known, its value. Anything else stays as it is."""
    if not isinstance(number, torch.types.py_sym_types):
        return number
    expression = number.node.expr
    if not expression.free_symbols:
        return number.node.pytype(expression)
    expression = expression.replace(lambda part: isinstance(part, _ROUNDINGS), _in_integers)
    text: str = PythonPrinter().doprint(expression)
    return text


def shape_of(tensor: torch.Tensor) -> tuple[Size, ...]:
    return tuple(map(expression_of, tensor.shape))


def _in_integers(rounding: Any) -> Any:
    """`int(0.5 * s)` as `s // 2`, since StableHLO's shape refinement computes no floats."""
    factor, rest = rounding.args[0].as_coeff_Mul()
    above, below = Fraction(float(factor)).as_integer_ratio()
    if isinstance(rest, functions.ToFloat) and 0 < above < 2**20:
        above *= rest.args[0]
    elif isinstance(rest, functions.IntTrueDiv) and above == below:
        above, below = rest.args
    else:
        return rounding
    if isinstance(rounding, functions.CeilToInt):
        above += below - 1
    elif isinstance(rounding, functions.TruncToInt) and not above.is_nonnegative:
        return rounding
    return functions.FloorDiv(above, sympy.sympify(below))


def domain_of(program: ExportedProgram, shapes: Mapping[str, Sequence[Size]]) -> sizes.Domain:
    """What the program allows, given the shapes of its inputs by name."""
    if unknown := sizes.unknown_symbols(shapes, (x for shape in shapes.values() for x in shape)):
        raise NotImplementedError(
            f"The program cannot be exported: the size {min(unknown)} does not follow from any one "
            f"dimension of its inputs, whose shapes are {dict(shapes)}."
        )
    declared = {str(symbol): bounds for symbol, bounds in program.range_constraints.items()}
    ranges = {}
    for symbol in sizes.sources(shapes):
        low, high = declared[symbol].lower, declared[symbol].upper
        ranges[symbol] = int(max(low, 0)), int(high) if high < 2**62 else None
    asserts = program.graph.find_nodes(
        op="call_function", target=torch.ops.aten._assert_scalar.default
    )
    conditions = [str(expression_of(_value_of(node.args[0]))) for node in asserts]
    conditions += _guards_of(program)
    # Any others are about data, and the op that reads it is refused.
    return sizes.Domain(
        ranges, [x for x in dict.fromkeys(conditions) if set() < _symbols(x) <= set(ranges)]
    )


def _value_of(argument: Any) -> Any:
    return argument.meta["val"] if isinstance(argument, torch.fx.Node) else argument


def _symbols(condition: str) -> set[str]:
    try:
        return expressions.symbols(condition)
    except ValueError:
        raise NotImplementedError(
            f"The program cannot be exported: it assumes {condition}, which cannot be checked."
        ) from None


def _guards_of(program: ExportedProgram) -> list[str]:
    """PyTorch keeps them as code, in which `L` has the arguments of `forward` by name."""
    names = program.graph_signature.user_inputs
    placeholders = program.graph.find_nodes(op="placeholder")
    examples = [node.meta.get("val") for node in placeholders[len(placeholders) - len(names) :]]
    args, kwargs = pytree.tree_unflatten(examples, program.call_spec.in_spec)
    signature = program.module_call_graph[0].signature
    named = dict(zip(getattr(signature, "forward_arg_names", None) or (), args, strict=False))
    starred = {name.rpartition("_")[0]: [] for name in named if re.search(r"_\d+$", name)}
    for name, value in named.items():
        starred.get(name.rpartition("_")[0], []).append(value)
    scope = {"flat_args": examples, "args": args, "kwargs": kwargs, **starred, **named, **kwargs}
    shapes = {
        f"L{pytree.keystr(path)}": shape_of(leaf)
        for path, leaf in pytree.tree_leaves_with_path(scope)
        if isinstance(leaf, torch.Tensor)
    }

    def size(match: re.Match[str]) -> str:
        return f"({shapes[match[1]][int(match[2])]})" if match[1] in shapes else match[0]

    source = re.compile(r"(L(?:\[[^\]]*\]|\.\w+)+?)\.size\(\)\[(\d+)\]")
    return [source.sub(size, guard) for guard in program._guards_code if ".size()" in guard]
