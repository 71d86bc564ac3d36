"""Gives `nn.TransformerEncoder` the CPU's zeros at the padded places of its output.

In inference the CPU drops those places, by way of nested tensors, and pads the result with zeros.
PyTorch takes that path only on the devices that it knows.
"""

import copy
import functools
import types
from typing import Any

import torch
from torch import nn


def install() -> None:
    stock = nn.TransformerEncoder.forward
    drops_padding, without_padding = _drops_padding, _without_padding

    def forward(
        self: Any,
        src: Any,
        mask: Any = None,
        src_key_padding_mask: Any = None,
        is_causal: Any = None,
    ) -> Any:
        if drops_padding(self, src, mask, src_key_padding_mask):
            return without_padding(stock, self, src, src_key_padding_mask, is_causal)
        return stock(self, src, mask, src_key_padding_mask, is_causal)

    # TorchScript compiles the source of the function that is wrapped, with the wrapper's globals.
    scriptable = types.FunctionType(
        forward.__code__, stock.__globals__, None, forward.__defaults__, forward.__closure__
    )
    nn.TransformerEncoder.forward = functools.wraps(stock)(scriptable)  # type: ignore[method-assign]


def _drops_padding(encoder: Any, src: Any, mask: Any, padding: Any) -> bool:
    """Whether the CPU would, for padding that is on the right."""
    if not (type(src) is torch.Tensor and src.device.type == "xla" and src.dim() == 3):
        return False
    if mask is not None or padding is None or padding.shape != src.shape[:2]:
        return False
    first = encoder.layers[0]
    wants_gradients = any(x.requires_grad for x in (src, *first.parameters()))
    return (
        (padding.dtype == torch.bool or padding.is_floating_point())
        and torch.backends.mha.get_fastpath_enabled()
        and getattr(encoder, "use_nested_tensor", False)
        and not first.training
        and not (torch.is_grad_enabled() and wants_gradients)
        and not (getattr(encoder, "mask_check", True) and torch.compiler.is_compiling())
    )


def _without_padding(stock: Any, encoder: Any, src: Any, padding: Any, is_causal: Any) -> Any:
    """Whether the padding is on the right is found on the device, so that nothing is read."""
    is_padded = padding != 0
    is_dropped = torch.arange(src.size(1), device=src.device) >= (~is_padded).sum(1, keepdim=True)
    hidden = is_dropped
    if getattr(encoder, "mask_check", True):
        is_dropped = is_dropped & (is_dropped == is_padded).all()
        hidden = (
            padding.masked_fill(is_dropped, -torch.inf) if padding.is_floating_point() else padding
        )
    layers = copy.copy(encoder)
    vars(layers).update(use_nested_tensor=False, norm=None)
    output = stock(layers, src, None, hidden, is_causal).masked_fill(is_dropped[..., None], 0)
    return output if encoder.norm is None else encoder.norm(output)
