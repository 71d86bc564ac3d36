"""The `XSpace` that XProf reads, of the core's timeline and the plugin's own planes."""

import ast
import functools
from typing import NamedTuple

from torch_xla._internal.profiling import planes
from torch_xla._internal.profiling.spans import Span, Timeline
from torch_xla._internal.protobuf import field, fields, messages

_PLANES, _WARNINGS, _HOSTNAMES = 1, 3, 4
# XProf finds steps, and the kernels that each has launched, in one plane of all host threads.
_HOST = "/host:CPU"
_PARTS_OF_HOST = (
    _HOST,
    "/host:CUPTI",
    "/host:ROCTRACER",
    "/host:TPU-runtime",
    "/host:python-tracer",
)
# A plugin numbers threads in its own way, so its line for the executor is found by name.
_EXECUTOR = "lazuli-run"
# The executor's line has what the plugin does in that thread. The device's time lies on another.
_DEVICE_TRACKS = 1 << 24
# XProf joins a producer to the consumers of the same id and type. XLA's own types are below 100.
_JOB_CONTEXT = 1000


class Period(NamedTuple):
    """In nanoseconds."""

    start: int
    """On the timeline's clock."""
    epoch_start: int
    epoch_end: int


def encode(
    host_name: str, period: Period, timeline: Timeline, plugins_space: bytes, notes: list[str]
) -> bytes:
    """Raises `ValueError` if the plugin's part is malformed."""
    host = _host_plane(timeline, period.start, _executors_line(plugins_space))
    others = []
    for number, value in fields(plugins_space):
        if number != _PLANES or not isinstance(value, bytes):
            others += [] if number == _HOSTNAMES else [field(number, value)]
        elif planes.name_of(value) in _PARTS_OF_HOST:
            host.merge(value, period.epoch_start)
        else:
            others.append(field(_PLANES, planes.shifted(value, period.epoch_start)))
    task = planes.Plane("Task Environment")
    task.add_time("profile_start_time", period.epoch_start)
    task.add_time("profile_stop_time", period.epoch_end)
    return b"".join(
        [
            field(_PLANES, host.serialize()),
            *others,
            field(_PLANES, task.serialize()),
            *(field(_WARNINGS, note) for note in notes),
            field(_HOSTNAMES, host_name),
        ]
    )


def _executors_line(plugins_space: bytes) -> int | None:
    """None if several devices have an executor each, since those cannot be told apart."""
    lines = {
        line
        for plane in messages(plugins_space, _PLANES)
        for line in planes.lines_named(plane, _EXECUTOR)
    }
    return lines.pop() if len(lines) == 1 else None


def _host_plane(timeline: Timeline, origin: int, executors_line: int | None) -> planes.Plane:
    plane = planes.Plane(_HOST)

    def add(span: Span, line: int, title: str) -> None:
        # Part of a step would count as a whole one.
        if span.start >= origin:
            plane.add_line(line, title)
            plane.add_event(line, span.name, span.start - origin, span.end - origin, _stats(span))

    for span in timeline.spans:
        title = timeline.tracks[span.track]
        add(span, span.track + (_DEVICE_TRACKS if title == "device" else 0), title)
    for span in timeline.dispatches:
        add(span, executors_line or span.track, "executor")
    return plane


def _stats(span: Span) -> planes.Stats:
    """Those with an underscore tell XProf what a step is, and which work belongs to it."""
    if span.category == "annotation":
        return {**_details(span.detail), **({"_r": 1} if span.is_step else {})}
    stats: dict[str, int | str] = {"detail": span.detail} if span.detail else {}
    if span.category == "cut":
        stats |= {"_pt": _JOB_CONTEXT, "_p": span.job}
    elif span.category in ("run", "dispatch"):
        stats |= {"_ct": _JOB_CONTEXT, "_c": span.job}
    elif span.name == "wait for a batch":
        stats["_ipl_stage_name"] = "loader"
    return stats


@functools.lru_cache(maxsize=256)
def _details(text: str) -> planes.Stats:
    """The keyword arguments of a `Trace`, from the text that `record_function` has carried."""
    try:
        details = ast.literal_eval(text or "{}")
    except (MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
        details = None
    if not isinstance(details, dict):
        return {"detail": text}
    return {str(k): v if isinstance(v, int | float) else str(v) for k, v in details.items()}
