"""Functions that run once the step that added them has been launched."""

import functools
import os
import warnings
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

_MAX_IN_FLIGHT = 100


class _Closures:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.waiting: deque[tuple[Callable[[], object], bool]] = deque()
        self.in_flight: deque[Future[object]] = deque()
        self.worker = ThreadPoolExecutor(max_workers=1, thread_name_prefix="step-closures")


_closures = _Closures()
os.register_at_fork(after_in_child=_closures.reset)


def add_step_closure(
    closure: Callable[..., object], args: Iterable[object] = (), run_async: bool = False
) -> None:
    """Calls `closure(*args)` after the next `sync()`, in the order in which closures were added.

    With `run_async` it is called on a worker thread, and a later `sync()` raises its exception.
    """
    _closures.waiting.append((functools.partial(closure, *args), run_async))


def run() -> None:
    """Runs the waiting closures. If one raises, the rest wait for the next call."""
    for _ in range(len(_closures.waiting)):
        try:
            closure, run_async = _closures.waiting.popleft()
        except IndexError:  # A closure, or another thread, has called sync() meanwhile.
            break
        if run_async:
            _closures.in_flight.append(_closures.worker.submit(closure))
        else:
            closure()
    _collect(keep=_MAX_IN_FLIGHT)


def finish() -> None:
    """At exit: reports the closures that failed unseen, or that no `sync()` came to run."""
    if _closures.waiting:
        message = f"{len(_closures.waiting)} step closure(s) never ran: no sync() followed them."
        warnings.warn(message, stacklevel=1)
    _collect(keep=0)


def _collect(keep: int) -> None:
    """Raises the first error of a finished async closure. Waits until at most `keep` are left."""
    in_flight = _closures.in_flight
    while in_flight and (len(in_flight) > keep or in_flight[0].done()):
        in_flight.popleft().result()
