"""Gives this process's figures to `explain()`, and keeps them in a file for `lazuli run`."""

import atexit
import contextlib
import functools
import inspect
import json
import multiprocessing.util
import os
import sys
import threading
import time
from pathlib import Path
from types import FrameType
from typing import Any

from torch_xla import _lazuli
from torch_xla._internal import place, prefetch

_SAMPLE_SECONDS = 0.01
# A process that is killed loses the figures of a tenth of its time, and of two seconds at most.
_SAVE_SECONDS = (0.1, 2.0)


def current() -> dict[str, Any]:
    return {"rank": place.current().rank, **_lazuli.figures()}


def start_saving() -> None:
    """Under `lazuli run`, starts a thread that saves the figures and samples stalls."""
    if folder := os.environ.get("LAZULI_RECORD_DIR"):
        _start(Path(folder, f"{os.getpid()}.json"))


@functools.cache  # A start of the device may fail, and be tried again.
def _start(path: Path) -> None:
    sampler = _Sampler(path)
    threading.Thread(target=sampler.watch, name="lazuli-sampler", daemon=True).start()
    atexit.register(sampler.finish)
    # Its forked children end without running exit handlers.
    multiprocessing.util.Finalize(None, sampler.finish, exitpriority=0)


def _whereabouts() -> str:
    """The main thread's line, and on a second line the loop that it is yielding to, if any."""
    frames = sys._current_frames()
    innermost = frames.get(threading.main_thread().ident or 0)
    if innermost and innermost.f_globals is vars(prefetch):  # It waits for a loader's thread.
        loaders = (thread for thread in threading.enumerate() if thread.name == "prefetch")
        return _line(next((frames.get(thread.ident or 0) for thread in loaders), None))
    frame = innermost
    while frame is not None and not frame.f_code.co_flags & inspect.CO_GENERATOR:
        frame = frame.f_back
    return _line(innermost) + (f"\n{_line(frame.f_back)}" if frame else "")


def _line(frame: FrameType | None) -> str:
    return _lazuli.users_line(frame).partition(" (in ")[0] if frame else ""


class _Sampler:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._process = os.getpid()
        self._lock = threading.Lock()
        self._is_finished = False

    def watch(self) -> None:
        start = due = time.monotonic()
        while True:
            time.sleep(_SAMPLE_SECONDS)
            with self._lock:
                if self._is_finished:
                    return
                if _lazuli.is_stalled():
                    _lazuli.note_whereabouts(_whereabouts())
                if (now := time.monotonic()) >= due:
                    self._save()
                    shortest, longest = _SAVE_SECONDS
                    due = now + min(max((now - start) / 10, shortest), longest)

    def finish(self) -> None:
        if os.getpid() != self._process:  # A forked child has its parent's handlers.
            return
        with self._lock:
            self._is_finished = True
            self._save()

    def _save(self) -> None:
        partial = self._path.with_suffix(".partial")
        with contextlib.suppress(OSError):  # A process may outlive `lazuli run` and its folder.
            partial.write_text(json.dumps(current()))
            partial.replace(self._path)
