"""The pending work of a device as StableHLO."""

from collections.abc import Sequence

import torch

from torch_xla import _lazuli
from torch_xla._internal.export import custom_calls, marks, mlir, rewriting
from torch_xla._internal.export.bytecode import to_bytecode


def get_stablehlo(tensors: Sequence[torch.Tensor] | None = None) -> str:
    """The recorded ops that compute `tensors`, as one StableHLO function. Nothing is launched.

    Its results are `tensors` or, given none, all pending tensors that are still in use. Its
    arguments are the computed tensors that those ops read, in the order of their first use.
    """
    return export(tensors)[0]


def export(tensors: Sequence[torch.Tensor] | None) -> tuple[str, list[torch.Tensor]]:
    """The same, and its arguments."""
    selected = [tensors] if isinstance(tensors, torch.Tensor) else list(tensors or ())
    for tensor in selected:
        if not isinstance(tensor, torch.Tensor):
            raise TypeError(f"Expected a list of tensors, but it has a {type(tensor).__name__}.")
        if tensor.device.type != "xla":
            raise ValueError(f"Expected tensors on device xla, but one is on {tensor.device}.")
        if tensor.device != selected[0].device:
            raise ValueError(f"The tensors are on both {selected[0].device} and {tensor.device}.")
    text, arguments = _lazuli.export_pending(selected or None)
    if marks.ATTRIBUTE not in text and custom_calls.TARGET not in text:
        return text, arguments
    module = {"main": mlir.parse(text)}
    rewriting.resolve_marks(module)
    return mlir.to_text(module), arguments


def get_stablehlo_bytecode(tensors: Sequence[torch.Tensor] | None = None) -> bytes:
    """`get_stablehlo` as a portable artifact. This needs JAX to be installed."""
    return to_bytecode(get_stablehlo(tensors))
