"""The kernels of `flex_attention`. They go tile by tile, and the backward pass computes each
tile's scores again.

Both have the signatures of PyTorch's higher-order ops, whose logarithms are to base 2.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey

from torch_xla import _lazuli
from torch_xla._internal.attention.mods import Mod
from torch_xla._internal.attention.tiles import Tile, Tiling

_LN_2 = math.log(2)


def forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Callable[..., Tensor],
    block_mask: tuple[Any, ...],
    scale: float,
    options: dict[str, Any],
    score_captures: Sequence[Any] = (),
    mask_captures: Sequence[Any] = (),
) -> tuple[Tensor, Tensor, Tensor]:
    """The output, and each query's log-sum-exp and largest score."""
    call = _Call(
        query, key, value, Mod(score_mod, score_captures), block_mask, mask_captures, scale
    )
    output = _zeros_in_order_of(query, (*query.shape[:3], value.size(3)), query.dtype)
    log_sums, peaks = (query.new_full(query.shape[:3], -math.inf, dtype=call.wide) for _ in "ab")
    for tile in call.tiles:
        if call.suits_kernel and not options.get("OUTPUT_MAX"):
            output[tile.rows], log_sums[tile.rows] = call.attend_in_kernel(tile)
        else:
            output[tile.rows], log_sums[tile.rows], peaks[tile.rows] = call.attend(tile)
    return output, log_sums / _LN_2, peaks / _LN_2


def backward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    output: Tensor,
    log_sums: Tensor,
    grad_output: Tensor | None,
    grad_log_sums: Tensor | None,
    score_mod: Callable[..., Tensor],
    joint_graph: Callable[..., Any] | None,
    block_mask: tuple[Any, ...],
    scale: float,
    options: dict[str, Any],
    score_captures: Sequence[Any] = (),
    mask_captures: Sequence[Any] = (),
) -> tuple[Tensor, Tensor, Tensor, tuple[Tensor | None, ...]]:
    """The gradients of the query, the key, the value and what `score_mod` captures."""
    # A traced graph's tensors no longer say whether they need a gradient.
    captures = [
        x.detach().requires_grad_(x.requires_grad or joint_graph is not None)
        if isinstance(x, Tensor) and x.is_floating_point()
        else x
        for x in score_captures
    ]
    # XLA would otherwise keep the forward pass's scores, to save computing them again.
    same_query = torch.ops.lazuli.opaque_copy(query)
    call = _Call(same_query, key, value, Mod(score_mod, captures), block_mask, mask_captures, scale)
    grad_output = torch.zeros_like(output) if grad_output is None else _in_rows(grad_output)
    log_sums = log_sums.masked_fill(log_sums == -math.inf, 0) * _LN_2
    baselines = (grad_output.to(call.wide) * output).sum(3)
    if grad_log_sums is not None:
        baselines = baselines - grad_log_sums / _LN_2

    grad_query = _zeros_in_order_of(query, query.shape, query.dtype)
    grad_key, grad_value = (_zeros_in_order_of(x, x.shape, call.wide) for x in (key, value))
    learned = call.score_mod.learned
    totals = [x.new_zeros(x.shape, dtype=torch.promote_types(x.dtype, call.wide)) for x in learned]
    for tile in call.tiles:
        pull = grad_output[tile.rows]
        if call.suits_kernel and grad_log_sums is None:
            grads = call.differentiate_in_kernel(tile, pull, log_sums[tile.rows], output[tile.rows])
        else:
            grads = call.differentiate(tile, pull, baselines[tile.rows])
        grad_query[tile.rows] = grads[0]
        call.add_to_keys(tile, grad_key, grads[1])
        call.add_to_keys(tile, grad_value, grads[2])
        for total, grad in zip(totals, grads[3:], strict=True):
            total += grad
    by_capture = {id(x): total.to(x.dtype) for x, total in zip(learned, totals, strict=True)}
    grad_captures = tuple(by_capture.get(id(x)) for x in captures)
    if len(key) < len(query):  # Tracing expects the strides of a sum over the batch.
        grad_key, grad_value = grad_key.contiguous(), grad_value.contiguous()
    return grad_query, grad_key.to(key.dtype), grad_value.to(value.dtype), grad_captures


class _Call:
    """What the tiles of one call share, and the work on each."""

    def __init__(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        score_mod: Mod,
        block_mask: tuple[Any, ...],
        mask_captures: Sequence[Any],
        scale: float,
    ) -> None:
        if key.shape[:3] != value.shape[:3] or key.size(0) not in (1, query.size(0)):
            raise RuntimeError(
                f"flex_attention cannot pair a query of shape {tuple(query.shape)} with a key of "
                f"shape {tuple(key.shape)} and a value of shape {tuple(value.shape)}."
            )
        if not query.is_floating_point():
            raise RuntimeError(f"flex_attention takes floating-point tensors, not {query.dtype}.")
        self.score_mod, self._mask_mod = score_mod, Mod(block_mask[-1], mask_captures)
        self.wide = torch.promote_types(query.dtype, torch.float32)
        self.suits_kernel = score_mod.is_identity and key.size(3) == value.size(3)
        self._scale = scale
        self._query, self._key, self._value = (
            _in_rows(x.to(query.dtype)) for x in (query, key, value)
        )
        sizes = (*query.shape[:3], key.size(2))
        self._positions = [torch.arange(size, device=query.device) for size in sizes]
        self.tiles: list[Tile] = []
        if 0 not in sizes:
            self._group = query.size(1) // key.size(1)
            self._tiling = Tiling(query, key, block_mask)
            self.tiles += self._tiling
        _lazuli.increment_counter("FlexAttentionScores", sum(map(self._area, self.tiles)))

    def attend_in_kernel(self, tile: Tile) -> tuple[Tensor, Tensor]:
        bias = self._bias(tile)
        output, log_sums = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(
            *self._operands(tile), attn_mask=bias, scale=self._scale
        )
        # The kernel gives zero for a query that sees no key.
        return output, log_sums if bias is None else log_sums + bias.amax(3)

    def differentiate_in_kernel(
        self, tile: Tile, pull: Tensor, log_sums: Tensor, output: Tensor
    ) -> Sequence[Tensor]:
        kernel = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward
        arguments = (pull, *self._operands(tile), output, log_sums, 0.0, False)
        return list(kernel(*arguments, attn_mask=self._bias(tile), scale=self._scale))

    def attend(self, tile: Tile) -> tuple[Tensor, Tensor, Tensor]:
        query, key, value = (x.to(self.wide) for x in self._operands(tile))
        scores = self._modified(tile, self._product(query * self._scale, key.mT))
        scores = _masked(scores, self._bias(tile), -math.inf)
        peaks = scores.amax(3, keepdim=True)
        is_blind = peaks == -math.inf
        weights = (scores - peaks.masked_fill(is_blind, 0)).exp()
        sums = weights.sum(3, keepdim=True)
        output = self._product(weights, value) / sums.masked_fill(is_blind, 1)
        return output, (peaks + sums.log()).squeeze(3), peaks.squeeze(3)

    def differentiate(self, tile: Tile, pull: Tensor, baselines: Tensor) -> Sequence[Tensor]:
        query, key, value, pull = (x.to(self.wide) for x in (*self._operands(tile), pull))
        query, bias = query * self._scale, self._bias(tile)
        products = self._product(query, key.mT).requires_grad_()
        # The op is dispatched below autograd, which `score_mod` needs.
        autograd = torch._C._SetExcludeDispatchKeyGuard(DispatchKey.AutogradFunctionality, False)
        with autograd, torch.enable_grad():
            scores = self._modified(tile, products)
        # Not from the log-sum-exp, in which a score such as -1e9 rounds the sum away.
        weights = torch._safe_softmax(_masked(scores.detach(), bias, -math.inf), 3)
        grad_scores = weights * (self._product(pull, value.mT) - baselines[..., None])
        sources = [products, *self.score_mod.learned]
        if scores.requires_grad:
            grads = torch.autograd.grad(scores, sources, grad_scores, materialize_grads=True)
        else:
            grads = tuple(map(torch.zeros_like, sources))
        grad_products = _masked(grads[0], bias, 0)
        return [
            self._product(grad_products, key) * self._scale,
            self._by_key_head(grad_products).mT @ self._by_key_head(query),
            self._by_key_head(weights).mT @ self._by_key_head(pull),
            *grads[1:],
        ]

    def add_to_keys(self, tile: Tile, total: Tensor, grad: Tensor) -> None:
        part = self._key_heads(tile, total)
        tile.add_to_keys(part, 2, grad if len(part) == len(grad) else grad.sum(0, keepdim=True))

    def _key_heads(self, tile: Tile, x: Tensor) -> Tensor:
        heads = slice(tile.heads.start // self._group, tile.heads.stop // self._group)
        return x[tile.batch if len(x) > 1 else slice(None), heads]

    def _operands(self, tile: Tile) -> tuple[Tensor, ...]:
        query = self._query[tile.rows]
        parts = (tile.take_keys(self._key_heads(tile, x), 2) for x in (self._key, self._value))
        return query, *(x.expand(len(query), -1, -1, -1) for x in parts)

    def _area(self, tile: Tile) -> int:
        keys = tile.keys.stop - tile.keys.start if isinstance(tile.keys, slice) else len(tile.keys)
        return int(keys * math.prod(part.stop - part.start for part in tile.rows))

    def _indices(self, tile: Tile) -> list[Tensor]:
        rows = (x[part] for x, part in zip(self._positions[:3], tile.rows, strict=True))
        return [*rows, tile.take_keys(self._positions[3], 0)]

    def _modified(self, tile: Tile, products: Tensor) -> Tensor:
        if self.score_mod.is_identity:
            return products
        return self.score_mod(self._indices(tile), products).to(self.wide)

    def _bias(self, tile: Tile) -> Tensor | None:
        if not self._tiling.has_mask:
            return None
        is_kept = self._mask_mod(self._indices(tile))
        # What does not depend on the head, say, is computed for one.
        once = tuple(slice(1) if stride == 0 else slice(None) for stride in is_kept.stride())
        return _in_rows(self._tiling.bias(tile, is_kept[once]))

    def _by_key_head(self, x: Tensor) -> Tensor:
        """Query heads that share a key head become one head with more queries."""
        return torch.unflatten(x, 1, (-1, self._group)).flatten(2, 3)

    def _product(self, by_query: Tensor, by_key: Tensor) -> Tensor:
        return (self._by_key_head(by_query) @ by_key).view(*by_query.shape[:3], by_key.size(3))


def _masked(x: Tensor, bias: Tensor | None, fill: float) -> Tensor:
    return x if bias is None else torch.where(bias == 0, x, fill)


def _in_rows(x: Tensor) -> Tensor:
    """The attention kernel takes the last dimension to be contiguous."""
    return x if x.stride(3) == 1 else x.contiguous()


def _zeros_in_order_of(x: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """With the strides that PyTorch's tracing expects of a result."""
    outermost_first = [*sorted(range(3), key=x.stride, reverse=True), 3]
    return torch.empty_permuted(shape, outermost_first, dtype=dtype, device=x.device).zero_()
