"""Traces of a run, and named ranges in them. Usually imported as `xp`."""

import copy
import math
import numbers
import os
import socket
import threading
import time
import warnings
from pathlib import Path
from typing import Any

import torch

from torch_xla import _lazuli
from torch_xla._internal import environment, place, steps
from torch_xla._internal.profiling import capture, client, runs, server, spans, trace_file


class Trace(torch.profiler.record_function):
    """Names a block or a function, for `start_trace` and for `torch.profiler`."""

    def __init__(self, name: str, **details: object) -> None:
        literals = {key: _as_literal(value) for key, value in details.items()}
        if isinstance(name, str):  # PyTorch refuses a lone surrogate, as a file's name may have.
            name = name.encode(errors="backslashreplace").decode()
        super().__init__(name, str(literals) if literals else None)

    def _recreate_cm(self) -> "Trace":
        return copy.copy(self)  # A decorated function may be running more than once.


class StepTrace(Trace):
    """A `Trace` around one step, which XProf numbers by `step_num`. Leaving it syncs."""

    def __init__(self, name: str, **details: object) -> None:
        if isinstance(number := details.get("step_num"), torch.Tensor):
            details["step_num"] = int(number)
        super().__init__(name, **details)
        self.args: str | None = spans.STEP_PREFIX + (self.args or "")

    def __exit__(self, *exception: object) -> None:
        try:
            steps.sync_ahead_of_loader()
        finally:
            super().__exit__(*exception)


def _as_literal(value: object) -> int | float | str:
    """The details travel as text, and one that cannot be read back would spoil the others."""
    if isinstance(value, numbers.Integral):
        return value if isinstance(value, bool) else int(value)
    return float(value) if isinstance(value, numbers.Real) and math.isfinite(value) else str(value)


def trace_me(scope: str) -> Trace:
    """A decorator that names every call of a function."""
    return Trace(scope)


_lock = threading.Lock()
_running: list[tuple[Path, float, capture.Capture]] = []


def start_trace(log_dir: str | os.PathLike[str]) -> None:
    """Starts to trace all threads of this process, for `stop_trace` to write into `log_dir`."""
    folder = Path(log_dir).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    with _lock:
        _running.append((folder, time.time(), capture.Capture()))


def stop_trace() -> Path:
    """Finishes all pending work, and writes a profile for XProf and a trace for Perfetto.

    Gives the path of the trace.
    """
    with _lock:
        if not _running:
            raise RuntimeError("No profile started: call start_trace() first.")
        folder, start, taken = _running.pop()
    path = folder / f"{socket.gethostname()}.{os.getpid()}.{time.time_ns()}.trace.json"
    try:
        _lazuli.launch()
        _lazuli.wait()
    finally:
        taken.stop()
        trace_file.write(path, taken.timeline, taken.is_cut_short)
        if not environment.is_on("LAZULI_DRY_RUN"):  # It would take the file for a checkpoint.
            runs.save(folder, capture.host_name(), taken.xspace(), start)
    for note in taken.notes:
        warnings.warn(note, stacklevel=2)
    return path


def start_server(port: int, only_on_master: bool = True) -> object:
    """Lets `trace` profile this process, for as long as the result is kept.

    It listens on the loopback address alone. With `only_on_master`, only each host's first replica
    does. If another process has the port, it warns, so that the program can go on.
    """
    if not isinstance(port, numbers.Integral) or not 0 <= int(port) < 2**16:
        raise ValueError(f"A port is a whole number below 65536, but got {port!r}.")
    if only_on_master and place.current().local_rank != 0:
        return None
    try:
        return server.at(int(port))
    except OSError as error:
        warnings.warn(f"The profiler cannot listen on port {port}: {error}", stacklevel=2)
        return None


def trace(
    service_addr: str,
    logdir: str | os.PathLike[str],
    duration_ms: int = 1000,
    num_tracing_attempts: int = 3,
    host_tracer_level: int = 2,
    device_tracer_level: int = 1,
    delay_ms: int = 0,
    timeout_s: float = 120,
    interval_s: float = 5,
) -> None:
    """Profiles processes that have called `start_server`, and writes one run into `logdir`.

    Args:
        service_addr: `host:port`, or several with commas between.
        logdir: A folder of the calling process's host.
        duration_ms: How long each is profiled.
        num_tracing_attempts: How often to try while the profile comes out empty.
        host_tracer_level: For the plugin's profiler: 0 to 3.
        device_tracer_level: For the plugin's profiler: 0 or 1.
        delay_ms: How long to wait first.
        timeout_s: How long to try a server that does not answer, or is busy.
        interval_s: The pause between those tries.
    """
    request = server.Request(delay_ms, duration_ms, host_tracer_level, device_tracer_level)
    request.check()
    addresses = client.parse_addresses(service_addr)
    if "://" in os.fspath(logdir):
        raise ValueError(f"logdir must be a local folder, but is {logdir}.")
    folder = Path(logdir).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    start = time.time()
    for _ in range(max(num_tracing_attempts, 1)):
        profiles = client.fetch(addresses, request, timeout_s, interval_s)
        if not all(profile.is_empty for profile in profiles):
            break
    else:
        warnings.warn(f"The profile of {service_addr} is empty: nothing ran.", stacklevel=2)
    for profile in profiles:
        runs.save(folder, profile.host_name, profile.space, start)
        for note in profile.notes:
            warnings.warn(note, stacklevel=2)


def trace_detached(*args: Any, **kwargs: Any) -> threading.Thread:
    """Calls `trace` in a new thread, which the process waits for at its exit. Gives that thread."""
    thread = threading.Thread(target=trace, args=args, kwargs=kwargs, name="profiler client")
    thread.start()
    return thread
