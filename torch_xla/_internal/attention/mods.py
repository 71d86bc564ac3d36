"""Applies a `score_mod` or a `mask_mod`, which is written for one score, to a tile of them."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C._functorch import _add_batch_dim, _remove_batch_dim
from torch._functorch import vmap
from torch.overrides import TorchFunctionMode


class Mod:
    def __init__(self, function: Callable[..., Tensor], captures: Sequence[Any]) -> None:
        self._function, self._captures = function, captures
        self.learned = [x for x in captures if isinstance(x, Tensor) and x.requires_grad]
        self.is_identity = not self.learned and _returns_first_argument(function)

    def __call__(self, indices: Sequence[Tensor], *scores: Tensor) -> Tensor:
        """`indices` are those of the batch entries, the heads, the queries and the keys."""
        vmap.lazy_load_decompositions()  # type: ignore[attr-defined]
        return self._mapped(0, list(indices), list(scores))

    def _mapped(self, dim: int, indices: list[Tensor], scores: list[Tensor]) -> Tensor:
        """A `vmap` for each dimension from `dim` on. `torch.vmap` takes as long as a tile runs."""
        if dim == len(indices):
            with _IndexingByTensors():
                return self._function(*scores, *indices, *self._captures)
        size = indices[dim].size(0)
        with vmap.vmap_increment_nesting(size, "error") as level:
            indices[dim], *scores = (_add_batch_dim(x, 0, level) for x in (indices[dim], *scores))
            return _remove_batch_dim(self._mapped(dim + 1, indices, scores), level, size, 0)


class _IndexingByTensors(TorchFunctionMode):
    """`x[i]` would read an `i` that has no dimensions, which `vmap` does not allow.

    PyTorch's own mode for this goes through an autograd function, which is slow under `vmap`.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__getitem__:
            x, index = args
            indices = index if isinstance(index, tuple) else (index,)
            if all(isinstance(i, Tensor | int) for i in indices):
                tensors = [
                    i if isinstance(i, Tensor) else torch.full((), i, device=x.device)
                    for i in indices
                ]
                return torch.ops.aten.index(x, tensors)
        return func(*args, **kwargs or {})


def _returns_first_argument(function: Callable[..., Tensor]) -> bool:
    if not isinstance(function, torch.fx.GraphModule):
        return False
    return function.graph.output_node().args[0] is next(iter(function.graph.nodes))
