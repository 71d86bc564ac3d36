"""The `input_sharding` of the loaders and of `xm.send_cpu_data_to_device`."""

import copy
import warnings
from collections.abc import Mapping, MutableMapping
from typing import Any, Protocol, runtime_checkable

import torch

from torch_xla import _lazuli
from torch_xla._internal import nested, plugin
from torch_xla._internal.sharding import marks


@runtime_checkable
class Spec(Protocol):
    """`xs.ShardingSpec`."""

    def can_apply(self, t: torch.Tensor) -> bool: ...
    def apply(self, t: torch.Tensor) -> None: ...


InputSharding = Spec | Mapping[Any, Spec | None] | None


def check(input_sharding: InputSharding) -> None:
    if input_sharding is None:
        return
    specs = input_sharding.values() if isinstance(input_sharding, Mapping) else [input_sharding]
    for spec in specs:
        if not isinstance(spec, Spec | None):
            raise TypeError(
                f"input_sharding must be a ShardingSpec or a dict of them, but has {spec!r}."
            )
    marks.check_mode()


def send(data: Any, device: torch.device, input_sharding: InputSharding) -> Any:
    """`data` with its CPU tensors on the device, and those that a spec fits sharded."""
    if plugin.imagined_hosts() > 1:
        data = _of_all_hosts(data, input_sharding)
    moved = nested.to_device(data, device)
    _shard(moved, input_sharding)
    return moved


def send_batch(batch: Any, device: torch.device, input_sharding: InputSharding) -> Any:
    """Also replicates what SPMD would leave on the host until its first use."""
    moved = send(batch, device, input_sharding)
    if _lazuli.is_spmd():
        for tensor in _tensors(moved):
            if _lazuli.sharding_of(tensor) is None:
                marks.mark(tensor, marks.replicated(tensor.dim()))
    return moved


def _of_all_hosts(batch: Any, input_sharding: InputSharding) -> Any:
    """In a dry run, copies of this host's minibatch stand for those of the others."""
    if isinstance(input_sharding, Mapping) and isinstance(batch, MutableMapping):
        whole = copy.copy(batch)
        for key, value in batch.items():
            whole[key] = _of_all_hosts(value, input_sharding.get(key))
        return whole
    if not isinstance(input_sharding, Spec) or not getattr(input_sharding, "minibatch", False):
        return batch
    return nested.rewrite(
        batch,
        lambda t: isinstance(t, torch.Tensor) and t.dim() > 0 and input_sharding.can_apply(t),
        lambda t: torch.cat([t] * plugin.imagined_hosts()),
    )


def _shard(batch: Any, input_sharding: InputSharding) -> None:
    if isinstance(input_sharding, Mapping):
        if not isinstance(batch, Mapping):
            raise ValueError(
                f"input_sharding is a dict, so the batch must be one, not a {type(batch).__name__}."
            )
        missing = [key for key in batch if key not in input_sharding and _tensors(batch[key])]
        if missing:
            raise KeyError(f"input_sharding has no entry for {missing}. None replicates a tensor.")
        for key, value in batch.items():
            _shard(value, input_sharding.get(key))
    elif input_sharding is not None:
        tensors = _tensors(batch)
        fitting = [tensor for tensor in tensors if input_sharding.can_apply(tensor)]
        if tensors and not fitting:
            ranks = sorted({tensor.dim() for tensor in tensors})
            warnings.warn(
                f"input_sharding shards nothing: the tensors have {ranks} dimensions, and the "
                "partition spec needs one entry for each.",
                stacklevel=2,
            )
        for tensor in fitting:
            input_sharding.apply(tensor)


def _tensors(data: Any) -> list[torch.Tensor]:
    return list(nested.find(data, nested.is_on_device))
