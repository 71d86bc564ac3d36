"""Makes arguments of a function's numbers, for `inline_all_constant=False`."""

import torch

from torch_xla._internal.export.bundle import DTYPES
from torch_xla._internal.export.mlir import Block, Value


def hoist(function: Block) -> list[torch.Tensor]:
    """Appends an argument for each finite number but 0 and 1, and returns their values."""
    arguments: dict[tuple[str, str], Value] = {}
    replacements = {}
    for op in function.operations:
        if op.name != "stablehlo.constant":
            continue
        literal, (x,) = op.attributes["value"].removeprefix("dense<")[:-1], op.results
        is_number = not literal.startswith(("0x", "`", "true", "false"))
        if is_number and float(literal) not in (0, 1):
            replacements[x] = arguments.setdefault((literal, x.element), x)
    function.operations = [op for op in function.operations if op.results[0] not in replacements]
    function.replace(replacements)
    function.arguments += arguments.values()
    return [
        torch.tensor((float if "f" in element else int)(text), dtype=DTYPES[element], device="cpu")
        for text, element in arguments
    ]
