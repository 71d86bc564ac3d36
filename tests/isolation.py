"""Runs work in forked processes, so that a crash or a hang fails one item alone."""

import multiprocessing
import time
from dataclasses import dataclass
from multiprocessing.connection import wait


@dataclass
class Crash:
    cause: str


class _Worker:
    def __init__(self, items, function):
        context = multiprocessing.get_context("fork")
        self.pipe, other_end = context.Pipe()

        def serve():
            while True:
                other_end.send(function(items[other_end.recv()]))

        self.process = context.Process(target=serve, daemon=True)
        self.process.start()
        other_end.close()

    def begin(self, index, seconds):
        self.index, self.deadline = index, time.monotonic() + seconds
        self.pipe.send(index)

    def result(self):
        if not self.pipe.poll():
            return Crash("hung")
        try:
            return self.pipe.recv()
        except EOFError:
            self.process.join()
            return Crash(f"crashed with exit code {self.process.exitcode}")

    def end(self):
        self.process.kill()
        self.process.join()


def run_isolated(items, function, seconds, jobs=1, reuse=True):
    """Yields each item, as it is done, with its result or a `Crash`.

    With `reuse` a process goes on to other items. The caller must not have used the device.
    """
    waiting, idle, busy = list(reversed(range(len(items)))), [], []
    try:
        while waiting or busy:
            while waiting and len(busy) < jobs:
                busy.append(idle.pop() if idle else _Worker(items, function))
                busy[-1].begin(waiting.pop(), seconds)
            oldest = busy[0]
            ready = wait([each.pipe for each in busy], max(oldest.deadline - time.monotonic(), 0))
            worker = next((each for each in busy if each.pipe in ready), oldest)
            result = worker.result()
            busy.remove(worker)
            idle.append(worker) if reuse and not isinstance(result, Crash) else worker.end()
            yield items[worker.index], result
    finally:
        for worker in idle + busy:
            worker.end()
