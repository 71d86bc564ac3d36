"""`torch.ops.xla.quantized_matmul`, and its layer. `torch_xla.lazuli.quantize` is simpler."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import torch_xla.experimental.quantized  # noqa: F401  Scripts make their weights with its ops.
from torch_xla.core.xla_model import XLA_LIB

_PER_CHANNEL = -1


def quantized_matmul(
    x: Tensor,
    w: Tensor,
    scaler: Tensor,
    zero_point: Tensor | None = None,
    block_size: int = _PER_CHANNEL,
    int4_weight: bool = False,
    quantize_activation: bool = False,
) -> Tensor:
    """The product of `x` with the weights `w * scaler - zero_point`.

    Without a `block_size`, `w` is `[outputs, inputs]`, and the other two are `[outputs]`. With one,
    they are `[blocks, block_size, outputs]` and `[blocks, outputs]`. `w` is int8, also for
    `int4_weight`. `quantize_activation` rounds each row of `x` to 8 bits, and multiplies integers.
    """
    _check(x.shape[-1], w, scaler, zero_point, block_size)
    if block_size != _PER_CHANNEL:
        if quantize_activation:
            raise ValueError("quantize_activation needs weights without a block_size.")
        weights = w * scaler.unsqueeze(1)
        if zero_point is not None:
            weights = weights - zero_point.unsqueeze(1)
        return x @ weights.flatten(0, 1).to(x.dtype)
    if quantize_activation:
        step = x.abs().amax(-1, keepdim=True).float() / 127
        codes = (x / step.where(step > 0, 1)).round().to(torch.int32)
        products = F.linear(codes, w.to(torch.int32)) * scaler.float()
        if zero_point is not None:
            products = products - codes.sum(-1, keepdim=True) * zero_point.float()
        return (products * step).to(torch.promote_types(x.dtype, scaler.dtype))
    products = F.linear(x, w.to(x.dtype)) * scaler
    return products if zero_point is None else products - x.sum(-1, keepdim=True) * zero_point


def _check(inputs: int, w: Tensor, scaler: Tensor, zeros: Tensor | None, block_size: int) -> None:
    if w.dtype != torch.int8:
        raise TypeError(f"Quantized weights must be torch.int8, but are {w.dtype}.")
    outputs = scaler.shape[-1] if scaler.dim() else 1
    wanted = _shapes(inputs, outputs, block_size)
    for name, tensor, shape in zip(
        ("weight", "scaler", "zero_point"), (w, scaler, zeros), (*wanted, wanted[1]), strict=True
    ):
        if tensor is not None and tensor.shape != shape:
            raise ValueError(f"The {name} must have shape {shape}, not {tuple(tensor.shape)}.")


def _shapes(inputs: int, outputs: int, block_size: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Of the weights, and of their scales."""
    if block_size == _PER_CHANNEL:
        return (outputs, inputs), (outputs,)
    if block_size < 1 or inputs % block_size:
        raise ValueError(f"block_size={block_size} does not divide the {inputs} inputs.")
    return (inputs // block_size, block_size, outputs), (inputs // block_size, outputs)


XLA_LIB.define(
    "quantized_matmul(Tensor x, Tensor w, Tensor scale, Tensor? zero_point=None, "
    "int block_size=-1, bool int4_weight=False, bool quantize_activation=False) -> Tensor"
)
XLA_LIB.impl("quantized_matmul", quantized_matmul, "CompositeImplicitAutograd")


class XlaQuantizedLinear(nn.Module):
    """A linear layer without a bias. Its weights are zero until they are loaded."""

    weight: Tensor
    weight_scaler: Tensor
    zero_point: Tensor | None

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        is_symmetric: bool = False,
        block_size: int = _PER_CHANNEL,
        int4_weight: bool = False,
        quantize_activation: bool = False,
    ) -> None:
        super().__init__()
        self.input_dim, self.output_dim, self.is_symmetric = input_dim, output_dim, is_symmetric
        self.block_size, self.int4_weight = block_size, int4_weight
        self.quantize_activation = quantize_activation
        weights, scales = _shapes(input_dim, output_dim, block_size)
        self.register_buffer("weight", torch.zeros(weights, dtype=torch.int8))
        self.register_buffer("weight_scaler", torch.zeros(scales))
        self.register_buffer("zero_point", None if is_symmetric else torch.zeros(scales))

    def load_quantized_weight(
        self, weight: Tensor, weight_scaler: Tensor, zero_point: Tensor | None = None
    ) -> None:
        """Takes tensors of the shapes that `quantized_matmul` describes."""
        _check(self.input_dim, weight, weight_scaler, zero_point, self.block_size)
        if (outputs := weight_scaler.shape[-1]) != self.output_dim:
            raise ValueError(f"The layer has {self.output_dim} outputs, not {outputs}.")
        self.weight, self.weight_scaler, self.zero_point = weight, weight_scaler, zero_point

    def forward(self, x: Tensor) -> Tensor:
        options = self.block_size, self.int4_weight, self.quantize_activation
        return quantized_matmul(x, self.weight, self.weight_scaler, self.zero_point, *options)
