"""What each device holds of a tensor, copied to and from the CPU."""

import dataclasses
from collections.abc import Sequence
from types import EllipsisType

import torch

from torch_xla import _lazuli
from torch_xla._internal import devices
from torch_xla._internal.sharding import marks
from torch_xla._internal.sharding.tiling import Tiling


@dataclasses.dataclass
class XLAShard:
    """A copy on the CPU of what one device holds.

    Attributes:
        data: The block, padded with zeros to the size that all shards have.
        indices: Where the block lies in the whole tensor; `...` if it is all of it.
        shard_device: The device, such as "CPU:2".
        replica_id: Which of the devices that hold this block it is, from 0.
    """

    data: torch.Tensor
    indices: list[slice] | EllipsisType
    shard_device: str
    replica_id: int

    @property
    def unpadded_data(self) -> torch.Tensor:
        """The view of `data` that belongs to the tensor. Assigning to it writes `data`."""
        return self.data if self.indices is ... else _unpadded(self.data, self.indices)

    @unpadded_data.setter
    def unpadded_data(self, values: torch.Tensor) -> None:
        self.unpadded_data.copy_(values)


def local_shards(tensor: torch.Tensor) -> list[XLAShard]:
    """Computes the tensor, and gives its shards in the order of the devices."""
    if tensor.numel() == 0:
        return [
            XLAShard(tensor.detach().cpu(), ..., name, i) for i, name in enumerate(device_names())
        ]
    sharding, blocks = _lazuli.shards_of(tensor)
    tiling = _expect_blocks(marks.translate(sharding, tensor))
    shards = []
    for device, (name, block) in enumerate(zip(device_names(), blocks, strict=True)):
        indices, replica = tiling.place(device, tensor.shape)
        data = _seen_as(tensor, tiling, block)
        shards.append(XLAShard(data, ... if tiling.is_replicated else indices, name, replica))
    return shards


def load(tensor: torch.Tensor, shards: Sequence[XLAShard]) -> None:
    """Overwrites a sharded tensor with one shard for each device, and marks it as it lies."""
    tiling = marks.tiling_of(tensor)
    if tiling is None or tiling.is_replicated:
        raise RuntimeError("Shards can be loaded only into a tensor that is split. Use copy_().")
    given, names = [shard.shard_device for shard in shards], device_names()
    if sorted(given) != sorted(names):
        raise RuntimeError(f"Expected one shard for each of {names}, but got shards for {given}.")
    whole = _assemble([shards[given.index(name)].data for name in names], tiling, tensor.shape)
    if whole.dtype != tensor.dtype:
        raise RuntimeError(f"The shards are {whole.dtype}, but the tensor is {tensor.dtype}.")
    marks.mark(tensor, tiling)
    with torch.no_grad():
        tensor.copy_(whole)


def from_shards(
    blocks: Sequence[torch.Tensor], tiling: Tiling, shape: Sequence[int] | None = None
) -> torch.Tensor:
    """The marked tensor of which device i holds `blocks[i]`. Without `shape`, none is padded."""
    if len(blocks) != len(tiling.devices):
        raise RuntimeError(f"Got {len(blocks)} shards for {len(tiling.devices)} devices.")
    if tiling.is_replicated:
        tiling = tiling.regroup([[]] * blocks[0].dim())
    if shape is None:
        shape = [size * count for size, count in zip(blocks[0].shape, tiling.tiles, strict=False)]
    if len(shape) != len(tiling.tiles):
        raise RuntimeError(f"The shape {tuple(shape)} needs {len(tiling.tiles)} dimensions.")
    tensor = _assemble(blocks, tiling, shape).to("xla")
    marks.mark(tensor, tiling)
    return tensor


def device_names() -> list[str]:
    return [devices.real_name(index) for index in range(devices.real_count())]


def _expect_blocks(tiling: Tiling | None) -> Tiling:
    if tiling is None:
        raise RuntimeError(
            "This tensor is a view that does not follow the cuts of its storage, so it has no "
            "shards of its own. Ask its base, or mark a clone() of it."
        )
    return tiling


def _seen_as(tensor: torch.Tensor, tiling: Tiling, block: torch.Tensor) -> torch.Tensor:
    """A device's part of the storage, read as `tensor` reads the storage."""
    flat = block.flatten().view(tensor.dtype)
    order = marks.storage_order(tensor)
    if order is None:  # The storage is replicated.
        data = flat.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
    else:
        shape = tiling.shard_shape(tensor.shape)
        data = flat.view([shape[dim] for dim in order]).permute(marks.inverse(order))
    if tensor.is_conj():
        data = data.conj_physical()
    return (-data if tensor.is_neg() else data).contiguous()


def _assemble(blocks: Sequence[torch.Tensor], tiling: Tiling, shape: Sequence[int]) -> torch.Tensor:
    whole = torch.empty(tuple(shape), dtype=blocks[0].dtype, device="cpu")
    expected = tiling.shard_shape(shape)
    for first, *others in tiling.holders().values():
        indices, _ = tiling.place(first, shape)
        for device in (first, *others):
            block = blocks[device]
            if (block.shape, block.dtype) != (expected, whole.dtype):
                raise RuntimeError(
                    f"The shard of device {device} should be {whole.dtype} of shape {expected}, "
                    f"padding included, but is {block.dtype} of shape {tuple(block.shape)}."
                )
            values = _unpadded(block.detach().cpu(), indices)
            if device == first:
                whole[tuple(indices)] = values
            elif not torch.allclose(whole[tuple(indices)], values, 0, 0, equal_nan=True):
                raise RuntimeError(
                    f"Devices {first} and {device} hold the same block, but their shards differ."
                )
    return whole


def _unpadded(block: torch.Tensor, indices: list[slice]) -> torch.Tensor:
    return block[tuple(slice(part.stop - part.start) for part in indices)]
