"""This replica's membership of a job: the store that all share, and its channels to the others."""

import atexit
import contextlib
import functools
import math
import os
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from multiprocessing.util import Finalize
from typing import Any

import torch
from torch._C._distributed_c10d import PrefixStore, Store
from torch.optim import optimizer

from torch_xla import _lazuli
from torch_xla._internal import devices, place, plugin
from torch_xla._internal.replicas import network
from torch_xla._internal.replicas.status import user_line
from torch_xla._internal.replicas.watchdog import Progress, Watchdog, read_timeout

Ranks = tuple[int, ...]


class Job:
    """`is_supervised` says that a launcher hosts the store, and watches the replicas start.

    `owner` is the thread that runs the replica's script.
    """

    def __init__(
        self, store: Store, where: place.Place, owner: threading.Thread, is_supervised: bool
    ) -> None:
        self.store = store
        self._place = where
        self._is_supervised = is_supervised
        self._pid = os.getpid()
        self._backends: dict[Ranks, Any] = {}
        self._channels: dict[str, tuple[Ranks, _lazuli.Channel]] = {}
        self._roll_calls: dict[str, tuple[Ranks, str, float | None]] = {}
        self._partners: dict[str, int] = {}
        self._verdict: str | None = None
        self._has_left = False
        own_connection = store.clone()  # type: ignore[attr-defined]
        self._watchdog = Watchdog(own_connection, where.rank, owner, self._progress, self.give_up)
        _watch_optimizers()

    def channel(self, ranks: Ranks) -> _lazuli.Channel:
        """The channel among these replicas. Its first use waits for all of them."""
        self._watchdog.timeout = read_timeout()
        if (name := str(ranks)) not in self._channels:
            self._open(name, ranks, self._backend(ranks), list(range(len(ranks))), tag=0)
        return self._channels[name][1]

    def one_way_channel(self, sender: int, receiver: int) -> _lazuli.Channel:
        """The channel for one replica's messages to another, which hold up nothing else."""
        if (name := f"{sender} to {receiver}") not in self._channels:
            everyone = self._backend(tuple(range(self._place.size)))
            ranks = sender, receiver
            self._open(name, ranks, everyone, list(ranks), tag=1 if sender < receiver else 2)
        return self._channels[name][1]

    def partner_on(self, channel_id: int, role: str, other_role: str) -> int:
        """Takes a role on a numbered channel for good, and waits for the other to be taken."""
        own_key, other_key = (f"channel {channel_id}/{each}" for each in (role, other_role))
        if other_key in self._partners:
            return self._partners[other_key]
        holder = int(self.store.compare_set(own_key, "", str(self._place.rank)))
        if holder != self._place.rank:
            raise ValueError(f"Rank {holder} is the one to {role} on channel {channel_id}.")
        deadline = time.monotonic() + read_timeout()
        while not self.store.check([other_key]):
            if self._verdict:
                raise RuntimeError(self._verdict)
            if time.monotonic() > deadline:
                raise RuntimeError(
                    f"No replica called {other_role} on channel {channel_id} within "
                    "LAZULI_COLLECTIVE_TIMEOUT."
                )
            time.sleep(0.005)
        return self._partners.setdefault(other_key, int(self.store.get(other_key)))

    def connect(self) -> None:
        """Connects all replicas. Supervised ones may take their time to start."""
        if self._is_supervised:
            self._watchdog.timeout = math.inf
        self._backend(tuple(range(self._place.size)))
        self._watchdog.timeout = read_timeout()

    @contextlib.contextmanager
    def host_lock(self) -> Iterator[None]:
        """Excludes the other replicas of this host."""
        key, holder = f"lock/{self._place.host}", str(self._place.rank)
        while self.store.compare_set(key, "", holder).decode() != holder:
            time.sleep(0.01)
        try:
            yield
        finally:
            self.store.delete_key(key)

    def leave(self, error: BaseException | None = None) -> None:
        """Finishes the pending collectives, or drops them after an error, and tells the others."""
        if self._has_left or os.getpid() != self._pid:
            return
        self._has_left = True
        try:
            if error is None:
                _lazuli.wait()
        except BaseException as late_error:
            error = late_error
            raise
        finally:
            self._resign("".join(traceback.format_exception_only(error)).strip() if error else None)

    def give_up(self, reason: str) -> None:
        """Fails this replica's collectives, pending and future. Any thread may call it."""
        self._verdict = self._verdict or reason
        for _, channel in self._channels.copy().values():
            channel.abandon(self._verdict)

    def disconnect(self) -> None:
        """Closes the connections, which have to last until all replicas have left."""
        for _, channel in self._channels.values():
            channel.disconnect()
        self._backends.clear()

    def _resign(self, error: str | None) -> None:
        # If the store ends with this process, the others get a moment to read it and to finish.
        is_host = not self._is_supervised and network.hosts_store(self._place)
        self._watchdog.leave(error, see_out=range(1, self._place.size) if is_host else ())
        self.give_up(error or "This replica has left its job.")
        with contextlib.suppress(Exception):  # What was dropped would raise again at exit.
            _lazuli.wait()

    def _open(self, name: str, ranks: Ranks, backend: Any, addresses: list[int], tag: int) -> None:
        index = ranks.index(self._place.rank)
        is_joined = plugin.joins_replicas() and _lazuli.has_remote_devices()
        on_devices = self._place.is_thread or is_joined
        channel = _lazuli.Channel(backend, list(ranks), addresses, index, tag, on_devices)
        self._channels[name] = ranks, channel
        if self._verdict:
            channel.abandon(self._verdict)

    def _backend(self, ranks: Ranks) -> Any:
        if ranks not in self._backends:
            store = PrefixStore(str(ranks), self.store)
            self._await_members(store, ranks)
            index = ranks.index(self._place.rank)
            self._backends[ranks] = network.connect(store, index, len(ranks), self._place)
        return self._backends[ranks]

    def _await_members(self, store: Store, ranks: Ranks) -> None:
        """Gloo would wait too, but deaf to Ctrl-C and unable to say for whom."""
        what = f"connecting the group {list(ranks)}, at {user_line(sys._getframe())}"
        self._roll_calls[name := f"connecting {ranks}"] = ranks, what, time.monotonic()
        store.set(key := f"present/{self._place.rank}", "")
        keys = [f"present/{rank}" for rank in ranks]
        while not store.check(keys):
            if self._verdict:
                store.delete_key(key)
                raise RuntimeError(self._verdict)
            time.sleep(0.005)
        self._roll_calls[name] = ranks, what, None

    def _progress(self) -> list[Progress]:
        def others(ranks: Ranks) -> Ranks:
            return tuple(rank for rank in ranks if rank != self._place.rank)

        progress = [
            Progress(name, others(ranks), *channel.progress())
            for name, (ranks, channel) in self._channels.copy().items()
        ]
        for name, (ranks, what, start) in self._roll_calls.copy().items():
            seconds = None if start is None else time.monotonic() - start
            progress.append(Progress(name, others(ranks), 0, what, seconds, ""))
        return progress


_job: Job | None = None
_jobs_of_threads: dict[place.Place, Job] = {}


def current() -> Job:
    """The job that this replica has joined, or else the one that the environment names."""
    return joined() or join(network.store_from_environment(place.current()), place.current())


def joined() -> Job | None:
    if not (here := place.of_thread()):
        return _job
    if here not in _jobs_of_threads:
        raise RuntimeError(f"Replica {here.rank} of spawn_threads has ended.")
    return _jobs_of_threads[here]


def join(store: Store, where: place.Place, is_supervised: bool = False) -> Job:
    """Makes this process a replica for the rest of its life."""
    global _job
    place.fix(where)
    devices.name_by_local_rank()
    os.environ.setdefault("PJRT_NPROC", str(torch.get_num_threads()))  # The size of XLA's pool.
    _job = Job(PrefixStore("lazuli", store), where, threading.main_thread(), is_supervised)
    atexit.register(_leave_at_exit, _job)
    Finalize(None, _leave_at_exit, (_job,), exitpriority=0)  # A forked process runs only these.
    return _job


def join_as_thread(store: Store, where: place.Place, owner: threading.Thread) -> Job:
    """Makes the job of the threads that have this place, until `forget_threads`."""
    _jobs_of_threads[where] = Job(store, where, owner, is_supervised=True)
    return _jobs_of_threads[where]


def forget_threads() -> None:
    while _jobs_of_threads:
        _jobs_of_threads.popitem()[1].disconnect()


@functools.cache
def _watch_optimizers() -> None:
    optimizer.register_optimizer_step_pre_hook(lambda *_: _lazuli.enter_optimizer())
    optimizer.register_optimizer_step_post_hook(lambda *_: _lazuli.leave_optimizer())


def _leave_at_exit(job: Job) -> None:
    try:
        job.leave(sys.exc_info()[1] or getattr(sys, "last_value", None))  # What nothing caught.
    except Exception:
        # An exit handler has no other way to fail the process.
        traceback.print_exc()
        sys.stdout.flush()
        os._exit(1)
