"""Applies a `score_mod` or a `mask_mod`, which is written for one score, to a tile of them."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._dynamo._trace_wrapped_higher_order_op import TransformGetItemToIndex


class Mod:
    def __init__(self, function: Callable[..., Tensor], captures: Sequence[Any]) -> None:
        self._function, self._captures = function, captures
        self.learned = [x for x in captures if isinstance(x, Tensor) and x.requires_grad]
        self.is_identity = not self.learned and _returns_first_argument(function)

    def __call__(self, indices: Sequence[Tensor], *scores: Tensor) -> Tensor:
        """`indices` are those of the batch entries, the heads, the queries and the keys."""
        mapped: Callable[..., Tensor] = lambda *args: self._function(*args, *self._captures)  # noqa: E731
        for dim in reversed(range(4)):
            in_dims = (*(0 for _ in scores), *(0 if i == dim else None for i in range(4)))
            mapped = torch.vmap(mapped, in_dims)
        with TransformGetItemToIndex():
            return mapped(*scores, *indices)


def _returns_first_argument(function: Callable[..., Tensor]) -> bool:
    if not isinstance(function, torch.fx.GraphModule):
        return False
    return function.graph.output_node().args[0] is next(iter(function.graph.nodes))
