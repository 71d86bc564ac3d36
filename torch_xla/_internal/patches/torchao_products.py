"""Leads two of torchao's quantized products to the ops that they come to on the CPU.

On any other device its int8 product prints the input to find out whether it is real, which waits
for the device, and then multiplies in int32. Its int4 product refuses the device.
"""

from types import ModuleType
from typing import Any

import torch

from torch_xla._internal.patches import on_import


def install() -> None:
    on_import.apply("torchao.kernel.intmm", _patch_int8)
    on_import.apply("torchao.prototype.quantization.int4.int4_opaque_tensor", _patch_int4)


def _patch_int8(module: ModuleType) -> None:
    if (stock := getattr(module, "safe_int_mm", None)) is None:
        return

    def safe_int_mm(input: torch.Tensor, mat2: torch.Tensor) -> Any:
        is_ours = input.device.type == "xla" and input.dtype == mat2.dtype == torch.int8
        return (torch._int_mm if is_ours else stock)(input, mat2)

    vars(module)["safe_int_mm"] = safe_int_mm


def _patch_int4(module: ModuleType) -> None:
    kind = getattr(module, "Int4OpaqueTensor", None)
    for table, op in (
        ("_TORCH_FN_TABLE", torch.nn.functional.linear),
        ("_ATEN_OP_TABLE", torch.ops.aten.linear.default),
    ):
        functions = getattr(kind, table, {}).get(kind, {})
        if op in functions:
            functions[op] = _with_device(functions[op])


def _with_device(stock: Any) -> Any:
    def linear(function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if not args[0].is_xla or getattr(args[1], "act_mapping_type", None) is not None:
            return stock(function, types, args, kwargs)
        return _int4_linear(*args, **kwargs or {})

    return linear


def _int4_linear(x: torch.Tensor, weight: Any, bias: torch.Tensor | None = None) -> Any:
    scaled = x if weight.act_pre_scale is None else x * weight.act_pre_scale
    rows = scaled.reshape(-1, x.size(-1)).contiguous()
    product = torch.ops.aten._weight_int4pack_mm_for_cpu(
        rows, weight.qdata, weight.block_size[1], weight.scale_and_zero
    )
    y = product.narrow(1, 0, weight.size(0)).reshape(*x.shape[:-1], weight.size(0))
    return (y if bias is None else y + bias).to(x.dtype)
