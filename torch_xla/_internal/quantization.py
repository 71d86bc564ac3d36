"""Linear layers whose weights have 8 or 4 bits. `docs/precision.md` gives the format."""

from collections.abc import Callable
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torch_xla import _lazuli

_GROUP = 32
_ELEMENTS_AT_ONCE = 1 << 18

_Model = TypeVar("_Model", bound=nn.Module)


class QuantizedLinear(nn.Module):
    """Takes the place of an `nn.Linear`."""

    codes: Tensor
    scales: Tensor
    like: Tensor  # It has no elements, and follows the model's dtype.
    rounds_input = False  # For a layer that was pickled without it.

    def __init__(self, layer: nn.Linear, bits: int, rounds_input: bool = False) -> None:
        super().__init__()
        self.rounds_input = rounds_input
        self.out_features, self.in_features = layer.weight.shape
        self.bits, self.bias, self.training = bits, layer.bias, layer.training
        rows = layer.weight.detach().cpu().split(max(_ELEMENTS_AT_ONCE // self.in_features, 1))
        with torch.autocast("cpu", enabled=False):
            codes, scales = zip(*(_encode(part, bits) for part in rows), strict=True)
            self.register_buffer("codes", torch.cat(codes).to(layer.weight.device))
            self.register_buffer("scales", torch.cat(scales).to(layer.weight.device))
        self.register_buffer("like", layer.weight.new_empty(0), persistent=False)

    @property
    def weight(self) -> Tensor:
        """A copy in floats, for code that reads a layer's weights in place of calling it."""
        return _decode(self.codes, self.scales).to(self.like.dtype)

    def forward(self, input: Tensor) -> Tensor:
        bias = None if self.bias is None else self.bias.to(input.dtype)
        learns = input.requires_grad or (bias is not None and bias.requires_grad)
        if learns and torch.is_grad_enabled():
            return F.linear(input, _decode(self.codes, self.scales).to(input.dtype), bias)
        result: Tensor = torch.ops.lazuli.quantized_linear.default(
            input, self.codes, self.scales, bias, self.rounds_input
        )
        return result

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "QuantizedLinear":
        """The scales pass as integers, so that a cast of the model does not round them."""
        self.scales = self.scales.view(torch.int16)
        try:
            super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        finally:
            self.scales = self.scales.view(torch.float16)
        return self

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, bits={self.bits}, rounds_input={self.rounds_input}"


class TiedEmbedding(nn.Module):
    """Takes the place of an `nn.Embedding` that shared its weights with a layer."""

    def __init__(self, table: nn.Embedding, layer: QuantizedLinear) -> None:
        super().__init__()
        self.num_embeddings, self.embedding_dim = table.weight.shape
        self.padding_idx, self.training = table.padding_idx, table.training
        self._layer = (layer,)  # As a child, it would be saved twice.

    @property
    def weight(self) -> Tensor:
        return self._layer[0].weight

    def forward(self, input: Tensor) -> Tensor:
        (layer,) = self._layer
        rows = _decode(F.embedding(input, layer.codes), F.embedding(input, layer.scales))
        return rows.to(layer.like.dtype)


def quantize(model: _Model, bits: int = 8, *, round_activations: bool = False) -> _Model:
    """Stores the weights of the model's linear layers in 8 or 4 bits, in place, and gives it back.

    A layer that shares its weights with an embedding gets 8 bits, and the embedding reads those.
    Left as they are: subclasses of `nn.Linear`, layers with hooks, and layers whose inputs are no
    multiple of 32. `round_activations` also rounds each layer's input to 8 bits, which is faster on
    the CPU, and costs a little accuracy.
    """
    if bits not in (4, 8):
        raise ValueError(f"`bits` must be 8 or 4, not {bits!r}.")
    _replace_layers(model, bits, bool(round_activations))
    _lazuli.release_idle_memory()  # malloc would keep what the floats had.
    return model


def _replace_layers(model: nn.Module, bits: int, rounds_input: bool) -> None:
    inside = {name: module for name, module in model.named_modules() if name and _is_plain(module)}
    tables = [m for m in inside.values() if type(m) is nn.Embedding and m.max_norm is None]
    new: dict[nn.Module, nn.Module] = {}
    for name, layer in inside.items():
        if type(layer) is not nn.Linear or layer.in_features % _GROUP or not layer.weight.numel():
            continue
        tied = [table for table in tables if table.weight is layer.weight]
        try:
            new[layer] = quantized = QuantizedLinear(layer, 8 if tied else bits, rounds_input)
        except ValueError as error:
            raise ValueError(f"Cannot quantize {name}: {error}") from None
        new |= {table: TiedEmbedding(table, quantized) for table in tied}
    if not new:
        raise ValueError(
            f"This {type(model).__name__} has no layer inside it that can be quantized: a plain"
            f" nn.Linear, without hooks, whose inputs are a multiple of {_GROUP}."
        )
    for name, module in list(model.named_modules(remove_duplicate=False)):
        if module in new:
            parent, _, child = name.rpartition(".")
            setattr(model.get_submodule(parent), child, new[module])


def _is_plain(module: nn.Module) -> bool:
    hooks = module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module)
    return not hooks and all(type(x) is nn.Parameter for x in module.parameters(recurse=False))


def _encode(weights: Tensor, bits: int) -> tuple[Tensor, Tensor]:
    """Of a few scales near the one that just holds a group's extreme, it takes the best."""
    if not weights.is_floating_point():
        raise ValueError(f"its weights are {weights.dtype}.")
    groups = torch.unflatten(weights.float(), 1, (-1, _GROUP))
    extremes = groups.gather(2, groups.abs().argmax(2, keepdim=True))
    lowest = -(1 << bits - 1)

    def codes_for(scales: Tensor) -> Tensor:
        return (groups / scales).nan_to_num_(0, 0, 0).round_().clamp_(lowest, -lowest - 1)

    exact = extremes / lowest
    best = exact.half()  # A small one has few digits, and must not be too small for the extreme.
    best = best.where(best.abs() >= exact.abs(), best.nextafter((exact * torch.inf).half()))
    if not best.isfinite().all():
        raise ValueError("it has weights that are not finite, or too large for a float16 scale.")
    if bits == 4:
        # An error in a large weight counts for more.
        stakes = groups.abs() + groups.square().mean(2, keepdim=True).sqrt()

        def total(x: Tensor) -> Tensor:
            return x.mul_(stakes).sum(2, keepdim=True)

        least = total((codes_for(best) * best - groups).square_())
        for quarters in range(-4, 5):
            codes = codes_for(extremes / (lowest + quarters / 4))
            scales = (total(codes * groups) / total(codes.square())).half()
            errors = total((codes_for(scales) * scales - groups).square_())
            best, least = scales.where(errors < least, best), least.fmin(errors)
    codes = codes_for(best).flatten(1)
    if bits == 8:
        return codes.to(torch.int8), best.squeeze(2)
    nibbles = (codes + 8).to(torch.uint8)
    return nibbles[:, ::2] | nibbles[:, 1::2] << 4, best.squeeze(2)


def _decode(codes: Tensor, scales: Tensor) -> Tensor:
    if codes.dtype == torch.uint8:
        codes = torch.stack([codes & 15, codes >> 4], -1).flatten(-2).float() - 8
    return (torch.unflatten(codes.float(), -1, (-1, _GROUP)) * scales.unsqueeze(-1)).flatten(-2)
