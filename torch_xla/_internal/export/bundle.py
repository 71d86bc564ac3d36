"""An exported function, with all that it takes to call it."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any

import torch

from torch_xla._internal.export.expressions import Size
from torch_xla._internal.export.sizes import Domain

# PyTorch's dtypes, and their names in StableHLO.
ELEMENT_TYPES = {
    torch.bool: "i1",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.uint8: "ui8",
    torch.uint16: "ui16",
    torch.uint32: "ui32",
    torch.uint64: "ui64",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
}
DTYPES = {element: dtype for dtype, element in ELEMENT_TYPES.items()}


@dataclasses.dataclass(frozen=True)
class Slot:
    """An argument or a result of `@main`.

    An argument's kind is "weight" (it is in the model's `state_dict()`), "constant" or "input". A
    result's is "output", "update" (the new value of the argument of that name) or "check". Only
    inputs and results have dynamic sizes.
    """

    kind: str
    name: str
    dtype: torch.dtype
    shape: tuple[Size, ...]

    @property
    def is_dynamic(self) -> bool:
        return any(isinstance(size, str) for size in self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(map(int, self.shape)) * self.dtype.itemsize

    @property
    def mlir_type(self) -> str:
        return f"tensor<{''.join(f'{size}x' for size in self._outline)}{ELEMENT_TYPES[self.dtype]}>"

    @property
    def _outline(self) -> list[Size]:
        return [size if isinstance(size, int) else "?" for size in self.shape]

    def checked(self, value: object) -> torch.Tensor:
        """`value`, if it is a tensor of this type. It may have any dynamic sizes."""
        shape = ", ".join(map(str, self._outline))
        wanted = f"{self.name} must be a tensor of {self.dtype} and shape [{shape}]"
        if not isinstance(value, torch.Tensor):
            raise TypeError(f"{wanted}, but is of type {type(value).__name__}.")
        fits = all(x in ("?", y) for x, y in zip(self._outline, value.shape, strict=False))
        if (value.dtype, value.dim()) != (self.dtype, len(self.shape)) or not fits:
            raise ValueError(
                f"{wanted}, as when the program was exported, but has {value.dtype} and shape "
                f"{list(value.shape)}."
            )
        return value


@dataclasses.dataclass
class Dynamism:
    domain: Domain
    template: str
    """The program, with a hole for each number that depends on the sizes: see `templates.py`."""


@dataclasses.dataclass
class Bundle:
    text: str
    arguments: list[Slot]
    results: list[Slot]
    fixed_inputs: dict[str, str]
    """The `repr` of each input that is no tensor, and so is compiled in."""
    returns: Any
    """How the outputs are nested: see `trees.outline`."""
    state_dict: dict[str, torch.Tensor]
    """The weights, unless they were left out."""
    constants: dict[str, torch.Tensor]
    dynamism: Dynamism | None = None

    def all_state(self) -> dict[str, torch.Tensor]:
        """Raises RuntimeError if the weights were left out."""
        if not self.state_dict and any(slot.kind == "weight" for slot in self.arguments):
            raise RuntimeError(
                "This module was exported or saved without its weights. Give it the model's with "
                "load_state_dict(model.state_dict())."
            )
        return self.state_dict | self.constants


def dynamic_shapes(arguments: Iterable[Slot]) -> dict[str, tuple[Size, ...]]:
    return {slot.name: slot.shape for slot in arguments if slot.is_dynamic}
