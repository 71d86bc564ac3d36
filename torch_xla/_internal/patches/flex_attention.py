"""Lets `flex_attention` take the device, and gives its two higher-order ops kernels for it."""

from types import ModuleType
from typing import Any

import torch
from torch._C import DispatchKey

from torch_xla._internal.attention import flex
from torch_xla._internal.patches import on_import

_AUTOCAST = torch._C._parse_dispatch_key("AutocastXLA")


def install() -> None:
    on_import.apply("torch.nn.attention.flex_attention", _accept_device)
    on_import.apply("torch._higher_order_ops.flex_attention", _register_kernels)


def _accept_device(module: ModuleType) -> None:
    stock, warnings_shown = module._validate_device, module._WARNINGS_SHOWN

    def validate_device(query: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> None:
        if query.device.type != "xla":
            stock(query, key, value)
        elif not torch.compiler.is_compiling():
            # It says that all scores are stored without `torch.compile`, which is not so here.
            warnings_shown.add("flex_attention_performance")

    vars(module)["_validate_device"] = validate_device


def _register_kernels(module: ModuleType) -> None:
    op, backward_op = module.flex_attention, module.flex_attention_backward

    def backward(*args: Any) -> Any:
        with torch.autocast("xla", enabled=False):
            return flex.backward(*args)

    def cast(*args: Any) -> Any:
        dtype = torch.get_autocast_dtype("xla")
        operands = torch.amp.autocast_mode._cast(args[:3], "xla", dtype)
        with torch.autocast("xla", enabled=False):
            return op(*operands, *args[3:])

    def differentiate(*args: Any) -> Any:
        """PyTorch's kernel traces the derivative of `score_mod` at each call. Ours needs none."""
        *operands, score_mod, block_mask, scale, options, score_captures, mask_captures = args
        if type(operands[0]) is not torch.Tensor or torch._C._len_torch_dispatch_stack() > 0:
            return module.flex_attention_autograd(*args)
        return module.FlexAttentionAutogradOp.apply(
            *operands, score_mod, None, block_mask, scale, options, mask_captures, *score_captures
        )

    op.py_impl(DispatchKey.XLA)(flex.forward)
    op.py_impl(DispatchKey.AutogradXLA)(differentiate)
    op.py_impl(_AUTOCAST)(cast)
    backward_op.py_impl(DispatchKey.XLA)(backward)
    backward_op.fallthrough(_AUTOCAST)
