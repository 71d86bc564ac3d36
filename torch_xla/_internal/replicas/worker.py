"""The life of a replica that the launcher has started."""

import contextlib
import dataclasses
import fcntl
import io
import os
import pickle
import signal
import socket
import sys
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import torch
from torch._C._distributed_c10d import Store, TCPStore

from torch_xla import _lazuli
from torch_xla._internal import closures, devices, nested
from torch_xla._internal.place import Place
from torch_xla._internal.replicas import job, network


@dataclasses.dataclass(frozen=True)
class Setup:
    place: Place
    threads: int
    job_port: int  # Of the launcher's store.
    # For the script's own `init_process_group`, which expects a store at rank 0. That would listen
    # on every interface, unless it finds one there already.
    script_port: int
    script_listener: socket.socket | None


@dataclasses.dataclass(frozen=True)
class Report:
    """A replica's result or, with a traceback, its exception."""

    pickled: bytes
    traceback: str | None = None

    @classmethod
    def of_error(cls, error: BaseException) -> "Report":
        pickled = pickle.dumps(None)
        with contextlib.suppress(Exception):
            pickled = pickle.dumps(error)
        return cls(pickled, "".join(traceback.format_exception(error)))

    def unpack(self) -> Any:
        """None for an exception that does not survive pickling."""
        with contextlib.suppress(Exception) if self.traceback else contextlib.nullcontext():
            return pickle.loads(self.pickled)
        return None


_script_stores: list[Store] = []


def main(
    function: Callable[[], object], setup: Setup, reports: Connection, lifeline: Connection
) -> None:
    _die_with(lifeline)
    try:
        _prepare(setup)
        job.current().connect()
        result = pickle.dumps(nested.to_cpu(_call(function)))
        # A forked process runs no exit handlers.
        closures.finish()
        job.current().leave()
        _lazuli.shut_down()
    except BaseException as error:
        sys.stdout.flush()
        if not isinstance(error, SystemExit):
            reports.send(Report.of_error(error))
        if joined := job.joined():
            joined.leave(error)
        raise error if isinstance(error, SystemExit) else SystemExit(1) from None
    reports.send(Report(result))


def _call(function: Callable[[], object]) -> object:
    try:
        return function()
    except SystemExit as stop:
        if stop.code:
            raise
        return None


def _die_with(lifeline: Connection) -> None:
    """Has the kernel kill this process and its children once the pipe's other end is closed."""
    os.setpgid(0, 0)
    pipe = os.dup(lifeline.fileno())
    fcntl.fcntl(pipe, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(pipe, 10, signal.SIGKILL)  # F_SETSIG, which Python names only from 3.11 on.
    fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)
    if lifeline.poll():
        os.kill(0, signal.SIGKILL)


def _prepare(setup: Setup) -> None:
    os.environ.pop("TORCHELASTIC_USE_AGENT_STORE", None)
    os.environ.update(
        setup.place.variables(),
        MASTER_ADDR=network.LOOPBACK,
        MASTER_PORT=str(setup.script_port),
        GLOO_SOCKET_IFNAME="lo",
        OMP_NUM_THREADS=str(setup.threads),
    )
    devices.device(0)  # A forked process has its parent's.
    torch.set_num_threads(setup.threads)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # It may be killed for another's failure.
    if setup.script_listener:
        _script_stores.append(network.host_store(setup.script_listener))
    job.join(TCPStore(network.LOOPBACK, setup.job_port), setup.place, is_supervised=True)
