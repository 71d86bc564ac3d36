"""Attention on jagged nested tensors, by way of dense ones."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nested._internal.nested_tensor import nested_view_from_values_offsets_lengths

from torch_xla import _lazuli
from torch_xla._internal.attention.reading import is_tracing, try_read

# A call for each sequence costs about as much as this many scores of padding.
_SCORES_PER_CALL = 1 << 13


def attend(query: Any, key: Any, value: Any, is_causal: bool, **options: Any) -> Tensor:
    """`scaled_dot_product_attention`, for shapes of (batch, heads, jagged, width).

    The heads may be left out.
    """
    if query.dim() == 3:
        query, key, value = (x.unsqueeze(2).transpose(1, 2) for x in (query, key, value))
        return attend(query, key, value, is_causal, **options).transpose(1, 2).flatten(2)
    query, key, value = (x.transpose(1, 2) for x in (query, key, value))
    _check_sequences(query, key, value)
    lengths = _lengths_if_apart(query, key, value)
    if lengths:
        _lazuli.increment_counter("JaggedAttentionApart", 1)
        sequences = zip(
            *(x.values().split(n) for x, n in zip((query, key, value), lengths, strict=True)),
            strict=True,
        )
        rows = [_attend([x[None] for x in s], is_causal=is_causal, **options)[0] for s in sequences]
        return _nested_like(query, torch.cat(rows)).transpose(1, 2)

    queries, keys = Padding(query), Padding(key)
    values = keys if value.offsets() is key.offsets() else Padding(value)
    if is_causal and query.offsets() is key.offsets() and query.lengths() is key.lengths():
        options["is_causal"] = True  # It hides the padding too.
    else:
        mask = keys.is_real[:, None, None]
        options["attn_mask"] = mask & _causal(queries, keys) if is_causal else mask
    padded = _attend([queries.pad(query), keys.pad(key), values.pad(value)], **options)
    return queries.unpad(padded).transpose(1, 2)


def attend_in_module(
    forward: Callable[..., Any], query: Any, key: Any, value: Any, is_causal: bool, **options: Any
) -> tuple[Tensor, Tensor | None]:
    """Calls an `nn.MultiheadAttention`'s `forward`. The weights stay padded, as on the CPU."""
    _check_sequences(query, key, value)
    queries = Padding(query, is_exact=options["need_weights"])
    keys = queries if key is query else Padding(key, is_exact=options["need_weights"])
    padded_query = queries.pad(query)
    padded_key = padded_query if key is query else keys.pad(key)
    padded_value = padded_key if value is key else keys.pad(value)
    # The padding of an empty sequence is not hidden, since that would make NaNs.
    is_hidden = ~keys.is_real & keys.is_real[:, :1]
    mask = ~_causal(queries, keys) if is_causal else None
    output, weights = forward(
        padded_query, padded_key, padded_value, is_hidden, attn_mask=mask, **options
    )
    if weights is not None:
        is_real = queries.is_real[:, :, None]
        weights = weights * (is_real if weights.dim() == 3 else is_real[:, None])
    return queries.unpad(output), weights


class Padding:
    """Between a tensor of shape (batch, jagged, ...) and a dense one. Offsets are not read."""

    def __init__(self, x: Any, is_exact: bool = False) -> None:
        self._like, self._total = x, x._values.size(0)
        lengths, width = _lengths_of(x), x._maybe_max_seqlen
        if width is None:
            known = try_read(lengths)
            width = max(known[0].tolist(), default=0) if known else self._total
        is_free = not (is_exact or is_tracing()) and isinstance(width, int) and width > 0
        if is_free and _lazuli.uses_device_memory():
            width = 1 << (width - 1).bit_length()  # Each new width is compiled.
        self.positions = torch.arange(width, device=x.device)
        self.is_real = self.positions < lengths[:, None]
        # Padding comes from, and goes to, one more row after the last.
        rows = x.offsets()[:-1, None] + self.positions
        self._rows = torch.where(self.is_real, rows, self._total).flatten().long()

    def pad(self, x: Any) -> Tensor:
        values = x.values()
        values = torch.cat([values, values.new_zeros(1, *values.shape[1:])])
        return values.index_select(0, self._rows).view(*self.is_real.shape, *values.shape[1:])

    def unpad(self, padded: Tensor) -> Tensor:
        values = padded.new_zeros(self._total + 1, *padded.shape[2:])
        values = values.index_add(0, self._rows, padded.flatten(0, 1))
        return _nested_like(self._like, values[:-1].clone())


def strip_padding(dense: Tensor, offsets: list[Tensor], total: int | None = None) -> Tensor:
    """`aten::_padded_dense_to_jagged_forward`, whose result's size no probe could find."""
    if len(offsets) != 1 or offsets[0].dim() != 1:
        raise RuntimeError("Expected one 1D tensor of offsets, for a single jagged dimension.")
    starts, ends = offsets[0][:-1].long(), offsets[0][1:].long()
    total = int(offsets[0][-1]) if total is None else total
    sequences = ends.new_zeros(total + 1).index_add(0, ends, torch.ones_like(ends)).cumsum(0)[:-1]
    positions = torch.arange(total, device=dense.device) - starts[sequences]
    return dense[sequences, positions.clamp(min=0)].contiguous()


def _attend(operands: list[Tensor], **options: Any) -> Tensor:
    """For shapes of (batch, length, heads, width)."""
    query, key, value = (x.transpose(1, 2) for x in operands)
    return F.scaled_dot_product_attention(query, key, value, **options).transpose(1, 2)


def _check_sequences(query: Any, key: Any, value: Any) -> None:
    if query.size(0) != key.size(0) or key.size(0) != value.size(0):
        raise RuntimeError(
            "Expected query, key and value to have the same number of sequences, but got "
            f"{query.size(0)}, {key.size(0)} and {value.size(0)}."
        )
    if key.offsets() is value.offsets():
        return
    lengths = try_read(_lengths_of(key), _lengths_of(value))
    if lengths and lengths[0].tolist() != lengths[1].tolist():
        raise RuntimeError(
            f"Expected key and value to have the same lengths, but got {lengths[0].tolist()} and "
            f"{lengths[1].tolist()}."
        )


def _causal(queries: Padding, keys: Padding) -> Tensor:
    return queries.positions[:, None] >= keys.positions


def _lengths_of(x: Any) -> Tensor:
    lengths: Tensor = x.offsets().diff() if x.lengths() is None else x.lengths()
    return lengths


def _lengths_if_apart(query: Any, key: Any, value: Any) -> list[list[int]] | None:
    """Those of each operand's sequences, if a call for each is better than padding."""
    operands = query, key, value
    if _lazuli.uses_device_memory() or any(x.lengths() is not None for x in operands):
        return None
    offsets = try_read(*(x.offsets() for x in operands))
    if not offsets:
        return None
    lengths = [x.diff().tolist() for x in offsets]
    if any(sum(n) != x._values.size(0) for n, x in zip(lengths, operands, strict=True)):
        return None
    padded = query.size(2) * max(lengths[0], default=0) * max(lengths[1], default=0)
    return lengths if padded > _SCORES_PER_CALL else None


def _nested_like(x: Any, values: Tensor) -> Tensor:
    nested: Tensor = nested_view_from_values_offsets_lengths(
        values, x.offsets(), x.lengths(), 1, x._maybe_min_seqlen, x._maybe_max_seqlen
    )
    return nested
