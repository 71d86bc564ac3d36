"""Attention on jagged nested tensors, which also stand in for strided ones.

PyTorch's compiled code refuses to make a strided nested tensor of a storage on "xla".
"""

import functools
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from torch_xla._internal.attention import jagged
from torch_xla._internal.patches import on_import

_aten = torch.library.Library("aten", "IMPL")


def install() -> None:
    _aten.impl("_padded_dense_to_jagged_forward", jagged.strip_padding, "XLA")
    _patch_constructors()
    _patch_module()
    on_import.apply("torch.nested._internal.ops", _patch_attention)


def _patch_constructors() -> None:
    copying, keeping = torch.nested.nested_tensor, torch.nested.as_nested_tensor

    @functools.wraps(copying)
    def nested_tensor(tensor_list: Any, *, layout: Any = None, **options: Any) -> torch.Tensor:
        layout = _layout_for(tensor_list, options.get("device"), layout)
        return copying(tensor_list, layout=layout, **options)

    @functools.wraps(keeping)
    def as_nested_tensor(
        ts: Any, dtype: Any = None, device: Any = None, layout: Any = None
    ) -> torch.Tensor:
        return keeping(ts, dtype, device, _layout_for(ts, device, layout))

    vars(torch.nested).update(nested_tensor=nested_tensor, as_nested_tensor=as_nested_tensor)


def _layout_for(parts: Any, device: Any, layout: torch.layout | None) -> torch.layout | None:
    if layout == torch.jagged or getattr(parts, "is_nested", False):
        return layout
    if device is None:
        first = parts[0] if isinstance(parts, list | tuple) and parts else parts
        device = first.device if isinstance(first, torch.Tensor) else "cpu"
    if not str(device).startswith("xla"):
        return layout
    if layout == torch.strided:
        raise NotImplementedError(
            'Device "xla" does not support strided nested tensors. Pass layout=torch.jagged.'
        )
    return torch.jagged if layout is None else layout


def _patch_attention(module: types.ModuleType) -> None:
    from torch.nested._internal import sdpa

    stock: Callable[..., Any] = module.jagged_scaled_dot_product_attention

    def attention(
        query: Any,
        key: Any,
        value: Any,
        attn_mask: Any = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> Any:
        if not (_is_ours(query) and query.dim() in (3, 4) and query._ragged_idx == query.dim() - 2):
            return stock(query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa)
        query, key, value, attn_mask = sdpa._autocast(query, key, value, attn_mask)
        sdpa._validate_sdpa_input(query, key, value, attn_mask)
        return jagged.attend(
            query, key, value, is_causal, dropout_p=dropout_p, scale=scale, enable_gqa=enable_gqa
        )

    vars(module)["jagged_scaled_dot_product_attention"] = attention


def _patch_module() -> None:
    stock = nn.MultiheadAttention.forward
    is_ours, attend, bind = _is_ours, jagged.attend_in_module, functools.partial

    def forward(
        self: Any,
        query: Any,
        key: Any,
        value: Any,
        key_padding_mask: Any = None,
        need_weights: bool = True,
        attn_mask: Any = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> Any:
        options: Any = {"need_weights": need_weights, "average_attn_weights": average_attn_weights}
        is_jagged = is_ours(query) and is_ours(key) and is_ours(value)
        if is_jagged and self.batch_first and key_padding_mask is None and attn_mask is None:
            return attend(bind(stock, self), query, key, value, is_causal, **options)
        options.update(attn_mask=attn_mask, is_causal=is_causal)
        return stock(self, query, key, value, key_padding_mask, **options)

    # TorchScript compiles the source of the function that is wrapped, with the wrapper's globals.
    scriptable = types.FunctionType(
        forward.__code__, stock.__globals__, None, forward.__defaults__, forward.__closure__
    )
    nn.MultiheadAttention.forward = functools.wraps(stock)(scriptable)  # type: ignore[method-assign]


def _is_ours(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and x.is_nested and x.device.type == "xla"
