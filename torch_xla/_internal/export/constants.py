"""Arrays that are written into a function's text, where the core has only numbers."""

import torch

from torch_xla._internal.export import custom_calls, marks
from torch_xla._internal.export.mlir import Block


def on_device(value: torch.Tensor, device: torch.device) -> torch.Tensor:
    """A copy of a CPU tensor. In an export, a marked tensor stands for it until `apply`."""
    if not custom_calls.is_exporting.get() or value.numel() == 0:
        return value.to(device)
    if value.dtype == torch.bool:  # Releases of MLIR differ in how they pack those.
        return on_device(value.to(torch.uint8), device).bool()
    data = value.flatten().contiguous().view(torch.uint8).numpy().tobytes()
    stand_in = torch.zeros(value.shape, dtype=value.dtype, device=device)
    return marks.marked(stand_in, constant=data.hex())


def apply(function: Block) -> None:
    for op in marks.producers(function).values():
        if data := marks.notes_of(op).get("constant"):
            op.name, op.operands = "stablehlo.constant", []
            op.attributes = {"value": f'dense<"0x{data}">'}
