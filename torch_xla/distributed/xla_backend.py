"""Importing this gives `torch.distributed` the backend "xla" and the rendezvous "xla://"."""

# PyTorch's stubs describe overloads for callers, which a backend need not offer.
# mypy: disable-error-code="assignment, override"

import functools
import itertools
import os
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import HashStore, PrefixStore, Store
from torch.distributed.rendezvous import register_rendezvous_handler

from torch_xla import _lazuli
from torch_xla._internal import place, spmd_mode
from torch_xla._internal.replicas import job
from torch_xla._internal.replicas.dispatched import as_op
from torch_xla._internal.replicas.group import Group, Pair, describe
from torch_xla._internal.unsupported import refuse
from torch_xla._lazuli import Kind

_Op = dist.ReduceOp
_REDUCTIONS = {
    _Op.SUM: ("sum", Kind.SUM),
    _Op.AVG: ("avg", Kind.SUM),
    _Op.PREMUL_SUM: ("premul_sum", Kind.SUM),
    _Op.PRODUCT: ("mul", Kind.PRODUCT),
    _Op.MIN: ("min", Kind.MIN),
    _Op.MAX: ("max", Kind.MAX),
    _Op.BAND: ("and", Kind.AND),
    _Op.BOR: ("or", Kind.OR),
    _Op.BXOR: ("xor", Kind.XOR),
}


class ProcessGroupXla(dist.ProcessGroup):
    """`torch.distributed`'s collectives, in one order with `xm`'s.

    Their work counts as done at once, since whatever needs a result waits for it.
    """

    def __init__(self, ranks: Sequence[int]) -> None:
        self._group = Group(ranks)
        super().__init__(self._group.index, self._group.size)  # type: ignore[call-arg]
        self._name = self._description = ""

    # The base class keeps these in its backends, and this one has none.
    supports_coalescing = supports_splitting = False
    _device_types = (torch.device("cpu"), torch.device("xla"))

    @functools.cached_property
    def twin_over_gloo(self) -> Any:
        """A group of the same replicas, whose collectives are in an order of their own."""
        is_part = self.size() < dist.get_world_size()
        return dist.new_group(self._group.ranks, backend="gloo", use_local_synchronization=is_part)

    def _get_backend(self, device: torch.device) -> Any:
        return self if device.type in ("xla", "cpu") else super()._get_backend(device)

    def getBackendName(self) -> str:
        return "xla"

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def shutdown(self) -> None:
        _lazuli.wait()

    @as_op("allreduce_", 1)
    def allreduce(self, tensors: Any, opts: Any = _Op.SUM) -> Any:
        tensors = [tensors] if isinstance(tensors, Tensor) else tensors
        self._reduce("all_reduce", opts, tensors, tensors)
        return _done(tensors)

    @as_op("reduce_", 1)
    def reduce(self, tensors: Any, opts: Any) -> Any:
        outputs = tensors if opts.rootRank == self.rank() else list(map(torch.empty_like, tensors))
        self._reduce("reduce", opts, tensors, outputs)
        return _done(tensors)

    @as_op("reduce_scatter_", 2)
    def reduce_scatter(self, outputs: Any, input_lists: Any, opts: Any = _Op.SUM) -> Any:
        for output, inputs in zip(outputs, input_lists, strict=True):
            name, kind, scale = self._reduction("reduce_scatter", opts)
            if len(inputs) == 1:  # The pieces, joined.
                if kind == Kind.SUM and inputs[0].numel() == self.size() * output.numel():
                    joined = inputs[0].detach().reshape(self.size(), *output.shape)
                    self._group.sum_scatter(name, joined, output, scale)
                    continue
                inputs = self._split(inputs[0].flatten())
            if len(inputs) != self.size() or inputs[self.rank()].numel() != output.numel():
                raise ValueError(
                    f"reduce_scatter needs {self.size()} inputs, this replica's as large as the "
                    f"output {describe(output)}, but got {list(map(describe, inputs))}."
                )
            if kind == Kind.SUM and all(x.numel() == output.numel() for x in inputs):
                joined = torch.stack([x.detach().reshape(output.shape) for x in inputs])
                self._group.sum_scatter(name, joined, output, scale)
                continue
            pieces = [
                output if i == self.rank() else x.new_empty(x.shape) for i, x in enumerate(inputs)
            ]
            self._reduce("reduce_scatter", opts, inputs, pieces)
        return _done(outputs)

    def reduce_scatter_single_coalesced(
        self, outputs: Any, inputs: Any, opts: Any = _Op.SUM
    ) -> Any:
        return self.reduce_scatter(outputs, [[joined] for joined in inputs], opts)

    @as_op("_reduce_scatter_base_", 2)
    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any = _Op.SUM) -> Any:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    @as_op("broadcast_", 1)
    def broadcast(self, tensors: Any, opts: Any) -> Any:
        self._group.broadcast("broadcast", tensors, opts.rootRank)
        return _done(tensors)

    @as_op("allgather_", 2)
    def allgather(self, output_lists: Any, inputs: Any, opts: Any = None) -> Any:
        for outputs, input in zip(output_lists, inputs, strict=True):
            if any(output.numel() != input.numel() for output in outputs):
                raise ValueError(f"all_gather needs outputs like its input, {describe(input)}.")
            self._group.gather("all_gather", input, outputs)
        return _done([output for outputs in output_lists for output in outputs])

    def allgather_coalesced(self, output_lists: Any, inputs: Any, opts: Any = None) -> Any:
        return self.allgather(list(zip(*output_lists, strict=True)), inputs)

    def all_gather_single_coalesced(self, outputs: Any, inputs: Any, opts: Any = None) -> Any:
        for output, input in zip(outputs, inputs, strict=True):
            self._group.gather("all_gather", input, [output])
        return _done(outputs)

    @as_op("_allgather_base_", 2)
    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> Any:
        return self.all_gather_single_coalesced([output], [input])

    @as_op("gather_", 2)
    def gather(self, output_lists: Any, inputs: Any, opts: Any) -> Any:
        (own,) = inputs
        sent = self._only(own, opts.rootRank)
        received = output_lists[0] if opts.rootRank == self.rank() else self._only(own, None)
        self._group.all_to_all(f"gather(root={opts.rootRank}) of {describe(own)}", sent, received)
        return _done(received)

    @as_op("scatter_", 2)
    def scatter(self, outputs: Any, input_lists: Any, opts: Any) -> Any:
        (own,) = outputs
        sent = input_lists[0] if opts.rootRank == self.rank() else self._only(own, None)
        received = self._only(own, opts.rootRank)
        self._group.all_to_all(f"scatter(root={opts.rootRank}) of {describe(own)}", sent, received)
        return _done(outputs)

    @as_op("alltoall_", 2)
    def alltoall(self, outputs: Any, inputs: Any, opts: Any = None) -> Any:
        self._group.all_to_all(f"all_to_all of {inputs[0].dtype}", inputs, outputs)
        return _done(outputs)

    @as_op("alltoall_base_", 2)
    def all_to_all_single(
        self, output: Tensor, input: Tensor, output_sizes: Any, input_sizes: Any, opts: Any = None
    ) -> Any:
        self.alltoall(self._split(output, output_sizes), self._split(input, input_sizes))
        return _done([output])

    def barrier(self, opts: Any = None) -> Any:
        self._group.gather(
            "barrier", torch.ones(1, device="cpu"), [torch.ones(self.size(), device="cpu")]
        )
        return _done([])

    def send(self, tensors: list[Tensor], destination: int, tag: int = 0) -> Any:
        pair = Pair(place.current().rank, self._group.ranks[destination])
        for tensor in tensors:
            pair.carry(f"send(tag={tag})", tensor)
        return _done(tensors)

    def recv(self, tensors: list[Tensor], source: int, tag: int = 0) -> Any:
        pair = Pair(self._group.ranks[source], place.current().rank)
        landings = [torch.empty_like(tensor, device="xla") for tensor in tensors]
        for landing in landings:
            pair.carry(f"send(tag={tag})", landing)
        return _Receipt(tensors, landings)

    def recv_anysource(self, tensors: list[Tensor], tag: int = 0) -> Any:
        refuse("recv from any source", "Name the source.")

    # Their names in other releases of PyTorch, or for lists.
    allreduce_coalesced = allreduce
    alltoall_base = all_to_all_single
    _allgather_base = all_gather_single
    _reduce_scatter_base = reduce_scatter_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced

    def _reduce(self, call: str, opts: Any, inputs: list[Tensor], outputs: list[Tensor]) -> None:
        name, kind, scale = self._reduction(call, opts)
        self._group.reduce(name, kind, inputs, outputs, scale)

    def _reduction(self, call: str, opts: Any) -> tuple[str, Kind, float]:
        reduction = getattr(opts, "reduceOp", opts)
        op = getattr(reduction, "op", reduction)
        if op not in _REDUCTIONS:
            refuse(f"The reduction {op}", "Scale the tensor, and use SUM.")
        name, kind = _REDUCTIONS[op]
        if op == _Op.PREMUL_SUM:  # The sum is scaled, so all must give the same factor.
            factor = float(reduction.__getstate__()[1])
            return f"{call}({name}({factor}))", kind, factor
        return f"{call}({name})", kind, 1 / self.size() if op == _Op.AVG else 1.0

    def _split(self, tensor: Tensor, sizes: Sequence[int] = ()) -> list[Tensor]:
        return list(
            tensor.detach().split(list(sizes) or [len(tensor) // self.size()] * self.size())
        )

    def _only(self, tensor: Tensor, member: int | None) -> list[Tensor]:
        """`tensor` for this member, and nothing for the others."""
        return [tensor if i == member else tensor.new_empty(0) for i in range(self.size())]


class _Receipt(dist.Work):
    """Takes delivery only in `wait`. Any sooner, it would hold up the sends that come after it."""

    def __init__(self, tensors: list[Tensor], landings: list[Tensor]) -> None:
        super().__init__()
        self._undelivered = list(zip(tensors, landings, strict=True))

    def wait(self, timeout: Any = None) -> bool:
        while self._undelivered:
            tensor, landing = self._undelivered.pop()
            tensor.detach().copy_(landing)
        return True

    def is_completed(self) -> bool:
        return self.wait()


def _done(tensors: list[Tensor]) -> Any:
    future: torch.futures.Future[list[Tensor]] = torch.futures.Future()
    future.set_result(tensors)
    return torch._C._distributed_c10d._create_work_from_future(future)  # type: ignore[attr-defined]


def _check_mode() -> None:
    if spmd_mode.is_spmd():
        raise AssertionError(  # The type that PyTorch/XLA raises.
            f'The process group "xla" is not supported under SPMD. {spmd_mode.EXCLUDES_REPLICAS} '
            'For tensors on the CPU, use the backend "gloo".'
        )
    if place.of_thread():
        refuse(
            'The process group "xla" among threads',
            "torch.distributed has one rank per process. Use xm's collectives, or xmp.spawn.",
        )


def _create_process_group(options: Any, _: object) -> ProcessGroupXla:
    return ProcessGroupXla(connect_members(options))


def connect_members(options: Any) -> tuple[int, ...]:
    """Connects the replicas of a new process group, and gives their ranks."""
    _check_mode()
    ranks = tuple(options.global_ranks_in_group or range(options.group_size))
    if not options.global_ranks_in_group:
        _join(options.store, options.group_rank, options.group_size)
    if len(ranks) > 1:
        job.current().channel(ranks)
    return ranks


def _join(store: Store, rank: int, size: int) -> None:
    """A process that neither `spawn` nor `torchrun` has started becomes a replica here."""
    here = place.current()
    if here.size > 1 and (here.rank, here.size) != (rank, size):
        raise ValueError(
            f"init_process_group was given rank {rank} of {size}, but this is replica "
            f"{here.rank} of {here.size}."
        )
    if size > 1 and not job.joined() and (here.size == 1 or "MASTER_ADDR" not in os.environ):
        job.join(store, place.of_rank(rank, size))


_rounds = itertools.count()


def _rendezvous(url: str, **_: object) -> Iterator[tuple[Store, int, int]]:
    _check_mode()
    here = place.current()
    store = job.current().store if here.size > 1 else HashStore()
    yield PrefixStore(f"rendezvous {next(_rounds)}", store), here.rank, here.size


dist.Backend.register_backend("xla", _create_process_group, extended_api=True, devices=["xla"])
register_rendezvous_handler("xla", _rendezvous)
