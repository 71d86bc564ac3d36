"""Starts replicas on this host, and sees to it that they end together."""

import contextlib
import multiprocessing
import multiprocessing.connection
import os
import signal
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, TypeVar

import torch
from torch.multiprocessing.spawn import ProcessExitedException, ProcessRaisedException

from torch_xla import _lazuli
from torch_xla._internal.place import Place
from torch_xla._internal.replicas import network, worker
from torch_xla._internal.replicas.watchdog import read_timeout

R = TypeVar("R")

_GRACE = 2.0  # Seconds between SIGTERM and SIGKILL.


def run(function: Callable[[], R], count: int, start_method: str) -> list[R]:
    """Calls `function` in each of `count` new processes, and gives the results by ordinal.

    The first replica that fails ends the others, and its error is raised here.
    """
    context = multiprocessing.get_context(start_method)
    if start_method == "fork" and _lazuli.is_started():
        raise RuntimeError(
            'Replicas cannot be forked from a process that has used device "xla". Call spawn '
            'before the first use of the device, or pass start_method="spawn".'
        )
    read_timeout()
    _lazuli.dismiss_kernel_threads()
    replicas: list[_Replica] = []
    stores = []
    with network.local_listener() as for_job, network.local_listener() as for_script:
        try:
            for rank in range(count):
                setup = worker.Setup(
                    Place(rank, count, rank, count),
                    threads=_threads_each(count),
                    job_port=for_job.getsockname()[1],
                    script_port=for_script.getsockname()[1],
                    script_listener=for_script if rank == 0 else None,
                )
                replicas.append(_Replica(context, function, setup))
            # The store has a thread, so it starts after the forks. Early callers queue meanwhile.
            stores.append(network.host_store(for_job))
            _supervise(replicas)
        finally:
            _end(replicas)
            stores.clear()  # A traceback would keep it alive, and into the next fork.
    return [replica.result for replica in replicas]


class _Replica:
    def __init__(self, context: Any, function: Callable[[], object], setup: worker.Setup) -> None:
        self.rank = setup.place.rank
        self.reports, report = multiprocessing.Pipe(duplex=False)
        lifeline, self._lifeline = multiprocessing.Pipe(duplex=False)
        _launchers_ends.add(self._lifeline)
        self.process = context.Process(
            target=worker.main,
            args=(function, setup, report, lifeline),
            name=f"replica-{self.rank}",
        )
        self.result: Any = None
        with report, lifeline:
            self.process.start()

    def is_done(self) -> bool:
        """Raises if it has failed."""
        code = self.process.exitcode
        if report := self._receive():
            self._accept(report)
        if code:
            raise self._exit_error(code)
        return code is not None

    def kill(self) -> None:
        """Kills it, and the processes that it has started."""
        self.process.kill()
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        _launchers_ends.discard(self._lifeline)
        self._lifeline.close()
        self.reports.close()

    def _receive(self) -> worker.Report | None:
        """Its one report, if that has come. It may die without making one."""
        report = None
        if not self.reports.closed and self.reports.poll():
            with self.reports, contextlib.suppress(EOFError, OSError):
                report = self.reports.recv()
        return report

    def _accept(self, report: worker.Report) -> None:
        if report.traceback is None:
            self.result = report.unpack()
            return
        message = f"\n\nThe replica of rank {self.rank} raised:\n{report.traceback}"
        failure = ProcessRaisedException(message, self.rank, self.process.pid)
        if isinstance(original := report.unpack(), Exception):
            raise original from failure
        raise failure

    def _exit_error(self, code: int) -> Exception:
        name = signal.Signals(-code).name if -code in set(signal.Signals) else None
        how = f"was killed by signal {name or -code}" if code < 0 else f"exited with code {code}"
        message = f"The replica of rank {self.rank} {how}."
        return ProcessExitedException(message, self.rank, self.process.pid, code, name)


# A forked child must not keep these open, or replicas would not notice the launcher's death.
_launchers_ends: set[Connection] = set()


def _close_launchers_ends() -> None:
    while _launchers_ends:
        _launchers_ends.pop().close()


os.register_at_fork(after_in_child=_close_launchers_ends)


def _threads_each(count: int) -> int:
    """A share of the cores, unless the user has set the number."""
    threads = torch.get_num_threads()
    return threads if os.environ.get("OMP_NUM_THREADS") else max(threads // count, 1)


def _supervise(replicas: list[_Replica]) -> None:
    while running := [replica for replica in replicas if not replica.is_done()]:
        events = [replica.process.sentinel for replica in running]
        events += [replica.reports for replica in running if not replica.reports.closed]
        # A replica's children inherit its pipes, and can keep its death from showing there.
        multiprocessing.connection.wait(events, timeout=0.1)


def _end(replicas: list[_Replica]) -> None:
    try:
        for replica in replicas:
            replica.process.terminate()
        deadline = time.monotonic() + _GRACE
        while time.monotonic() < deadline and any(r.process.is_alive() for r in replicas):
            time.sleep(0.01)
    finally:
        for replica in replicas:
            replica.kill()
        for replica in replicas:
            replica.process.join()
