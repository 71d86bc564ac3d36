"""One stretch of profiling. A process has at most one at a time."""

import socket
import threading
import time

from torch_xla import _lazuli
from torch_xla._internal import environment, place
from torch_xla._internal.profiling import spans, xspace

_only_one = threading.Lock()


class Capture:
    """It runs from its construction to `stop`, and launches nothing.

    Attributes:
        timeline: What all threads did, once it has stopped.
        notes: What the profile lacks, as sentences.
    """

    def __init__(self, host_level: int = 2, device_level: int = 1) -> None:
        if not _only_one.acquire(blocking=False):
            raise RuntimeError("A trace is running already. Only one profile may be run at a time.")
        self.timeline = spans.arrange([])
        self.notes: list[str] = []
        self.is_cut_short = False
        self._plugins_space = b""
        self._period = xspace.Period(time.monotonic_ns(), time.time_ns(), 0)
        self._recording = _lazuli.Recording()
        self._profiler = None
        self._had_profiler = _has_profiler()
        if self._had_profiler:
            try:
                self._profiler = _lazuli.PluginProfiler(host_level, device_level)
            except RuntimeError as error:
                self._note_failure(error)

    def stop(self) -> None:
        try:
            rows = self._recording.take()
            del self._recording
            self._period = self._period._replace(epoch_end=time.time_ns())
            if self._profiler:
                self._plugins_space = self._profiler.stop()
        except RuntimeError as error:
            self._note_failure(error)
        finally:
            _only_one.release()
        if _has_profiler() and not self._had_profiler:
            self.notes.append(
                "The profile began before the device's first use, so the plugin's events are left "
                "out. Put a tensor on the device first."
            )
        self.timeline = spans.arrange(rows)
        self.is_cut_short = len(rows) >= _lazuli.Recording.MAX_SPANS
        if self.is_cut_short:
            self.notes.append(f"The trace holds only its first {len(rows):,} events.")

    def xspace(self) -> bytes:
        name = host_name()
        try:
            return xspace.encode(name, self._period, self.timeline, self._plugins_space, self.notes)
        except ValueError as error:
            self._note_failure(error)
            return xspace.encode(name, self._period, self.timeline, b"", self.notes)

    def _note_failure(self, error: Exception) -> None:
        self.notes.append(f"The plugin's profiler failed, so its events are left out. {error}")


def _has_profiler() -> bool:
    """It does not start the plugin, which a later `launch` or `use_spmd` could not undo."""
    return _lazuli.plugin_has_profiler() and not environment.is_on("LAZULI_DRY_RUN")


def host_name() -> str:
    """What XProf is to call this process."""
    here = place.of_process()
    return socket.gethostname() + (f"_rank{here.rank}" if here.size > 1 else "")
