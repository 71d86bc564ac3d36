"""Reads the dynamic sizes of a program of `torch.export`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from torch_xla._internal.export import expressions, sizes
from torch_xla._internal.export.expressions import Size


def expression_of(number: Any) -> Any:
    """A symbolic number as text or, if it is known, its value. Anything else stays as it is."""
    if not isinstance(number, torch.types.py_sym_types):
        return number
    expression = number.node.expr
    if not expression.free_symbols:
        return number.node.pytype(expression)
    from torch.utils._sympy.printers import PythonPrinter  # SymPy takes long to import.

    text: str = PythonPrinter().doprint(expression)
    return text


def is_of_sizes(value: Any) -> bool:
    """Whether it is a symbolic number that does not depend on data."""
    return isinstance(value, torch.types.py_sym_types) and value.node.hint is not None


def shape_of(tensor: torch.Tensor) -> tuple[Size, ...]:
    return tuple(map(expression_of, tensor.shape))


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
    return sizes.Domain(ranges, [x for x in dict.fromkeys(conditions) if _restricts(x, ranges)])


def _value_of(argument: Any) -> Any:
    return argument.meta["val"] if isinstance(argument, torch.fx.Node) else argument


def _restricts(condition: str, symbols: Iterable[str]) -> bool:
    """One with other symbols is about data, and the op that reads that is refused."""
    try:
        term = expressions.parse(condition)
    except ValueError:
        raise NotImplementedError(
            f"The program cannot be exported: it assumes {condition}, which cannot be checked."
        ) from None
    is_trivial = isinstance(term, tuple) and term[0] == "Eq" and term[1] == term[2]
    return not is_trivial and set() < expressions.symbols(condition) <= set(symbols)


def _guards_of(program: ExportedProgram) -> list[str]:
    """PyTorch keeps them as code, in which `L` has the arguments of `forward` by name."""
    names = program.graph_signature.user_inputs
    placeholders = program.graph.find_nodes(op="placeholder")
    examples = [node.meta.get("val") for node in placeholders[len(placeholders) - len(names) :]]
    args, kwargs = pytree.tree_unflatten(examples, program.call_spec.in_spec)
    signature = program.module_call_graph[0].signature
    named = dict(zip(getattr(signature, "forward_arg_names", None) or (), args, strict=False))
    starred: dict[str, list[Any]] = {}  # Those of `*rest` are named `rest_0` and so on.
    for name, value in named.items():
        if match := re.fullmatch(r"(\w+)_\d+", name):
            starred.setdefault(match[1], []).append(value)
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
