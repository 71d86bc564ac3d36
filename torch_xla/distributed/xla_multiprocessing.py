"""Runs a function once per replica, usually imported as `xmp`."""

import contextlib
import copy
import functools
import numbers
import threading
from collections.abc import Callable, Iterable
from typing import TypeVar

import torch
import torch.distributed as dist

from torch_xla import _lazuli
from torch_xla._internal import place, plugin, spmd_mode
from torch_xla._internal.replicas import job, launcher

R = TypeVar("R")


def spawn(
    fn: Callable[..., object],
    args: Iterable[object] = (),
    nprocs: int | None = None,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> None:
    """Calls `fn(ordinal, *args)` in `nprocs` new processes, by default one for each device.

    It returns when all have ended, whatever `join` and `daemon` say. If one fails, it ends the
    others and raises that one's error. A lone replica runs in the calling process, and so does one
    that `torchrun` has started.
    """
    spmd_mode.refuse_replicas("xmp.spawn")
    if nprocs is None and dist.is_torchelastic_launched():
        return _run_in_place(fn, args, place.current().rank)
    count = plugin.default_replica_count() if nprocs is None else nprocs
    if not isinstance(count, numbers.Integral) or count < 1:
        raise ValueError(f"nprocs is {nprocs!r}, but must be a positive integer or None.")
    if count == 1:
        plugin.confine_to_one_device()
        fn(place.current().rank, *args)
    elif job.joined() or (dist.is_torchelastic_launched() and place.current().size > 1):
        raise RuntimeError(
            f"A replica cannot spawn {count} more. Under torchrun, leave out nprocs."
        )
    else:
        launcher.run(
            functools.partial(_call_with_ordinal, fn, tuple(args)), int(count), start_method
        )


def launch(
    fn: Callable[..., object],
    args: Iterable[object] = (),
    start_method: str = "spawn",
    debug_single_process: bool = False,
) -> None:
    """Under `torchrun` calls `fn(local_ordinal, *args)` here, and otherwise `spawn`s."""
    spmd_mode.refuse_replicas("torch_xla.launch")
    if dist.is_torchelastic_launched() or place.current().size > 1:
        _run_in_place(fn, args, place.current().local_rank)
    else:
        spawn(fn, args, nprocs=1 if debug_single_process else None, start_method=start_method)


def _call_with_ordinal(fn: Callable[..., object], args: tuple[object, ...]) -> None:
    fn(place.current().rank, *args)


def _run_in_place(fn: Callable[..., object], args: Iterable[object], index: int) -> None:
    if place.current().size > 1:
        job.current().connect()
    fn(index, *args)


class MpModelWrapper:
    """Holds a model that was built before `spawn`, for each replica to move to its device."""

    def __init__(self, model: torch.nn.Module) -> None:
        self._model = model

    def to(self, device: torch.device | str) -> torch.nn.Module:
        """Moves the model to `device`, and returns it. A thread that is a replica gets a copy."""
        return (copy.deepcopy(self._model) if place.of_thread() else self._model).to(device)


class MpSerialExecutor:
    """Runs functions one at a time among the replicas of a host, as a download needs."""

    _threads = threading.RLock()

    def run(self, fn: Callable[[], R]) -> R:
        """Returns `fn()`, called once no other call is running."""
        if plugin.joins_replicas():  # It waits for the others, which must not wait for the lock.
            _lazuli.start()
        is_alone = place.current().size == 1
        with self._threads, contextlib.nullcontext() if is_alone else job.current().host_lock():
            return fn()
