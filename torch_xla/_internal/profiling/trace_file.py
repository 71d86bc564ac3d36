"""Writes the core's timeline in the Trace Event format, which Perfetto and Chrome open."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torch_xla._internal import place
from torch_xla._internal.profiling.spans import Timeline

FORMAT_VERSION = 1


def write(path: Path, timeline: Timeline, is_cut_short: bool) -> None:
    about = {"format_version": FORMAT_VERSION, "is_cut_short": is_cut_short}
    with path.open("w", encoding="utf-8") as file:
        file.write(f'{{"displayTimeUnit": "ms", "otherData": {json.dumps(about)}, "traceEvents": [')
        for i, event in enumerate(_events(timeline)):
            file.write(f"{',' if i else ''}\n{json.dumps(event)}")
        file.write("\n]}\n")


def _events(timeline: Timeline) -> Iterator[dict[str, Any]]:
    process = os.getpid()
    for span in timeline.spans:
        yield {
            "ph": "X",
            "cat": span.category,
            "name": span.name,
            "ts": span.start / 1e3,
            "dur": (span.end - span.start) / 1e3,
            "pid": process,
            "tid": span.track,
            "args": {"detail": span.detail} if span.detail else {},
        }
    rank = f"rank {place.current().rank}"
    yield {"ph": "M", "name": "process_name", "pid": process, "args": {"name": rank}}
    for track, name in timeline.tracks.items():
        yield {
            "ph": "M",
            "name": "thread_name",
            "pid": process,
            "tid": track,
            "args": {"name": name},
        }
