"""`stablehlo.custom_call` in a step."""

import functools
from collections.abc import Sequence

import torch

from torch_xla import _lazuli
from torch_xla._internal.devices import device
from torch_xla._internal.export import custom_calls as exported
from torch_xla._internal.export import mlir
from torch_xla._internal.export.bundle import ELEMENT_TYPES
from torch_xla._internal.spmd_mode import is_spmd

Tensors = Sequence[torch.Tensor]

_ELEMENTS = ELEMENT_TYPES | {torch.complex64: "complex<f32>", torch.complex128: "complex<f64>"}
# XLA aborts unless its own targets have so many operands and results.
_COUNTS = {
    "Eigh": (1, 2),
    "ProductOfElementaryHouseholderReflectors": (2, 1),
    "Qr": (1, 2),
    "Sharding": (1, 1),
    "TopK": (1, 2),
}


def record(
    target: str, call: dict[str, str], operands: Tensors, examples: Tensors
) -> list[torch.Tensor]:
    """Results like the `examples`. A call that does not compile stays out of the step's program."""
    ends = [*operands, *examples]
    if not examples or any(x.numel() == 0 or x.dtype not in _ELEMENTS for x in ends):
        return exported.record(call, operands, examples, "It has a dtype that XLA is not given.")
    attributes = {exported.TARGET: mlir.quoted(target)} | call
    del attributes[mlir.CALLEE]
    if "has_side_effect" in attributes and is_spmd():  # The partitioner will not repeat an effect.
        attributes["mhlo.sharding"] = '"{maximal device=0}"'
    program = _program(attributes, operands, examples)
    if refusal := _misuse(target, operands, examples) or _refusal(program):
        return exported.record(call, operands, examples, refusal)
    place = operands[0].device if operands else device()
    results: list[torch.Tensor] = torch.ops.lazuli.custom_call(
        [x.detach() for x in operands],
        [torch.empty_like(x, device=place) for x in examples],
        ", ".join(f"{name} = {value}" for name, value in attributes.items()),
        program,
    )
    return results


def _misuse(target: str, operands: Tensors, examples: Tensors) -> str:
    """Of those that XLA does not check."""
    counts = len(operands), len(examples)
    if (wanted := _COUNTS.get(target, counts)) != counts:
        return f"Its numbers of operands and results must be {wanted}."
    if target != "TopK":
        return ""
    x, (values, indices) = operands[0], examples
    fits = (
        x.dim() == values.dim() == 2
        and values.shape == indices.shape == (*x.shape[:-1], min(x.shape[-1], values.shape[-1]))
        and (values.dtype, indices.dtype) == (x.dtype, torch.int32)
    )
    return (
        "" if fits else "It gives some values of each row of a matrix, and their indices as int32."
    )


def _program(attributes: dict[str, str], operands: Tensors, examples: Tensors) -> str:
    arguments, results = (
        [mlir.Value(tuple(x.shape), _ELEMENTS[x.dtype]) for x in each]
        for each in (operands, examples)
    )
    call = mlir.Operation("stablehlo.custom_call", arguments, results, attributes)
    return mlir.to_text({"main": mlir.Block(arguments, [call], results)})


@functools.lru_cache(maxsize=1024)
def _refusal(program: str) -> str:
    try:
        _lazuli.Module(program)
    except RuntimeError as error:
        return str(error)
    return ""
