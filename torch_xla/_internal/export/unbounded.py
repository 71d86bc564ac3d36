"""Turns a template into StableHLO with dynamic shapes, in which the holes are computed."""

from collections.abc import Sequence

from torch_xla._internal.export import mlir, sizes
from torch_xla._internal.export.calculator import Calculator
from torch_xla._internal.export.mlir import Block, Module, Operation, Value

# Ops whose dynamic form takes the result's shape as one more operand.
_SHAPED = {
    "stablehlo.broadcast_in_dim": "stablehlo.dynamic_broadcast_in_dim",
    "stablehlo.iota": "stablehlo.dynamic_iota",
    "stablehlo.reshape": "stablehlo.dynamic_reshape",
}
# Ops whose dynamic form takes these attributes as operands.
_WITH_OPERANDS = {
    "stablehlo.gather": ("stablehlo.dynamic_gather", ["slice_sizes"]),
    "stablehlo.slice": (
        "stablehlo.real_dynamic_slice",
        ["start_indices", "limit_indices", "strides"],
    ),
    "stablehlo.pad": (
        "stablehlo.dynamic_pad",
        ["edge_padding_low", "edge_padding_high", "interior_padding"],
    ),
    "stablehlo.reduce_window": (
        "stablehlo.dynamic_reduce_window",
        ["window_dimensions", "window_strides", "base_dilations", "window_dilations", "padding"],
    ),
}
_MAY_HAVE_HOLES = {name: attributes for name, (_, attributes) in _WITH_OPERANDS.items()} | {
    "stablehlo.constant": ["value"],
    "stablehlo.dynamic_slice": ["slice_sizes"],
}


def obstacle(function: Block) -> str | None:
    """An op that has a hole in an attribute, and no dynamic form."""
    for block in function.walk():
        for op in block.operations:
            if not _attributes_with_holes(op) <= set(_MAY_HAVE_HOLES.get(op.name, ())):
                return op.name.partition(".")[2]
    return None


def _attributes_with_holes(op: Operation) -> set[str]:
    return {name for name, text in op.attributes.items() if "`" in text and '"' not in text}


def convert(template: Module, names: Sequence[str], domain: sizes.Domain) -> Module:
    """`names` are those of the arguments of "main", which asserts that they are in `domain`."""
    module = {name: body.copy() for name, body in template.items()}
    for name, function in list(module.items()):
        calculator = Calculator(name, function.arguments)
        if name == "main":
            calculator.check(dict(zip(names, function.arguments, strict=False)), domain)
        for block in function.walk():
            operations, block.operations = block.operations, []
            for op in operations:
                _make_dynamic(op, block, calculator, module)
                block.operations.append(op)
        function.operations[:0] = calculator.block.operations
        for block in function.walk():
            for x in (*block.arguments, *(x for op in block.operations for x in op.results)):
                x.shape = tuple(size if isinstance(size, int) else "?" for size in x.shape)
    return module


def _make_dynamic(op: Operation, block: Block, calculator: Calculator, module: Module) -> None:
    """What else it needs, apart from sizes, goes to the end of `block`."""
    if op.name in _SHAPED and any(isinstance(size, str) for size in op.results[0].shape):
        op.name = _SHAPED[op.name]
        op.operands.append(calculator.vector(op.results[0].shape))
    elif mlir.CALLEE in op.attributes and any("`" in x.type for x in op.results):
        places = list(range(len(op.operands), len(op.operands) + len(op.results)))
        op.attributes["indices_of_shape_operands"] = f"dense<{places}> : tensor<{len(places)}xi64>"
        op.operands += [calculator.vector(x.shape) for x in op.results]
    elif not _attributes_with_holes(op):
        return
    elif op.name == "stablehlo.constant":
        op.name, op.operands = "stablehlo.convert", [calculator.scalar(*op.numbers("value"))]
        op.attributes = {}
    elif op.name == "stablehlo.dynamic_slice":  # Refinement turns this form back into that op.
        x, *starts = op.operands
        parts = [block.emit("reshape", [each], Value((1,), "i64")) for each in starts]
        first = block.emit("concatenate", parts, Value((len(parts),), "i64"), dimension="0 : i64")
        lengths = calculator.vector(op.numbers("slice_sizes"))
        last = block.emit("add", [first, lengths], Value(first.shape, "i64"))
        op.name, op.attributes = "stablehlo.real_dynamic_slice", {}
        op.operands = [x, first, last, calculator.vector([1] * len(parts))]
    else:
        op.name, moved = _WITH_OPERANDS[op.name]
        for attribute in moved:
            x = calculator.vector(op.numbers(attribute))
            if op.attributes.pop(attribute).startswith("dense"):
                x = calculator.block.emit("reshape", [x], Value((x.numel // 2, 2), "i64"))
            op.operands.append(x)
        if op.regions:  # StableHLO has no such op, but XLA knows it as a custom call.
            reducer = f"reducer_{len(module)}"
            module[reducer] = op.regions.pop()
            op.attributes = {
                "call_target_name": mlir.quoted(op.name),
                "called_computations": f"[@{reducer}]",
            }
            op.name = "stablehlo.custom_call"
