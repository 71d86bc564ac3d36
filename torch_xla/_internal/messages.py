"""Collectives on the host's data. Each syncs, and waits for the other replicas."""

import pickle
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

import torch

from torch_xla._internal import nested, place
from torch_xla._internal.replicas.group import Group
from torch_xla._internal.steps import sync

R = TypeVar("R")


def rendezvous(tag: str, payload: bytes = b"", replicas: Sequence[int] = ()) -> list[bytes]:
    """Waits for all replicas, or for `replicas`, and returns their payloads in order.

    As in PyTorch/XLA, tags are not compared.
    """
    if not isinstance(payload, bytes):
        raise TypeError(f"The payload must be bytes, not {type(payload).__name__}.")
    return _gather("rendezvous", Group.among([replicas] if replicas else None), payload)


def xla_rendezvous(
    payload: bytes = b"", ordinals: Sequence[int] | None = None, tag: str | None = None
) -> list[bytes]:
    """`rendezvous`, with its arguments in another order."""
    return rendezvous(tag or "", payload, ordinals or ())


def mesh_reduce(tag: str, data: Any, reduce_fn: Callable[[list[Any]], R]) -> R:
    """Returns `reduce_fn` of the list of every replica's `data`, moved to the CPU and pickled."""
    group = Group.among()
    if group.size == 1:
        sync()
        return reduce_fn([nested.to_cpu(data)])
    payloads = _gather("mesh_reduce", group, pickle.dumps(nested.to_cpu(data)))
    return reduce_fn([pickle.loads(payload) for payload in payloads])


def do_on_ordinals(
    target: Callable[..., R], data: Sequence[Any] = (), ordinals: Collection[int] | int = (0,)
) -> R | None:
    """Calls `target(*data)`, with CPU copies, on these replicas, while the others wait."""
    is_chosen = place.current().rank in ([ordinals] if isinstance(ordinals, int) else ordinals)
    result = target(*nested.to_cpu(data)) if is_chosen else None
    _gather("do_on_ordinals", Group.among(), b"")
    return result


def _gather(name: str, group: Group, payload: bytes) -> list[bytes]:
    sync()
    if group.size == 1:
        return [payload]
    lengths = torch.empty(group.size, dtype=torch.int64, device="cpu")
    group.gather(name, torch.tensor(len(payload), device="cpu"), [lengths])
    if (longest := int(lengths.max())) == 0:
        return [b""] * group.size
    rows = bytearray(group.size * longest)
    own = torch.frombuffer(bytearray(payload.ljust(longest)), dtype=torch.uint8)
    group.gather(name, own, [torch.frombuffer(rows, dtype=torch.uint8)])
    return [bytes(rows[i * longest : i * longest + n]) for i, n in enumerate(lengths.tolist())]
