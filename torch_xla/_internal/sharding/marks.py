"""The sharding of a tensor. The core knows only storages, and sees each in memory order."""

import torch

from torch_xla import _lazuli
from torch_xla._internal import spmd_mode
from torch_xla._internal.nested import is_on_device
from torch_xla._internal.sharding.tiling import ShardingError, ShardingType, Tiling


def check_mode() -> None:
    if not spmd_mode.is_spmd():
        raise RuntimeError("Sharding needs SPMD mode. Call torch_xla.runtime.use_spmd() first.")


def check_fit(tensor: torch.Tensor, tiling: Tiling) -> None:
    _check_is_on_device(tensor)
    if len(tiling.tiles) != tensor.dim():
        raise ShardingError(
            f"A tensor of shape {tuple(tensor.shape)} needs a partition spec of {tensor.dim()} "
            f"entries, but this one has {len(tiling.tiles)}. None leaves a dimension whole."
        )


def check_is_not_manual(tensor: torch.Tensor) -> None:
    if is_manual(tensor):
        raise ShardingError(
            "This tensor is manually sharded already. Call disable_manual_sharding first."
        )


def mark(tensor: torch.Tensor, tiling: Tiling) -> None:
    """Spreads the storage so from now on or, if the tensor is only part of it, for this step."""
    check_mode()
    check_fit(tensor, tiling)
    if tensor.numel() == 0:
        return
    data = _plain(tensor)
    repeats = [dim for dim in range(data.dim()) if data.stride(dim) == 0 and data.size(dim) > 1]
    if repeats:  # An expansion: every device needs the one element that such a dimension has.
        for dim in repeats:
            data = data.narrow(dim, 0, 1)
        tiling = tiling.regroup([[] if dim in repeats else [dim] for dim in range(data.dim())])
    order = storage_order(data)
    if order is None:
        data.copy_(sharded_copy(data, tiling))
    elif tiling.is_replicated:
        _lazuli.mark_sharding(data.permute(order), [], [])
    else:
        tiling = tiling.permute(order)
        _lazuli.mark_sharding(data.permute(order), list(tiling.tiles), list(tiling.devices))


def sharded_copy(tensor: torch.Tensor, tiling: Tiling) -> torch.Tensor:
    """A marked copy in a storage of its own, without autograd's history."""
    copy = _plain(tensor).clone()
    mark(copy, tiling)
    return copy


def clear(tensor: torch.Tensor) -> None:
    _check_is_on_device(tensor)
    _lazuli.clear_sharding(tensor)


def is_manual(x: object) -> bool:
    """Whether it stands for one tensor on each device."""
    return getattr(type(x), "sharding_type", None) is ShardingType.MANUAL


def is_marked(tensor: torch.Tensor) -> bool:
    sharding = _sharding_of(tensor)
    return sharding is not None and sharding.is_marked


def tiling_of(tensor: torch.Tensor) -> Tiling | None:
    """The mark, or else what the partitioner chose. None if that is open, or gives no blocks."""
    sharding = _sharding_of(tensor)
    return None if sharding is None else translate(sharding, tensor)


def text_of(tensor: torch.Tensor) -> str:
    """`tiling_of` in XLA's notation, or empty."""
    return "{manual}" if is_manual(tensor) else str(tiling_of(tensor) or "")


def translate(sharding: "_lazuli.Sharding", tensor: torch.Tensor) -> Tiling | None:
    """A storage's sharding in the dimensions of a view of it."""
    if not sharding.tiles:
        return replicated(tensor.dim())
    order = storage_order(tensor)
    if order is None:
        return None
    tiling = Tiling(tuple(sharding.tiles), tuple(sharding.devices))
    in_memory = tiling.reshape(sharding.shape, [tensor.size(dim) for dim in order])
    return in_memory and in_memory.permute(inverse(order))


def replicated(rank: int) -> Tiling:
    return Tiling((1,) * rank, tuple(range(_lazuli.device_count())))


def storage_order(tensor: torch.Tensor) -> list[int] | None:
    """The dimensions from outermost to innermost, if the tensor is exactly its whole storage."""
    if tensor.storage_offset() != 0 or tensor.nbytes != tensor.untyped_storage().nbytes():
        return None
    if tensor.is_contiguous():
        return list(range(tensor.dim()))
    order = sorted(range(tensor.dim()), key=lambda dim: -tensor.stride()[dim])
    return order if _plain(tensor).permute(order).is_contiguous() else None


def inverse(order: list[int]) -> list[int]:
    return [order.index(dim) for dim in range(len(order))]


def _sharding_of(tensor: torch.Tensor) -> "_lazuli.Sharding | None":
    return _lazuli.sharding_of(tensor) if is_on_device(tensor) and not is_manual(tensor) else None


def _plain(tensor: torch.Tensor) -> torch.Tensor:
    """An alias of no subclass, whose writes autograd does not notice."""
    with torch._C.DisableTorchFunctionSubclass():
        return tensor.data


def _check_is_on_device(tensor: torch.Tensor) -> None:
    if not isinstance(tensor, torch.Tensor):
        raise TypeError(f"Only tensors can be sharded, but this is a {type(tensor).__name__}.")
    check_is_not_manual(tensor)
    if not is_on_device(tensor):
        raise RuntimeError(
            f"Only tensors on 'xla' can be sharded, but this one is on '{tensor.device}'. "
            "Move it with .to('xla') first."
        )
