"""Captures on demand. A request is a line of JSON, and so is the answer, which the profile follows.

The server touches no file, and hears only its own host.
"""

import contextlib
import json
import os
import socket
import threading
import time
import weakref
from typing import NamedTuple

from torch_xla._internal.profiling import capture

LONGEST_LINE = 1 << 16
_PATIENCE = 10  # Seconds for which a client may stall.
_servers: "weakref.WeakValueDictionary[int, Server]" = weakref.WeakValueDictionary()


class Request(NamedTuple):
    delay_ms: int
    duration_ms: int
    host_tracer_level: int
    device_tracer_level: int

    def check(self) -> None:
        for name, value in self._asdict().items():
            if not isinstance(value, int) or not 0 <= value < 2**31:
                raise ValueError(f"{name} must be a whole number from 0 up, but is {value!r}.")


class Server:
    """Answers requests one after the other, until nothing refers to it."""

    def __init__(self, port: int) -> None:
        listener = socket.create_server(("127.0.0.1", port))
        self.port: int = listener.getsockname()[1]
        self.close = weakref.finalize(self, _close, listener, os.getpid())
        _servers[self.port] = self
        threading.Thread(target=_serve, args=(listener,), name="profiler", daemon=True).start()


def at(port: int) -> Server:
    """This process's server at that port, which is started if need be."""
    known = _servers.get(port)
    return known if known and known.close.alive else Server(port)


def _serve(listener: socket.socket) -> None:
    while listener.fileno() >= 0:
        try:
            connection, _ = listener.accept()
        except OSError:
            time.sleep(0.1)  # It is being closed, or the process is out of files.
            continue
        with connection, contextlib.suppress(OSError):
            _answer(connection)


def _answer(connection: socket.socket) -> None:
    connection.settimeout(_PATIENCE)
    try:
        with connection.makefile("rb") as stream:
            request = Request(**json.loads(stream.readline(LONGEST_LINE)))
        request.check()
        _wait(connection, request.delay_ms)
        taken = capture.Capture(request.host_tracer_level, request.device_tracer_level)
    except (RuntimeError, TypeError, ValueError) as error:
        connection.sendall(json.dumps({"refusal": str(error)}).encode() + b"\n")
        return
    try:
        _wait(connection, request.duration_ms)
    finally:
        taken.stop()
    space = taken.xspace()
    head = {
        "host_name": capture.host_name(),
        "notes": taken.notes,
        "is_empty": not taken.timeline.spans,
        "size": len(space),
    }
    connection.settimeout(_PATIENCE + len(space) / 1e6)
    connection.sendall(json.dumps(head).encode() + b"\n" + space)


def _wait(connection: socket.socket, milliseconds: int) -> None:
    """Raises if the client hangs up meanwhile."""
    if milliseconds:
        connection.settimeout(milliseconds / 1000)
        with contextlib.suppress(TimeoutError):
            connection.recv(1)
            raise ConnectionAbortedError


def _close(listener: socket.socket, owner: int) -> None:
    if os.getpid() == owner:
        with contextlib.suppress(OSError):
            listener.shutdown(socket.SHUT_RDWR)  # Wakes the thread that accepts.
    listener.close()


def _leave_to_parent() -> None:
    """A loader's worker must not keep the port once its parent has gone."""
    for server in list(_servers.values()):
        server.close()


os.register_at_fork(after_in_child=_leave_to_parent)
