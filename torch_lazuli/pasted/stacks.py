"""Puts tokens together into PT_XLA_DEBUG's blocks and pt-xla-profiler's frames."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from torch_lazuli.pasted.tokens import Token

# " function (file", backwards, so that it is anchored. A file's name may hold parentheses.
_REVERSED_FRAME = re.compile(r"((?:[^()]|\)[^()]*\()+)\(\s+([^\s:]+)")
_TORCH = re.compile(r"(?:^|[/\\])(?:torch|torch_xla|torch_lazuli)[/\\]")
_INSTALLED = re.compile(r"(?:site|dist)-packages[/\\]|[/\\]lib[/\\]python[\d.]*[/\\]|^<frozen ")
_PACKAGES = re.compile(r".*-packages[/\\]")


class Frame(NamedTuple):
    file: str
    line: int
    function: str


_Stack = tuple[str, int, tuple[Frame, ...]]
"""One of pt-xla-profiler's blocks: the op, the count and the frames."""


class Origin(NamedTuple):
    """The user's frame in a stack, and the library's frame, if any, through which it acted."""

    frame: Frame
    library: str


class Event(NamedTuple):
    """What one of PT_XLA_DEBUG's blocks says."""

    is_compile: bool
    is_read: bool
    origin: Origin | None


@dataclass(slots=True)
class _Block:
    kind: str
    count: int = 1
    is_read: bool = False
    label: str = ""
    """The graph's hash, or the name of the op."""
    frames: list[Frame] = field(default_factory=list)


@dataclass
class _Stream:
    """What one process printed, or one quotation of that."""

    block: _Block | None = None
    events: Counter[Event] = field(default_factory=Counter)
    compiled: set[str] = field(default_factory=set)


class StackReader:
    """Takes tokens. What is told twice, by replicas or in a quotation, counts once."""

    def __init__(self) -> None:
        self.events: Counter[Event] = Counter()
        self.cpu_calls: Counter[tuple[str, Origin]] = Counter()
        """Reads and fallbacks, by the op's name as pt-xla-profiler gives it and by origin."""
        self.immediate_ops: set[str] = set()
        """The ops that Lazuli could not record."""
        self.changes: dict[str, None] = {}
        """What Lazuli said was new in each graph."""
        self._stacks: set[_Stack] = set()
        self._streams: defaultdict[tuple[str, bool], _Stream] = defaultdict(_Stream)
        self._open: dict[str, _Stream] = {}

    def take(self, token: Token) -> None:
        stream = self._open.get(token.rank)
        if token.kind in ("compilation", "execution", "frame_count"):
            if stream:
                self._end_block(stream)
            is_quoted = token.lead.lstrip().startswith(">")
            stream = self._open[token.rank] = self._streams[token.rank, is_quoted]
            stream.block = _Block(token.kind, int(token.text) if token.text.isdigit() else 1)
        elif stream and (block := stream.block):
            match token.kind:
                case "read" if not block.label and not block.frames:
                    block.is_read = True
                case "immediate_op":
                    block.is_read = True
                    self.immediate_ops.add(f"aten::{token.text}")
                case "change":
                    self.changes[token.text.strip()] = None
                case "hash" | "frame_op" if not block.label:
                    block.label = token.text
                case "frame_line" if frame := _frame(token):
                    block.frames.append(frame)

    def finish(self) -> None:
        for stream in self._streams.values():
            self._end_block(stream)
            self._end_tally(stream)
        stacks = [
            (op, n, origin) for op, n, frames in _whole(self._stacks) if (origin := _origin(frames))
        ]
        # A block without frames gives the total. Beyond it, a stack was pasted twice and mangled.
        total = sum(count for op, count, frames in self._stacks if op and not frames)
        if 0 < total < sum(count for _, count, _ in stacks):
            stacks = list(dict.fromkeys(stacks))
        for op, count, origin in stacks:
            self.cpu_calls[op, origin] += count

    def _end_block(self, stream: _Stream) -> None:
        block, stream.block = stream.block, None
        if block is None:
            return
        if block.kind == "frame_count":
            self._stacks.add((block.label, block.count, tuple(block.frames)))
        elif block.label or block.frames or block.is_read:  # Otherwise it was a phrase in prose.
            is_compile = block.kind == "compilation"
            if is_compile and block.label:
                if block.label in stream.compiled:  # The log is being told again.
                    self._end_tally(stream)
                stream.compiled.add(block.label)
            stream.events[Event(is_compile, block.is_read, _origin(block.frames))] += 1

    def _end_tally(self, stream: _Stream) -> None:
        for event, count in stream.events.items():
            self.events[event] = max(self.events[event], count)
        stream.events, stream.compiled = Counter(), set()


def _whole(stacks: set[_Stack]) -> list[_Stack]:
    """Leaves out those that are the start of another, which sorts right after them."""
    ordered = sorted(stacks)
    return [
        (op, count, frames)
        for (op, count, frames), (next_op, next_count, next_frames) in itertools.pairwise(ordered)
        if (op, count, frames) != (next_op, next_count, next_frames[: len(frames)])
    ] + ordered[-1:]


def _frame(token: Token) -> Frame | None:
    if match := _REVERSED_FRAME.match(token.lead[::-1]):
        return Frame(match[1][::-1], int(token.text), match[2][::-1])
    return None


def _origin(frames: Sequence[Frame]) -> Origin | None:
    """Frames are given from the innermost."""
    outside_torch = [frame for frame in frames if not _TORCH.search(frame.file)]
    if not outside_torch:
        return Origin(frames[-1], "") if frames else None
    nearest = outside_torch[0]
    own = next((frame for frame in outside_torch if not _INSTALLED.search(frame.file)), nearest)
    if own is nearest or not (packages := _PACKAGES.match(nearest.file)):
        return Origin(own, "")
    return Origin(own, f"{nearest.file[packages.end() :]}:{nearest.line}")
