"""PyTorch/XLA's collectives on tensors. Each launches the step, and returns without waiting.

`groups` divides the replicas into groups that work apart. `pin_layout`, `channel_id`,
`use_global_device_ids` and `bucket_cap_mb` tune how XLA exchanges data, and so have no bearing on
any result. On manually sharded tensors they work among the devices, and launch nothing.
"""

import functools
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import torch

from torch_xla._internal import place
from torch_xla._internal.replicas import functional, job, shares
from torch_xla._internal.replicas.group import Group, Groups, Pair
from torch_xla._internal.sharding.manual import collectives as manual
from torch_xla._internal.sharding.manual.tensor import ManualTensor
from torch_xla._internal.steps import sync
from torch_xla._lazuli import Kind

REDUCE_SUM = "sum"
REDUCE_MUL = "mul"
REDUCE_AND = "and"
REDUCE_OR = "or"
REDUCE_MIN = "min"
REDUCE_MAX = "max"

Tensors = TypeVar("Tensors", torch.Tensor, list[torch.Tensor])


def all_reduce(
    reduce_type: str,
    inputs: Tensors,
    scale: float = 1.0,
    groups: Groups = None,
    pin_layout: bool = True,
) -> Tensors:
    """Reduces over the replicas, and scales: a tensor into a new one, a list in place.

    As in PyTorch/XLA, a lone replica does not apply `scale`.
    """
    if _are_manual(inputs):
        outputs = None if isinstance(inputs, torch.Tensor) else inputs
        return _map(lambda x: manual.all_reduce(reduce_type, x, scale, groups), inputs, outputs)
    if isinstance(inputs, torch.Tensor) and torch.compiler.is_compiling():
        return functional.traced_all_reduce(inputs, reduce_type, scale, groups)
    kind, group = functional.kind_of(reduce_type), Group.among(groups)
    if place.current().size == 1:
        return inputs.clone() if isinstance(inputs, torch.Tensor) else inputs
    if isinstance(inputs, torch.Tensor):
        return functional.all_reduce(group, reduce_type, inputs, scale)
    tensors = _tensors_in(inputs)
    group.reduce(f"all_reduce({reduce_type})", kind, tensors, tensors, scale)
    return inputs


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
    if _are_manual(value):
        return _map(lambda x: manual.all_gather(x, dim, groups), value, output)
    return _map(lambda x: functional.all_gather(Group.among(groups), x, dim), value, output)


def all_to_all(
    value: torch.Tensor,
    split_dimension: int,
    concat_dimension: int,
    split_count: int,
    groups: Groups = None,
    pin_layout: bool = True,
) -> torch.Tensor:
    """Sends each replica one piece of `value`, and concatenates the pieces received."""
    if isinstance(value, ManualTensor):
        return manual.all_to_all(value, split_dimension, concat_dimension, split_count, groups)
    group = Group.among(groups)
    _check_piece_count("split_count", split_count, group)
    return functional.all_to_all(group, value, split_dimension, concat_dimension)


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
    if _are_manual(input):
        return _map(
            lambda x: manual.reduce_scatter(
                reduce_type, x, scale, scatter_dim, shard_count, groups
            ),
            input,
            output,
        )
    group = Group.among(groups)
    _check_piece_count("shard_count", shard_count, group)
    return _map(
        lambda x: functional.reduce_scatter(group, reduce_type, x, scale, scatter_dim),
        input,
        output,
    )


def collective_permute(value: torch.Tensor, pairs: Sequence[Sequence[int]]) -> torch.Tensor:
    """Sends `value` along each pair `[source, target]`. A replica that is no target gets zeros."""
    if isinstance(value, ManualTensor):
        return manual.permute(value, pairs)
    return functional.permute(Group.among(), value, [(source, target) for source, target in pairs])


def send(value: torch.Tensor, channel_id: int) -> torch.Tensor:
    """Sends `value` to the replica that calls `recv` on this channel, and returns it.

    A channel has one sender and one receiver. Its first use waits until both are known.
    """
    pair = Pair(place.current().rank, _partner_on(channel_id, "send", "recv"))
    pair.carry(f"send(channel={channel_id})", value)
    return value


def recv(output: torch.Tensor, channel_id: int) -> torch.Tensor:
    """Overwrites `output` with what `send` was given on this channel, and returns it."""
    pair = Pair(_partner_on(channel_id, "recv", "send"), place.current().rank)
    pair.carry(f"send(channel={channel_id})", output)
    return output


def collective_broadcast(
    tensors: Iterable[torch.Tensor],
    root_ordinal: int = 0,
    groups: Groups = None,
    pin_layout: bool = True,
) -> None:
    """Overwrites `tensors` with those of the replica `root_ordinal`, within its group."""
    tensors = _tensors_in(tensors)
    if _are_manual(tensors):
        with torch.no_grad():
            _map(lambda x: manual.broadcast(x, root_ordinal, groups), tensors, tensors)
        return
    group = Group.among(groups)
    if root_ordinal not in group.ranks and any(root_ordinal in other for other in groups or ()):
        warnings.warn(f"Replica {root_ordinal} broadcasts to another group only.", stacklevel=2)
        return
    group.broadcast("collective_broadcast", tensors, group.index_of(root_ordinal))


def broadcast_master_param(model: torch.nn.Module) -> None:
    """Gives every replica the master's parameters and buffers, and syncs."""
    collective_broadcast([*model.parameters(), *model.buffers()])
    sync()


def reduce_gradients(
    optimizer: torch.optim.Optimizer, groups: Groups = None, pin_layout: bool = True
) -> None:
    """Sums the optimizer's gradients in place, and divides them by the number of all replicas.

    Without `groups` it leaves out FSDP's shares, whose gradients are averaged already.
    """
    group, count = Group.among(groups), place.current().size
    if count == 1:
        return
    parameters = (p for each in optimizer.param_groups for p in each["params"])
    gradients = [p.grad for p in parameters if groups or not shares.is_share(p)]
    present = [gradient for gradient in gradients if gradient is not None]
    # Shapes alone would let replicas add up the gradients of different parameters.
    absent = [index for index, gradient in enumerate(gradients) if gradient is None]
    name = f"reduce_gradients(none for parameters {absent})" if absent else "reduce_gradients"
    group.reduce(name, Kind.SUM, present, present, scale=1 / count)


def _bucketized(collective: Callable[..., Any], list_name: str) -> Callable[..., Any]:
    def call(*args: Any, bucket_cap_mb: int = 160, **kwargs: Any) -> Any:
        if "input_list" in kwargs:
            kwargs[list_name] = kwargs.pop("input_list")
        return collective(*args, **kwargs)

    return functools.update_wrapper(call, collective, assigned=["__doc__"])


all_gather_bucketized = _bucketized(all_gather, "value")
all_reduce_bucketized = _bucketized(all_reduce, "inputs")
reduce_scatter_bucketized = _bucketized(reduce_scatter, "input")


def _partner_on(channel_id: int, role: str, other_role: str) -> int:
    if place.current().size == 1:
        raise RuntimeError(f"A lone replica has no other to call {other_role}.")
    return job.current().partner_on(channel_id, role, other_role)


def _are_manual(inputs: object) -> bool:
    tensors = inputs if isinstance(inputs, (list, tuple)) else [inputs]
    kinds = {isinstance(tensor, ManualTensor) for tensor in tensors}
    if len(kinds) > 1:
        raise ValueError("A collective's tensors must all be manually sharded, or none of them.")
    return True in kinds


def _tensors_in(items: Iterable[torch.Tensor]) -> list[torch.Tensor]:
    tensors = list(items) if isinstance(items, Iterable) else [items]
    for tensor in tensors:
        if not isinstance(tensor, torch.Tensor):
            raise TypeError(
                f"This collective takes tensors, but got {type(tensor).__name__}. "
                "Use xm.mesh_reduce for other data."
            )
    return tensors


def _map(
    function: Callable[[Any], torch.Tensor], inputs: Tensors, outputs: Tensors | None
) -> Tensors:
    """Applies `function` to a tensor or to each of a list, into `outputs` if there are any."""
    if isinstance(inputs, torch.Tensor):
        result = function(inputs)
        if outputs is not None and outputs.shape != result.shape:
            outputs.data = outputs.new_empty(result.shape)  # As `out=` does, and PyTorch/XLA.
        return result if outputs is None else outputs.copy_(result)
    tensors = _tensors_in(inputs)
    if outputs is None:
        return [function(tensor) for tensor in tensors]
    if len(outputs) != len(tensors):
        raise ValueError(f"There are {len(outputs)} outputs for {len(tensors)} inputs.")
    return [_map(function, tensor, out) for tensor, out in zip(tensors, outputs, strict=True)]


def _check_piece_count(name: str, count: int, group: Group) -> None:
    if count != group.size:
        raise ValueError(f"{name} is {count}, but must be the group's size, {group.size}.")
