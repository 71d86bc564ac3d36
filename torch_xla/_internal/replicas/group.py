"""The few collectives that all others are made of. Each writes into tensors that it is given."""

import math
import os
from collections.abc import Iterator, Sequence

import torch

from torch_xla import _lazuli
from torch_xla._internal import place
from torch_xla._internal.replicas import job
from torch_xla._lazuli import Kind

Tensors = Sequence[torch.Tensor]
Groups = Sequence[Sequence[int]] | None

_REAL = {torch.float16, torch.bfloat16, torch.float32, torch.float64}
_INTEGRAL = {torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}
_REDUCIBLE = {
    Kind.SUM: _REAL | _INTEGRAL | {torch.complex64, torch.complex128},
    **dict.fromkeys([Kind.PRODUCT, Kind.MIN, Kind.MAX], _REAL | _INTEGRAL),
    **dict.fromkeys([Kind.AND, Kind.OR, Kind.XOR], _INTEGRAL),
}


class Group:
    """Some replicas, this one among them. `name` is a call as errors will show it.

    With tensors on the device, a call returns at once. Its outputs arrive later, and whatever needs
    them waits. An output on the CPU is waited for.
    """

    def __init__(self, ranks: Sequence[int]) -> None:
        self.ranks = tuple(ranks)
        self.size = len(ranks)
        self.index = self.index_of(place.current().rank)

    @classmethod
    def among(cls, groups: Groups = None) -> "Group":
        """The one of `groups` that holds this replica. Without any, all replicas."""
        here = place.current()
        if not groups:
            return cls(range(here.size))
        named = [rank for group in groups for rank in group]
        if len(set(named)) < len(named) or not set(named) <= set(range(here.size)):
            raise ValueError(
                f"The groups {groups} must name replicas from 0 to {here.size - 1}, each once."
            )
        for group in groups:
            if here.rank in group:
                return cls([int(rank) for rank in group])
        raise ValueError(f"Replica {here.rank} is in none of the groups {groups}.")

    def index_of(self, rank: int) -> int:
        if rank not in self.ranks:
            raise ValueError(f"Replica {rank} is not in the group {list(self.ranks)}.")
        return self.ranks.index(rank)

    def reduce(
        self, name: str, kind: Kind, inputs: Tensors, outputs: Tensors, scale: float = 1.0
    ) -> None:
        """Each output gets the reduction of the members' inputs at its position, scaled."""
        for tensor in inputs:
            if tensor.dtype not in _REDUCIBLE[kind]:
                raise TypeError(f"{name} cannot reduce tensors of {tensor.dtype}.")
            if tensor.layout != torch.strided and not (tensor.is_sparse and kind == Kind.SUM):
                raise TypeError(f"{name} takes no sparse tensors, except to sum those of COO.")
        for tensor, output in zip(inputs, outputs, strict=True):
            if tensor.is_sparse:
                self._sum_sparse(name, tensor, output, scale)
        dense = ([x for x in tensors if not x.is_sparse] for tensors in (inputs, outputs))
        self._run(name, kind, list(_buckets(*dense)), scale=scale)
        if self.size > 1:
            _lazuli.note_reduction()

    def sum_scatter(
        self, name: str, pieces: torch.Tensor, output: torch.Tensor, scale: float = 1.0
    ) -> None:
        """`pieces` holds one for each member in turn. `output` gets the scaled sum of its own."""
        if pieces.dtype not in _REDUCIBLE[Kind.SUM]:
            raise TypeError(f"{name} cannot reduce tensors of {pieces.dtype}.")
        self._run(name, Kind.SUM_SCATTER, [([pieces], [output])], scale=scale)
        if self.size > 1:
            _lazuli.note_reduction()

    def broadcast(self, name: str, tensors: Tensors, root: int) -> None:
        """Overwrites `tensors` with those of the member at index `root`."""
        name = f"{name}(root={self.ranks[root]})"
        buckets = [
            (own, [] if root == self.index else own) for own, _ in _buckets(tensors, tensors)
        ]
        self._run(name, Kind.BROADCAST, buckets, root=root)

    def gather(self, name: str, tensor: torch.Tensor, outputs: Tensors) -> None:
        """Fills `outputs`, one after the other, with the members' tensors."""
        if (room := sum(output.numel() for output in outputs)) != self.size * tensor.numel():
            raise ValueError(
                f"{name} gives {self.size} x {tensor.numel()} elements, but its output has {room}."
            )
        self._run(name, Kind.GATHER, [([tensor], outputs)])

    def all_to_all(self, name: str, inputs: Tensors, outputs: Tensors) -> None:
        """Input i goes to member i, and output i comes from it. Any of them may be empty."""
        if not len(inputs) == len(outputs) == self.size:
            raise ValueError(
                f"{name} needs an input and an output for each of {self.size} replicas, "
                f"but got {len(inputs)} and {len(outputs)}."
            )
        self._run(name, Kind.ALL_TO_ALL, [(inputs, outputs)])

    @torch.no_grad()
    def _sum_sparse(
        self, name: str, tensor: torch.Tensor, output: torch.Tensor, scale: float
    ) -> None:
        """The sum has the entries of all members, in their order. It waits to hear how many."""
        name = f"{name} of sparse {describe(tensor)}"
        counts = torch.empty(self.size, dtype=torch.int64, device="cpu")
        self.gather(name, torch.tensor([tensor._nnz()], device="cpu"), [counts])
        lengths = counts.tolist()

        def join(entries: torch.Tensor) -> torch.Tensor:
            padded = entries.new_zeros(max(lengths), *entries.shape[1:])
            padded[: len(entries)] = entries
            everyones = padded.new_empty(self.size, *padded.shape)
            self.gather(name, padded, [everyones])
            return torch.cat([each[:n] for each, n in zip(everyones, lengths, strict=True)])

        indices, values = join(tensor._indices().t()).t(), join(tensor._values())
        values = values if scale == 1 else values * scale
        output.copy_(torch.sparse_coo_tensor(indices, values, tensor.shape, check_invariants=False))

    def _channel(self) -> _lazuli.Channel:
        return job.current().channel(self.ranks)

    def _run(
        self,
        name: str,
        kind: Kind,
        parts: list[tuple[Tensors, Tensors]],
        root: int = 0,
        scale: float = 1.0,
    ) -> None:
        for inputs, outputs in parts:
            if len(dtypes := {tensor.dtype for tensor in (*inputs, *outputs)}) > 1:
                raise TypeError(f"{name} needs tensors of one dtype, but got {dtypes}.")
        if self.size == 1:
            return _run_alone(parts, scale)
        # A tensor that is elsewhere goes by way of the replica's device, and the result comes back.
        device, calls, downloads = torch.device("xla", place.current().device), [], []
        for number, (inputs, outputs) in enumerate(parts, 1):
            label = name if len(parts) == 1 else f"{name}, bucket {number}/{len(parts)},"
            sent = [t if t.device == device else t.detach().to(device) for t in inputs]
            landings = [
                t if t.device == device else torch.empty_like(t, device=device) for t in outputs
            ]
            downloads += [(t, to) for t, to in zip(outputs, landings, strict=True) if t is not to]
            calls.append(_lazuli.CollectiveCall(kind, label, sent, landings, root, scale))
        if calls:
            self._channel().record(calls)
        for output, landing in downloads:
            output.detach().copy_(landing)


class Pair(Group):
    """One replica that sends, and another that receives."""

    def __init__(self, sender: int, receiver: int) -> None:
        if sender == receiver:
            raise ValueError(f"Replica {sender} cannot send to itself.")
        super().__init__([sender, receiver])

    def carry(self, name: str, tensor: torch.Tensor) -> None:
        """Overwrites the receiver's tensor with the sender's."""
        sent, received = [tensor.new_empty(0)] * 2, [tensor.new_empty(0)] * 2
        (sent if self.index == 0 else received)[1 - self.index] = tensor
        self.all_to_all(f"{name} of {describe(tensor)}", sent, received)

    def _channel(self) -> _lazuli.Channel:
        return job.current().one_way_channel(*self.ranks)


def describe(tensor: torch.Tensor) -> str:
    """`float32[2, 3]`, for the name of an all-to-all whose members must agree on a shape."""
    return f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"


@torch.no_grad()
def _run_alone(parts: list[tuple[Tensors, Tensors]], scale: float) -> None:
    for inputs, outputs in parts:
        if not outputs:
            continue
        flat = torch.cat([tensor.reshape(-1) for tensor in inputs])
        pieces = (flat if scale == 1 else flat * scale).split([t.numel() for t in outputs])
        for output, piece in zip(outputs, pieces, strict=True):
            output.copy_(piece.view(output.shape))


def _buckets(inputs: Tensors, outputs: Tensors) -> Iterator[tuple[Tensors, Tensors]]:
    """Runs of one dtype and a few megabytes. The last come first, as gradients do in backward."""
    capacity = _bucket_bytes()
    filling: dict[torch.dtype, tuple[list[torch.Tensor], list[torch.Tensor]]] = {}
    sizes: dict[torch.dtype, int] = {}
    for tensor, output in zip(reversed(inputs), reversed(outputs), strict=True):
        sent, received = filling.setdefault(tensor.dtype, ([], []))
        sent.insert(0, tensor)
        received.insert(0, output)
        sizes[tensor.dtype] = sizes.get(tensor.dtype, 0) + tensor.nbytes
        if sizes[tensor.dtype] >= capacity:
            del sizes[tensor.dtype]
            yield filling.pop(tensor.dtype)
    yield from filling.values()


def _bucket_bytes() -> float:
    text = os.environ.get("ALLREDUCE_GRADIENTS_BUCKET_SIZE_MB") or "4"
    if not text.isdecimal():
        raise ValueError(f"ALLREDUCE_GRADIENTS_BUCKET_SIZE_MB={text} is not a whole number.")
    return int(text) * 2**20 or math.inf
