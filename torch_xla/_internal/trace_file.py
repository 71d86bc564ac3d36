"""Writes the core's timeline in the Trace Event format, which Perfetto and Chrome open."""

import json
import os
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from torch_xla import _lazuli
from torch_xla._internal import place

FORMAT_VERSION = 1

Span = tuple[str, str, str, float, float, int]

# Recording overlaps the ranges of its thread without nesting in them, so it has a track of its own.
_RECORDING_TRACKS = 1 << 23
_THREADS_BY_CATEGORY = {"run": "device", "compile": "compiler", "collective": "collectives"}


def write(path: Path, spans: Sequence[Span]) -> None:
    about = {
        "format_version": FORMAT_VERSION,
        "is_cut_short": len(spans) >= _lazuli.Recording.MAX_SPANS,
    }
    with path.open("w", encoding="utf-8") as file:
        file.write(f'{{"displayTimeUnit": "ms", "otherData": {json.dumps(about)}, "traceEvents": [')
        for i, event in enumerate(_events(spans)):
            file.write(f"{',' if i else ''}\n{json.dumps(event)}")
        file.write("\n]}\n")


def _events(spans: Sequence[Span]) -> Iterator[dict[str, Any]]:
    process = os.getpid()
    names = {thread.native_id: thread.name for thread in threading.enumerate()}
    tracks: dict[int, str] = {}
    for category, name, detail, start, end, thread in sorted(spans, key=lambda s: (s[3], -s[4])):
        if category == "record":
            track = thread + _RECORDING_TRACKS
            tracks[track] = f"{names.get(thread, 'Python')}: recording"
        else:
            track = thread
            tracks.setdefault(
                track, _THREADS_BY_CATEGORY.get(category) or names.get(thread, "thread")
            )
        # Whole nanoseconds, so that rounding cannot make a span outlast the one around it.
        first, last = round(start * 1e9), round(end * 1e9)
        yield {
            "ph": "X",
            "cat": category,
            "name": name,
            "ts": first / 1e3,
            "dur": (last - first) / 1e3,
            "pid": process,
            "tid": track,
            "args": {"detail": detail} if detail else {},
        }
    rank = f"rank {place.current().rank}"
    yield {"ph": "M", "name": "process_name", "pid": process, "args": {"name": rank}}
    for track, name in tracks.items():
        yield {
            "ph": "M",
            "name": "thread_name",
            "pid": process,
            "tid": track,
            "args": {"name": name},
        }
