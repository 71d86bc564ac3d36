"""Runs functions in order. `xm.add_step_closure` does so at the end of a step."""

import abc
import collections
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

from torch_xla._internal import devices


class ClosureHandler(abc.ABC):
    @abc.abstractmethod
    def run(self, closure: Callable[[], object]) -> None:
        """Has `closure` called."""

    def run_all(self, closures: Iterable[Callable[[], object]]) -> None:
        for closure in closures:
            self.run(closure)


class AsyncClosureHandler(ClosureHandler):
    """Calls them on a thread of its own. A later `run` raises the exception of an earlier one."""

    def __init__(self, max_queue_size: int = 100) -> None:
        self._limit = max_queue_size
        self._worker = ThreadPoolExecutor(max_workers=1, thread_name_prefix="closures")
        self._pending: collections.deque[Future[object]] = collections.deque()

    def start_event_loop(self) -> None:
        """Starts the thread, which the first `run` would do."""
        self._worker.submit(int)

    def run(self, closure: Callable[[], object]) -> None:
        pending = self._pending
        while pending and (0 < self._limit <= len(pending) or pending[0].done()):
            pending.popleft().result()
        pending.append(self._worker.submit(devices.on_behalf(closure)))
