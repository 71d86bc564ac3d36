"""From a sharded tensor to a manual one, and back. Both ways copy, and have gradients."""

from collections.abc import Sequence

import torch

from torch_xla._internal.sharding import marks
from torch_xla._internal.sharding.manual import stacks
from torch_xla._internal.sharding.manual.tensor import ManualTensor, from_stack, to_stack
from torch_xla._internal.sharding.tiling import ShardingError, Tiling


def to_shards(whole: torch.Tensor, tiling: Tiling, order: stacks.Order) -> ManualTensor:
    marks.check_fit(whole, tiling)
    stack = stacks.split(_marked_copy(whole, tiling), tiling)
    return from_stack(stacks.reorder(stack, tiling.devices, order), order)


def to_whole(shards: torch.Tensor, tiling: Tiling, shape: Sequence[int]) -> torch.Tensor:
    marks.check_mode()
    if len(shape) != len(tiling.tiles):
        raise ShardingError(
            f"The full shape {tuple(shape)} needs a partition spec of {len(shape)} entries, but "
            f"this one has {len(tiling.tiles)}."
        )
    if shards.shape != (expected := tiling.shard_shape(shape)):
        raise ShardingError(
            f"The full shape {tuple(shape)}, cut in {tiling.tiles} parts, has shards of shape "
            f"{expected}, but each device holds {tuple(shards.shape)}."
        )
    stack = to_stack(shards, tiling.devices)
    return _marked_copy(stacks.join(stack, tiling, shape), tiling)


def _marked_copy(x: torch.Tensor, tiling: Tiling) -> torch.Tensor:
    copy = x.clone(memory_format=torch.contiguous_format)
    marks.mark(copy, tiling)
    return copy
