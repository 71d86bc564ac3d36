"""Defines `torch.ops.xla.mark_tensor`, which marks an input or an output of a composite.

`mark_tensor(x, name, pos, id, is_input, attr=None)` returns a copy of `x`. Marks of one `name` and
`id` belong together, `pos` orders them, and an output's `attr` is from `serialize_composite_attr`.
"""

import hashlib
from collections.abc import Mapping
from typing import Any

import torch

from torch_xla._internal.export import composites
from torch_xla.core.xla_model import XLA_LIB

__all__ = ["deserialize_composite_attr", "serialize_composite_attr"]

_Pairs = tuple[tuple[str, Any], ...]


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def serialize_composite_attr(attr: Mapping[str, Any] | None) -> _Pairs | None:
    """A composite's attributes as `mark_tensor` takes them.

    Raises:
        ValueError: Unless each is a str, a bool, an int, a float or a list of one type of number.
    """
    if attr is None:
        return None
    composites.attribute_text(attr)
    # PyTorch cannot infer a type for an empty list.
    return tuple((key, tuple(x) if isinstance(x, list) else x) for key, x in attr.items())


def deserialize_composite_attr(attr: _Pairs | None) -> dict[str, Any] | None:
    """The inverse of `serialize_composite_attr`."""
    if attr is None:
        return None
    return {key: list(x) if isinstance(x, tuple) else x for key, x in attr}


def _mark(
    x: torch.Tensor, name: str, pos: int, id: str, is_input: bool, attr: _Pairs | None = None
) -> Any:
    mark = composites.describe(name, pos, is_input, deserialize_composite_attr(attr))
    if x.device.type != "xla":
        return x.clone()
    instance = int.from_bytes(hashlib.sha256(id.encode()).digest()[:6], "little")
    return torch.ops.lazuli.boundary(x, mark, float(instance))


def _pass_gradient(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    return gradient, *[None] * (len(context.needs_input_grad) - 1)


XLA_LIB.define(
    "mark_tensor(Tensor x, str name, int pos, str id, bool is_input, Any? attr=None) -> Tensor"
)
XLA_LIB.impl("mark_tensor", _mark, "CompositeExplicitAutograd")
torch.library.register_fake("xla::mark_tensor", lambda x, *_, **__: torch.empty_like(x))
torch.library.register_autograd("xla::mark_tensor", _pass_gradient)
