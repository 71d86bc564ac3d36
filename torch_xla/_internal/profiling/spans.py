"""The core's timeline, and the tracks on which viewers show it."""

import threading
from collections.abc import Iterable
from typing import NamedTuple

# Starts the detail of a `StepTrace`'s range, which is otherwise like any other.
STEP_PREFIX = "StepTrace:"

# Recording overlaps the ranges of its thread without nesting in them, so it has a track of its own.
_RECORDING_TRACKS = 1 << 23
_THREADS_BY_CATEGORY = {"run": "device", "compile": "compiler", "collective": "collectives"}


class Span(NamedTuple):
    category: str
    name: str
    detail: str
    start: int
    """In whole nanoseconds, so that rounding cannot make a span outlast the one around it."""
    end: int
    track: int
    job: int
    is_step: bool


class Timeline(NamedTuple):
    spans: list[Span]
    """By their start, and outer ones first."""
    tracks: dict[int, str]
    dispatches: list[Span]
    """The executors' calls of the plugin. They overlap the device's spans on the same track."""


def arrange(rows: Iterable[tuple[str, str, str, float, float, int, int]]) -> Timeline:
    names = {thread.native_id: thread.name for thread in threading.enumerate()}
    timeline = Timeline([], {}, [])
    for category, name, detail, start, end, track, job in sorted(rows, key=lambda r: (r[3], -r[4])):
        is_step = category == "annotation" and detail.startswith(STEP_PREFIX)
        if category == "record":
            title = f"{names.get(track, 'Python')}: recording"
            track += _RECORDING_TRACKS
        else:
            title = _THREADS_BY_CATEGORY.get(category) or names.get(track, "thread")
        if is_step:
            detail = detail.removeprefix(STEP_PREFIX)
        span = Span(
            category, name, detail, round(start * 1e9), round(end * 1e9), track, job, is_step
        )
        if category == "dispatch":
            timeline.dispatches.append(span)
        else:
            timeline.spans.append(span)
            if timeline.tracks.get(track, "thread") == "thread":
                timeline.tracks[track] = title
    return timeline
