"""What PyTorch/XLA's debug variables ask to be written as the run goes on."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass

from torch_xla import _lazuli
from torch_xla._internal import analysis, environment, metrics, place

_GRAPH_FORMATS: dict[str, Callable[[_lazuli.CutReport], str]] = {
    "text": _lazuli.CutReport.as_text,
    "dot": _lazuli.CutReport.as_dot,
    "hlo": _lazuli.CutReport.as_stablehlo,
    "stablehlo": _lazuli.CutReport.as_stablehlo,
}
_SWITCHES = ("PT_XLA_DEBUG", "PT_XLA_DEBUG_LEVEL", "XLA_SAVE_TENSORS_FILE")

_is_observing = False


@dataclass(frozen=True)
class _CutWriter:
    level: int
    max_frames: int
    debug_file: str
    graph_file: str
    graph_format: str

    def __call__(self, cut: _lazuli.CutReport) -> None:
        frames = analysis.stack()
        if self.level > 0 and place.current().local_rank == 0:
            _append(self.debug_file, analysis.describe(cut, frames, self.level, self.max_frames))
        if self.graph_file and (graph := _GRAPH_FORMATS[self.graph_format](cut)):
            lines = [
                "[ScheduleSyncTensorsGraph]",
                "TensorsGraphInfo:",
                *analysis.frame_lines(frames),
                "",
                f"Graph Hash: {analysis.graph_hash(cut)}",
                "",
                "## BEGIN_GRAPH",
                graph.rstrip(),
                "## END_GRAPH\n\n",
            ]
            _append(f"{self.graph_file}.{place.current().rank}", "\n".join(lines))


def follow_variables() -> None:
    """Reads what is to be written at each cut from now on."""
    global _is_observing
    is_wanted = not os.environ.keys().isdisjoint(_SWITCHES)
    if is_wanted or _is_observing:
        _lazuli.observe_cuts(_cut_writer() if is_wanted else None)
        _is_observing = is_wanted


def _cut_writer() -> _CutWriter:
    graph_format = os.environ.get("XLA_SAVE_TENSORS_FMT") or "text"
    if graph_format not in _GRAPH_FORMATS:
        raise ValueError(
            f"XLA_SAVE_TENSORS_FMT={graph_format} is not supported: use one of "
            f"{', '.join(_GRAPH_FORMATS)}."
        )
    return _CutWriter(
        level=_integer("PT_XLA_DEBUG_LEVEL", 2 if environment.is_on("PT_XLA_DEBUG") else 0),
        max_frames=_integer("PT_XLA_DEBUG_MAX_FRAME", 8),
        debug_file=os.environ.get("PT_XLA_DEBUG_FILE") or "STDERR",
        graph_file=os.environ.get("XLA_SAVE_TENSORS_FILE", ""),
        graph_format=graph_format,
    )


def _integer(name: str, default: int) -> int:
    text = os.environ.get(name) or str(default)
    if not text.isdecimal():
        raise ValueError(f"{name}={text} is not a whole number of at least 0.")
    return int(text)


def save_metrics(metrics_file: str | os.PathLike[str] | None = None) -> None:
    """Appends the report to a file, "STDOUT" or "STDERR".

    By default that is `XLA_METRICS_FILE`, if it is set and this is the host's master.
    """
    path = metrics_file or os.environ.get("XLA_METRICS_FILE")
    if path and (metrics_file or place.current().local_rank == 0):
        step = metrics.counter_value("MarkStep") or 0
        _append(os.fspath(path), f"[MetricsData; step={step}]\n{metrics.metrics_report()}\n")


def _append(path: str, text: str) -> None:
    if not text:
        return
    if stream := {"STDOUT": sys.stdout, "STDERR": sys.stderr}.get(path):
        stream.write(text)
        return
    with open(path, "a", encoding="utf-8") as file:
        file.write(text)
