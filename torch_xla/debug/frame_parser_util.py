"""Counts the stacks in a file of fallbacks that PyTorch/XLA wrote. `lazuli run` needs none."""

import collections
import itertools
import logging
import os
import re
from collections.abc import Iterable, Mapping

logger = logging.getLogger("pt-xla-profiler")

_TAG = re.compile(r"\[TAG (.*) From Thread \d*\]")
_FRAME = re.compile(r"Python Frames:|.*\s\(.*:\d*\)")
_NATIVE_FRAMES = re.compile(r"^C\+\+ Frames:.*?(\*{3} End stack trace \*{3}\n?|\Z)", re.M | re.S)


def parse_frame_content(line: str) -> str | None:
    """What a report keeps of a line: the name of an op, or a Python frame."""
    if tag := _TAG.match(line):
        return f'Unlowered Op: "{tag[1]}"\n'
    return line if _FRAME.match(line) else None


def parse_frames(lines: Iterable[str]) -> dict[str, int]:
    """How often each op occurs with each Python stack."""
    text = _NATIVE_FRAMES.sub("", "".join(line.rstrip("\n") + "\n" for line in lines))
    kept = (parse_frame_content(line) or "" for line in text.splitlines(keepends=True))
    return collections.Counter(
        "".join(run) for is_kept, run in itertools.groupby(kept, bool) if is_kept
    )


def create_report(frames: Mapping[str, int]) -> None:
    """Logs the stacks, the commonest first, or appends them to `PT_XLA_DEBUG_FILE`."""
    stacks = collections.Counter(frames).most_common()
    report = "Ops that ran on the CPU. _local_scalar_dense is the read of a number.\n"
    report += "".join(f"FRAME (count={count}):\n{stack}\n" for stack, count in stacks)
    if path := os.environ.get("PT_XLA_DEBUG_FILE"):
        with open(path, "a", encoding="utf-8") as file:
            file.write(report)
    else:
        logger.warning(report)


def process_frames(fname: str | os.PathLike[str]) -> None:
    """Reports the stacks in a file."""
    with open(fname, encoding="utf-8-sig") as file:
        create_report(parse_frames(file))
