"""Those of XLA's operations that no single op of PyTorch's stands for."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from torch_xla._internal.builder.shapes import tensor_shape


def of_one_type(*arrays: Tensor) -> tuple[Tensor, ...]:
    """XLA promotes no type."""
    for x in arrays:
        if not isinstance(x, Tensor):
            raise TypeError(f"Expected an Op, but got {type(x).__name__}. See Op.scalar.")
    if len({x.dtype for x in arrays}) > 1:
        raise RuntimeError(
            f"The operands {tensor_shape(arrays)} differ in element type. Convert them with cast."
        )
    return arrays


def divide(a: Tensor, b: Tensor) -> Tensor:
    """An integer over 0 has all bits set, and the least one over -1 stays as it is."""
    if a.is_floating_point() or a.is_complex():
        return a / b
    quotient = torch.div(a, _safe_divisor(a, b), rounding_mode="trunc")
    return quotient.where(b != 0, ~torch.zeros_like(b))


def remainder(a: Tensor, b: Tensor) -> Tensor:
    """That of an integer over 0 is the integer."""
    return a.fmod(b) if a.is_floating_point() else a.fmod(_safe_divisor(a, b)).where(b != 0, a)


def _safe_divisor(a: Tensor, b: Tensor) -> Tensor:
    """With 1 where PyTorch's kernel would raise, or the processor would trap."""
    traps = b == 0
    if b.is_signed():
        traps = traps | ((a == torch.iinfo(a.dtype).min) & (b == -1))
    return b.where(~traps, 1)


def bitcast(x: Tensor, dtype: torch.dtype) -> Tensor:
    """A narrower type adds a last dimension, and a wider one takes it away."""
    parts = dtype.itemsize // x.itemsize
    if parts <= 1:
        return x.view(dtype) if parts else x.unsqueeze(-1).contiguous().view(dtype)
    if x.shape[-1:] != (parts,):
        raise RuntimeError(
            f"A bitcast from {x.dtype} to {dtype} needs a last dimension of {parts}, but the shape "
            f"is {tuple(x.shape)}."
        )
    return x.clone(memory_format=torch.contiguous_format).view(dtype).squeeze(-1)


def broadcast_in_dim(x: Tensor, sizes: Sequence[int], dimensions: Sequence[int]) -> Tensor:
    """Dimension i of `x` becomes `dimensions[i]`."""
    extended = x.reshape((*x.shape, *[1] * (len(sizes) - x.dim())))
    return extended.movedim(list(range(x.dim())), list(dimensions)).expand(sizes)


def window(x: Tensor, starts: Sequence[Tensor], sizes: Sequence[int]) -> tuple[Tensor, ...]:
    """The index of a block of `x`, which is moved as far as it must be to lie inside."""
    if not len(starts) == len(sizes) == x.dim() or any(map(int.__gt__, sizes, x.shape)):
        raise RuntimeError(
            f"A block of shape {tuple(sizes)} with {len(starts)} start indices does not fit an "
            f"array of shape {tuple(x.shape)}."
        )
    lines = [
        start.long().clamp(0, full - size) + torch.arange(size, device=x.device)
        for start, size, full in zip(starts, sizes, x.shape, strict=True)
    ]
    return torch.meshgrid(lines, indexing="ij") if lines else ()


def pad(x: Tensor, filler: Tensor, config: Sequence[Sequence[int]]) -> Tensor:
    """A negative padding before or after cuts elements off."""
    if any(between < 0 for _, _, between in config):
        raise ValueError(f"The padding between elements cannot be negative, but is in {config}.")

    def with_zeros(array: Tensor) -> Tensor:
        for dim, (before, after, between) in zip(range(x.dim()), config, strict=True):
            spread = functional.pad(array.movedim(dim, -1).unsqueeze(-1), (0, between)).flatten(-2)
            spread = spread[..., : max(spread.size(-1) - between, 0)]
            if min(before, after) < 0:  # The cut may reach into the other side's padding.
                spread = functional.pad(spread, (max(before, 0), max(after, 0)))
                before, after = min(before, 0), min(after, 0)
            array = functional.pad(spread, (before, after)).movedim(-1, dim)
        return array

    return torch.where(with_zeros(torch.ones_like(x, dtype=torch.bool)), with_zeros(x), filler)


def reduce(
    x: Tensor, first: Tensor, combine: Callable[[Tensor, Tensor], Tensor], dims: Sequence[int]
) -> Tensor:
    """Combines neighbours, level by level, until one element is left of `dims`."""
    x = x.movedim(list(dims), list(range(len(dims))))
    x = x.flatten(0, len(dims) - 1) if dims else x.unsqueeze(0)
    x = torch.cat([first.expand(1, *x.shape[1:]), x])
    while len(x) > 1:
        paired = len(x) // 2 * 2
        x = torch.cat([combine(x[0:paired:2], x[1:paired:2]), x[paired:]])
    return x[0]


def count_leading_zeros(x: Tensor) -> Tensor:
    shifts = torch.arange(8 * x.itemsize, device=x.device)
    return (x.long().unsqueeze(-1) >> shifts == 0).sum(-1).to(x.dtype)


def sort(arrays: Sequence[Tensor], is_less: Callable[..., Tensor], dim: int) -> list[Tensor]:
    """A stable bitonic sort. `is_less` takes two elements of the first array, two of the next..."""
    arrays = [x.movedim(dim, -1) for x in arrays]
    size = arrays[0].size(-1)
    places = torch.arange(size, device=arrays[0].device)
    origins = places.expand(arrays[0].shape)

    def precedes(a: Sequence[Tensor], b: Sequence[Tensor]) -> Tensor:
        return is_less(*(x for pair in zip(a, b, strict=True) for x in pair))

    for level in range(max(size - 1, 0).bit_length()):
        for mask in [2 ** (level + 1) - 1, *(2**bit for bit in reversed(range(level)))]:
            partners = (places ^ mask).where(places ^ mask < size, places)
            others = [x[..., partners] for x in arrays]
            before, after = precedes(arrays, others), precedes(others, arrays)
            is_first = before.where(before != after, origins < origins[..., partners])
            stays = is_first == (places < partners)
            arrays = [x.where(stays, other) for x, other in zip(arrays, others, strict=True)]
            origins = origins.where(stays, origins[..., partners])
    return [x.movedim(-1, dim) for x in arrays]
