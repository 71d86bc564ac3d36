"""Traces of a run, and named ranges in them. Usually imported as `xp`."""

import copy
import os
import socket
import threading
import time
import warnings
from pathlib import Path

import torch

from torch_xla import _lazuli
from torch_xla._internal import steps, trace_file, unsupported

__getattr__ = unsupported.placeholders(__name__, "trace", "trace_detached")


class Trace(torch.profiler.record_function):
    """Names a block or a function, for `start_trace` and for `torch.profiler`."""

    def __init__(self, name: str, **details: object) -> None:
        super().__init__(name, str(details) if details else None)

    def _recreate_cm(self) -> "Trace":
        return copy.copy(self)  # A decorated function may be running more than once.


class StepTrace(Trace):
    """A `Trace` around one step. Leaving it syncs."""

    def __exit__(self, *exception: object) -> None:
        try:
            steps.sync_ahead_of_loader()
        finally:
            super().__exit__(*exception)


def trace_me(scope: str) -> Trace:
    """A decorator that names every call of a function."""
    return Trace(scope)


_lock = threading.Lock()
_running: list[tuple[Path, _lazuli.Recording]] = []


def start_trace(log_dir: str | os.PathLike[str]) -> None:
    """Starts to trace all threads of this process, for `stop_trace` to write into `log_dir`."""
    with _lock:
        if _running:
            raise RuntimeError("A trace is running already. Only one profile may be run at a time.")
        folder = Path(log_dir).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        _running.append((folder, _lazuli.Recording()))


def stop_trace() -> Path:
    """Finishes all pending work, and writes a new file that Perfetto opens. Gives its path."""
    with _lock:
        if not _running:
            raise RuntimeError("No profile started: call start_trace() first.")
        folder, recording = _running.pop()
    path = folder / f"{socket.gethostname()}.{os.getpid()}.{time.time_ns()}.trace.json"
    try:
        _lazuli.launch()
        _lazuli.wait()
    finally:
        spans = recording.take()
        del recording
        trace_file.write(path, spans)
    if len(spans) >= _lazuli.Recording.MAX_SPANS:
        warnings.warn(f"The trace holds only its first {len(spans):,} events.", stacklevel=2)
    return path


def start_server(port: int, only_on_master: bool = True) -> object:
    """Warns that there is no profiler server. Frameworks call it as they start, so it returns."""
    warnings.warn(
        f"A profiler server is not supported, and nothing listens on port {port}. "
        "Use start_trace() and stop_trace(), or torch.profiler.",
        stacklevel=2,
    )
    return object()
