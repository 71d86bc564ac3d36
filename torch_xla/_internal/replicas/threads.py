"""Runs a replica on each device of this process, each on a thread of its own."""

import contextlib
import ctypes
import threading
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch
from torch._C._distributed_c10d import HashStore, Store

from torch_xla import _lazuli
from torch_xla._internal import closures, devices, place, spmd_mode
from torch_xla._internal.replicas import job
from torch_xla._internal.replicas.watchdog import read_timeout

R = TypeVar("R")

_devices_are_taken = threading.Lock()


def spawn_threads(fn: Callable[..., R], args: Iterable[object] = ()) -> list[R]:
    """Calls `fn(index, *args)` on one thread per device, and returns the results in order.

    The threads are replicas of each other, and thread i has xla:i as its current device. If one
    raises, the others' collectives fail, and its error is raised here once all have ended. With one
    device, `fn` runs on the calling thread.
    """
    spmd_mode.refuse_replicas("spawn_threads")
    arguments, count = tuple(args), devices.device_count()
    if count == 1:
        return [fn(place.current().rank, *arguments)]
    if not _devices_are_taken.acquire(blocking=False):
        raise RuntimeError("spawn_threads is already running, and its threads have all devices.")
    # With no GPU, a CUDA build of torch gives `torch.compile` a device guard that belongs to the
    # first thread to ask, and crashes once that has ended.
    getattr(torch._C, "_ensureCUDADeviceGuardSet", lambda: None)()
    try:
        return _run(lambda index: fn(index, *arguments), count)
    finally:
        job.forget_threads()
        _devices_are_taken.release()


def _run(function: Callable[[int], R], count: int) -> list[R]:
    read_timeout()
    _lazuli.start()
    store = HashStore()
    errors: list[BaseException] = []  # The first is the cause of the others.
    replicas = [
        _Replica(function, store, place.Place(rank, count, rank, count, is_thread=True), errors)
        for rank in range(count)
    ]
    try:
        for replica in replicas:
            replica.start()
        for replica in replicas:
            replica.has_ended.wait()  # Ctrl-C during `join` would mark the thread as ended.
    finally:
        for replica in replicas:
            replica.interrupt()
        for replica in filter(_Replica.is_alive, replicas):
            replica.join()
    if errors:
        raise errors[0]
    return [replica.result for replica in replicas]


class _Replica(threading.Thread):
    def __init__(
        self,
        function: Callable[[int], object],
        store: Store,
        here: place.Place,
        errors: list[BaseException],
    ) -> None:
        super().__init__(name=f"replica-{here.rank}", daemon=True)
        self.result: Any = None
        self.has_ended = threading.Event()
        self._function = function
        self._place = here
        self._errors = errors
        self._job = job.join_as_thread(store, here, self)
        self._is_in_function = False

    def run(self) -> None:
        try:
            place.set_for_thread(self._place)
            devices.device(self._place.device)
            self._job.connect()
            self._call()
            closures.finish(self._place.device)
            _lazuli.launch()
            self._job.leave()
        except BaseException as error:
            self._errors.append(error)
            self._job.leave(error)
            self._clear_device()
        finally:
            self.has_ended.set()

    def interrupt(self) -> None:
        """Passes Ctrl-C on, which Python gives to the main thread alone."""
        if self._is_in_function:
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(self.ident or 0), ctypes.py_object(KeyboardInterrupt)
            )
        self._job.give_up("The replicas were interrupted.")

    def _call(self) -> None:
        try:
            self._is_in_function = True
            self.result = self._function(self._place.rank)
        except SystemExit as stop:
            if stop.code:
                raise
        finally:
            self._is_in_function = False

    def _clear_device(self) -> None:
        """What a failed replica has left behind must not reach the device's next user."""
        closures.drop(self._place.device)
        for finish in (_lazuli.launch, _lazuli.wait):
            with contextlib.suppress(Exception):
                finish()
