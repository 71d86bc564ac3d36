"""Collectives among the replicas, of which there is one. Arguments that name more are refused.

`pin_layout`, `channel_id` and `use_global_device_ids` tune how XLA exchanges data between replicas,
and so have no bearing on any result.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import torch

from torch_xla._internal import nested
from torch_xla._internal.devices import DeviceLike, resolve
from torch_xla._internal.steps import sync
from torch_xla._internal.unsupported import ONE_REPLICA, refuse

REDUCE_SUM = "sum"
REDUCE_MUL = "mul"
REDUCE_AND = "and"
REDUCE_OR = "or"
REDUCE_MIN = "min"
REDUCE_MAX = "max"
_REDUCTIONS = (REDUCE_SUM, REDUCE_MUL, REDUCE_AND, REDUCE_OR, REDUCE_MIN, REDUCE_MAX)

Groups = Sequence[Sequence[int]] | None
Tensors = TypeVar("Tensors", torch.Tensor, list[torch.Tensor])
R = TypeVar("R")


def set_replication(device: DeviceLike, devices: Sequence[DeviceLike] | None) -> None:
    """Names the devices that hold replicas."""
    resolve(device)
    if devices and len(devices) > 1:
        refuse(f"Replication over {len(devices)} devices", ONE_REPLICA)


def all_reduce(
    reduce_type: str,
    inputs: Tensors,
    scale: float = 1.0,
    groups: Groups = None,
    pin_layout: bool = True,
) -> Tensors:
    """Reduces over the replicas: a tensor into a new one, a list in place.

    As in PyTorch/XLA, a lone replica does not apply `scale`.
    """
    _check_reduction(reduce_type)
    _check_groups(groups)
    return inputs.clone() if isinstance(inputs, torch.Tensor) else inputs


def all_gather(
    value: Tensors,
    dim: int = 0,
    groups: Groups = None,
    output: Tensors | None = None,
    pin_layout: bool = True,
    channel_id: int | None = None,
    use_global_device_ids: bool | None = None,
) -> Tensors:
    """Concatenates the replicas' tensors along `dim`."""
    _check_groups(groups)
    return _map(lambda tensor: torch.cat([tensor], dim), value, output)


def all_to_all(
    value: torch.Tensor,
    split_dimension: int,
    concat_dimension: int,
    split_count: int,
    groups: Groups = None,
    pin_layout: bool = True,
) -> torch.Tensor:
    """Sends each replica one piece of `value`, and concatenates the pieces received."""
    _check_groups(groups)
    _check_piece_count("split_count", split_count)
    return torch.cat(value.chunk(split_count, split_dimension), concat_dimension)


def reduce_scatter(
    reduce_type: str,
    input: Tensors,
    scale: float,
    scatter_dim: int,
    shard_count: int,
    groups: Groups = None,
    output: Tensors | None = None,
    pin_layout: bool = True,
    channel_id: int | None = None,
    use_global_device_ids: bool | None = None,
) -> Tensors:
    """Reduces over the replicas, scales, and keeps this replica's shard along `scatter_dim`."""
    _check_reduction(reduce_type)
    _check_groups(groups)
    _check_piece_count("shard_count", shard_count)

    def own_shard(tensor: torch.Tensor) -> torch.Tensor:
        shard = tensor.chunk(shard_count, scatter_dim)[0]
        return shard.clone() if scale == 1 else (shard * scale).to(shard.dtype)

    return _map(own_shard, input, output)


def collective_broadcast(
    tensors: Iterable[torch.Tensor],
    root_ordinal: int = 0,
    groups: Groups = None,
    pin_layout: bool = True,
) -> None:
    """Overwrites `tensors` with those of the replica `root_ordinal`."""
    _check_groups(groups)
    _check_ordinals([root_ordinal])


def broadcast_master_param(model: torch.nn.Module) -> None:
    """Gives every replica the master's parameters and buffers, and syncs."""
    collective_broadcast([*model.parameters(), *model.buffers()])
    sync()


def reduce_gradients(
    optimizer: torch.optim.Optimizer, groups: Groups = None, pin_layout: bool = True
) -> None:
    """Averages the optimizer's gradients over the replicas, in place."""
    _check_groups(groups)


def rendezvous(tag: str, payload: bytes = b"", replicas: Sequence[int] = ()) -> list[bytes]:
    """Syncs, waits for every replica, and returns their payloads in order."""
    _check_ordinals(replicas)
    sync()
    return [payload]


def mesh_reduce(tag: str, data: Any, reduce_fn: Callable[[list[Any]], R]) -> R:
    """Syncs, and returns `reduce_fn` of the list of every replica's `data`, moved to the CPU."""
    sync()
    return reduce_fn([nested.to_cpu(data)])


def _map(
    function: Callable[[torch.Tensor], torch.Tensor], inputs: Tensors, outputs: Tensors | None
) -> Tensors:
    """Applies `function` to a tensor or to each of a list, into `outputs` if there are any."""
    if isinstance(inputs, torch.Tensor):
        result = function(inputs)
        if outputs is not None and outputs.shape != result.shape:
            raise ValueError(f"The output has shape {outputs.shape}, the result {result.shape}.")
        return result if outputs is None else outputs.copy_(result)
    if outputs is None:
        return [function(tensor) for tensor in inputs]
    return [_map(function, tensor, out) for tensor, out in zip(inputs, outputs, strict=True)]


def _check_reduction(reduce_type: str) -> None:
    if reduce_type not in _REDUCTIONS:
        raise ValueError(f"Unknown reduce_type {reduce_type!r}: use one of {_REDUCTIONS}.")


def _check_groups(groups: Groups) -> None:
    for group in groups or ():
        _check_ordinals(group)


def _check_ordinals(ordinals: Iterable[int]) -> None:
    for ordinal in ordinals:
        if ordinal != 0:
            refuse(f"A collective with replica {ordinal}", ONE_REPLICA)


def _check_piece_count(name: str, count: int) -> None:
    if count != 1:
        refuse(f"{name}={count}", ONE_REPLICA)
