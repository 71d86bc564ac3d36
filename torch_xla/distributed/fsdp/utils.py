"""Changes to a module's `forward` that go with sharding, and parts for wrappers of your own."""

import functools
from collections.abc import Callable
from types import MethodType
from typing import Any, TypeVar

import torch
from torch import nn

from torch_xla import runtime
from torch_xla._internal import collectives
from torch_xla._internal.replicas.group import Groups
from torch_xla.utils.checkpoint import checkpoint

Module = TypeVar("Module", bound=nn.Module)


def checkpoint_module(module: Module) -> Module:
    """Has `module` compute its activations again in the backward pass, rather than keep them."""
    if not isinstance(module, nn.Module):
        raise TypeError(f"checkpoint_module takes a module, but got {type(module).__name__}.")
    forward = module.forward
    module.forward = functools.update_wrapper(functools.partial(_checkpointed, forward), forward)
    return module


def _checkpointed(forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if not torch.is_grad_enabled():
        return forward(*args, **kwargs)
    # Packed, so that no keyword of `forward` is taken for an option of `checkpoint`.
    return checkpoint(lambda a, k: forward(*a, **k), args, kwargs, use_reentrant=False)


def apply_xla_patch_to_nn_linear(
    module: Module, patched_function: Callable[..., torch.Tensor] | None = None
) -> Module:
    """Has each plain `nn.Linear` in `module` compute `patched_function(layer, input)`.

    Without one nothing changes: the stock layer holds no copy of its weight here.
    """
    for layer in module.modules():
        if patched_function and getattr(layer.forward, "__func__", None) is nn.Linear.forward:
            layer.forward = MethodType(patched_function, layer)
    return module


class XLAPatchedLinear:
    """`XLAPatchedLinear.apply` is the stock `linear`, which holds no copy of its weight here."""

    apply = staticmethod(nn.functional.linear)


class BucketizedReduceScatter:
    """Gathers tensors up to a size, then sums them over the replicas and hands out the shards."""

    def __init__(
        self, bucket_size_mb: float, shard_count: int, groups: Groups, pin_layout: bool
    ) -> None:
        self.scale = 1.0
        self._limit, self._shard_count, self._groups = bucket_size_mb * 2**20, shard_count, groups
        self._waiting: list[tuple[torch.Tensor, Callable[[torch.Tensor], object]]] = []

    def __call__(self, input: torch.Tensor, callback: Callable[[torch.Tensor], object]) -> None:
        self._waiting.append((input, callback))
        if sum(tensor.nbytes for tensor, _ in self._waiting) > self._limit:
            self.flush()

    def flush(self) -> None:
        waiting, self._waiting = self._waiting, []
        tensors = [tensor for tensor, _ in waiting]
        shards = collectives.reduce_scatter(
            collectives.REDUCE_SUM, tensors, self.scale, 0, self._shard_count, self._groups
        )
        for (_, callback), shard in zip(waiting, shards, strict=True):
            callback(shard)


class DummyReduceScatter:
    """Gives results of the shapes that `BucketizedReduceScatter` would, and exchanges nothing."""

    def __init__(self, shard_count: int) -> None:
        self.scale, self._shard_count = 1.0, shard_count

    def __call__(self, input: torch.Tensor, callback: Callable[[torch.Tensor], object]) -> None:
        callback(input.tensor_split(self._shard_count)[runtime.global_ordinal()])

    def flush(self) -> None:
        """Nothing ever waits."""


def dummy_all_gather(value: torch.Tensor, dim: int = 0, groups: Groups = None) -> torch.Tensor:
    """As if all replicas had this one's value."""
    return torch.cat([value] * runtime.world_size(), dim)


def dummy_all_reduce(reduce_type: str, inputs: Any, scale: float = 1, groups: Groups = None) -> Any:
    """As if this replica were alone."""
    return inputs * scale if isinstance(inputs, torch.Tensor) else [x.mul_(scale) for x in inputs]
