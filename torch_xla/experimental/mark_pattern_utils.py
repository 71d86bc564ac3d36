"""Marks a part of a model, which an export then holds as one `stablehlo.composite`."""

import uuid
from collections.abc import Mapping
from typing import Any

import torch

from torch_xla._internal.export import composites
from torch_xla.experimental import xla_marker

__all__ = ["StableHLOCompositeBuilder"]


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _new_id(name: str) -> str:
    composites.check_name(name)
    return uuid.uuid4().hex


class StableHLOCompositeBuilder:
    """What is computed between `mark_inputs` and `mark_outputs` becomes the decomposition.

    Args:
        name: The composite's, with a namespace: "my.attention".
        attr: Its attributes: strs, bools, ints, floats, and lists of one type of number.
    """

    def __init__(self, name: str, attr: Mapping[str, Any] | None = None) -> None:
        self.name = name
        self.attr = attr
        self.id = _new_id(name)

    def mark_inputs(self, *tensors: torch.Tensor) -> Any:
        """Copies to use in their place: one tensor for one, or else a tuple."""
        return self._mark(tensors, True, None)

    def mark_outputs(self, *tensors: torch.Tensor) -> Any:
        """Copies to use in their place: one tensor for one, or else a tuple."""
        return self._mark(tensors, False, xla_marker.serialize_composite_attr(self.attr))

    def _mark(self, tensors: tuple[torch.Tensor, ...], is_input: bool, attr: Any) -> Any:
        for x in tensors:
            if not isinstance(x, torch.Tensor):
                raise ValueError(f"Only tensors can be marked, but got a {type(x).__name__}.")
        marked = tuple(
            torch.ops.xla.mark_tensor(x, self.name, position, self.id, is_input, attr)
            for position, x in enumerate(tensors)
        )
        return marked[0] if len(marked) == 1 else marked
