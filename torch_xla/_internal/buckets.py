"""Pads batches to a few lengths, so that an accelerator compiles only a few programs."""

import copy
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch

Fill = float | Mapping[Any, Any] | Sequence[Any] | None


class Buckets:
    """Pads a batch's tensors to the smallest of `lengths` that holds each.

    Give it to a loader as `buckets`, or call it on a batch. The model must ignore the padding, as
    by an attention mask and an `ignore_index`.

    Args:
        lengths: The sizes that `dim` may have afterwards. A longer tensor raises `ValueError`.
        fill: What to pad with. A number pads every tensor that has the dimension. A dict or a list
            has one for each item of the batch, and an item with None or without any stays as it is.
        dim: The dimension whose size varies.
        left: Whether the padding goes first, as for generating text.
    """

    def __init__(
        self, lengths: Iterable[int], fill: Fill, *, dim: int = 1, left: bool = False
    ) -> None:
        self._lengths = sorted(map(operator.index, lengths))
        if not self._lengths or self._lengths[0] < 1:
            raise ValueError(f"Buckets need positive lengths, but got {self._lengths}.")
        self._fill, self._dim, self._left = fill, operator.index(dim), left

    def __call__(self, batch: Any) -> Any:
        """A batch of the same form, with its tensors padded."""
        return self._padded(batch, self._fill, "batch")

    def _padded(self, item: Any, fill: Fill, name: str) -> Any:
        if fill is None:
            return item
        is_number = not isinstance(fill, Mapping | Sequence)
        if isinstance(item, Mapping) and not isinstance(fill, Sequence):
            fills = fill if isinstance(fill, Mapping) else dict.fromkeys(item, fill)
            if missing := [key for key in fills if key not in item]:
                raise KeyError(f"The buckets have a fill for {missing}, but {name} has {[*item]}.")
            result: Any = copy.copy(item)
            for key, each in fills.items():
                result[key] = self._padded(item[key], each, f"{name}[{key!r}]")
            return result
        if isinstance(item, list | tuple) and not isinstance(fill, Mapping):
            row = fill if isinstance(fill, Sequence) else [fill] * len(item)
            if len(row) != len(item):
                raise ValueError(
                    f"The buckets have {len(row)} fills, but {name} has {len(item)} items."
                )
            parts = [self._padded(item[i], row[i], f"{name}[{i}]") for i in range(len(item))]
            return getattr(item, "_make", type(item))(parts)  # A named tuple has `_make`.
        if not is_number:
            raise TypeError(
                f"The buckets have a {type(fill).__name__} of fills for {name}, which is a "
                f"{type(item).__name__}."
            )
        has_dim = isinstance(item, torch.Tensor) and -item.dim() <= self._dim < item.dim()
        return self._padded_tensor(item, fill, name) if has_dim else item

    def _padded_tensor(self, tensor: torch.Tensor, fill: Any, name: str) -> torch.Tensor:
        shape = list(tensor.shape)
        length = shape[self._dim]
        if length > self._lengths[-1]:
            raise ValueError(
                f"{name} has {length} elements along dimension {self._dim}, and the largest bucket "
                f"holds {self._lengths[-1]}."
            )
        shape[self._dim] = next(each for each in self._lengths if each >= length) - length
        padding = tensor.new_full(shape, fill)
        return torch.cat([padding, tensor] if self._left else [tensor, padding], self._dim)
