"""What `fully_shard` does only for a fixed list of devices, or only for `torch.accelerator`'s."""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from torch_xla._internal.patches import on_import

_PACKAGE = "torch.distributed.fsdp._fully_shard"


def install() -> None:
    on_import.apply(f"{_PACKAGE}._fsdp_state", _move_inputs)
    on_import.apply(f"{_PACKAGE}._fsdp_param_group", _drop_unused_weights)
    on_import.apply(f"{_PACKAGE}._fsdp_collectives", _register_kernels)


def _move_inputs(module: ModuleType) -> None:
    stock = module.FSDPState._root_pre_forward

    def _root_pre_forward(self: Any, *call: Any) -> Any:
        is_root = self._state_ctx.iter_forward_root is None
        args, kwargs = stock(self, *call)
        if is_root and self._device.type == "xla" and (args or kwargs):
            (args,), (kwargs,) = module._to_kwargs(args, kwargs, self._device, False)
        return args, kwargs

    module.FSDPState._root_pre_forward = _root_pre_forward


def _drop_unused_weights(module: ModuleType) -> None:
    stock = module.FSDPParamGroup.finalize_backward

    def finalize_backward(self: Any) -> None:
        """An all-gather that was started in vain needs no waiting for, by any stream."""
        if self.device.type == "xla":
            self._all_gather_result = None
        stock(self)

    module.FSDPParamGroup.finalize_backward = finalize_backward


def _register_kernels(_: ModuleType) -> None:
    """For the ops that fill and empty the collectives' buffers, which would run on the host."""
    torch.library.impl("fsdp::all_gather_copy_in", "XLA", _join_shards)
    torch.library.impl("fsdp::split_with_sizes_copy", "XLA", _split_into)
    torch.library.impl("fsdp::chunk_cat", "XLA", _join_chunks)


def _join_shards(shards: list[Tensor], output: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    """Apart from the output, since the all-gather replaces the whole of that."""
    return torch.cat([shard.to(output.device) for shard in shards]), output


def _split_into(joined: Tensor, sizes: list[int], dim: int = 0, *, out: list[Tensor]) -> None:
    torch._foreach_copy_(out, joined.split(sizes, dim))


def _join_chunks(tensors: list[Tensor], dim: int, count: int, *, out: Tensor) -> None:
    torch._chunk_cat(tensors, dim, count, out=out)
