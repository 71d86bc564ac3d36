"""XProf's `XPlane`: lines of events, whose names are kept in tables.

The field numbers are those of tsl/profiler/protobuf/xplane.proto.
"""

import dataclasses
from collections.abc import Mapping

from torch_xla._internal.protobuf import field, fields, integer, messages, text

Stats = Mapping[str, int | float | str]

_ID, _NAME = 1, 2  # Of a plane, a line, and an entry of either table.
_LINES, _EVENT_NAMES, _STAT_NAMES, _PLANE_STATS = 3, 4, 5, 6
_KEY, _ENTRY = 1, 2
_TIMESTAMP, _EVENTS = 3, 4
_OFFSET, _DURATION, _EVENT_STATS = 2, 3, 4
_DISPLAY_NAME, _SHARED_STATS = 4, 5
_DOUBLE, _UNSIGNED, _SIGNED, _STRING, _REFERENCE = 2, 3, 4, 5, 7


def name_of(plane: bytes) -> str:
    return text(plane, _NAME)


def lines_named(plane: bytes, prefix: str) -> list[int]:
    lines = messages(plane, _LINES)
    return [integer(line, _ID) for line in lines if text(line, _NAME).startswith(prefix)]


def shifted(plane: bytes, origin: int) -> bytes:
    """With its times counted from `origin`, which is in nanoseconds since the epoch."""

    def shift(line: bytes) -> bytes:
        # Of two values of a field, the later counts.
        return line + field(_TIMESTAMP, _since(origin, integer(line, _TIMESTAMP)))

    return b"".join(
        field(number, shift(value) if number == _LINES and isinstance(value, bytes) else value)
        for number, value in fields(plane)
    )


@dataclasses.dataclass
class _Line:
    name: str
    events: list[tuple[int, int, bytes]] = dataclasses.field(default_factory=list)
    """Start and duration in picoseconds, and the event's other fields."""


class Plane:
    """A plane that is being built. Its times count from the profile's start."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._lines: dict[int, _Line] = {}
        self._event_ids: dict[bytes, int] = {}  # By their table's entry, less the id.
        self._stat_ids: dict[str, int] = {}
        self._stats: dict[int, bytes] = {}

    def add_line(self, line: int, name: str) -> None:
        """If there is such a line already, it keeps its name."""
        self._lines.setdefault(line, _Line(name))

    def add_event(self, line: int, name: str, start: int, end: int, stats: Stats) -> None:
        """The times are in nanoseconds."""
        rest = field(_ID, self._event_id(field(_NAME, name)))
        rest += b"".join(field(_EVENT_STATS, self._stat(*stat)) for stat in stats.items())
        self._lines[line].events.append((start * 1000, (end - start) * 1000, rest))

    def add_time(self, name: str, nanoseconds: int) -> None:
        stat = self._stat_id(name)
        self._stats[stat] = field(_ID, stat) + field(_UNSIGNED, nanoseconds)

    def merge(self, plane: bytes, origin: int) -> None:
        """Takes in another plane, whose times count from the epoch."""
        stat_ids = {
            key: self._stat_id(text(entry, _NAME)) for key, entry in _table(plane, _STAT_NAMES)
        }

        def renumbered(stat: bytes) -> bytes:
            return b"".join(
                field(n, stat_ids.get(v, 0) if n in (_ID, _REFERENCE) and isinstance(v, int) else v)
                for n, v in fields(stat)
            )

        def stats_of(message: bytes, number: int) -> bytes:
            return b"".join(field(number, renumbered(stat)) for stat in messages(message, number))

        event_ids = {
            key: self._event_id(
                b"".join(field(n, v) for n, v in fields(entry) if _NAME <= n <= _DISPLAY_NAME)
                + stats_of(entry, _SHARED_STATS)
            )
            for key, entry in _table(plane, _EVENT_NAMES)
        }
        for stat in map(renumbered, messages(plane, _PLANE_STATS)):
            self._stats[integer(stat, _ID)] = stat
        for line in messages(plane, _LINES):
            events = self._lines.setdefault(integer(line, _ID), _Line(text(line, _NAME))).events
            first = _since(origin, integer(line, _TIMESTAMP)) * 1000
            for event in messages(line, _EVENTS):
                rest = field(_ID, event_ids.get(integer(event, _ID), 0))
                rest += stats_of(event, _EVENT_STATS)
                events.append((first + integer(event, _OFFSET), integer(event, _DURATION), rest))

    def serialize(self) -> bytes:
        parts = [field(_NAME, self._name)]
        for number, line in self._lines.items():
            events = (
                field(_EVENTS, field(_OFFSET, start) + field(_DURATION, duration) + rest)
                for start, duration, rest in sorted(line.events, key=lambda e: (e[0], -e[1]))
            )
            head = field(_ID, number) + field(_NAME, line.name)
            parts.append(field(_LINES, head + b"".join(events)))
        parts += (_row(_EVENT_NAMES, key, entry) for entry, key in self._event_ids.items())
        parts += (_row(_STAT_NAMES, key, field(_NAME, n)) for n, key in self._stat_ids.items())
        parts += (field(_PLANE_STATS, stat) for stat in self._stats.values())
        return b"".join(parts)

    def _event_id(self, entry: bytes) -> int:
        return self._event_ids.setdefault(entry, len(self._event_ids) + 1)

    def _stat_id(self, name: str) -> int:
        return self._stat_ids.setdefault(name, len(self._stat_ids) + 1)

    def _stat(self, name: str, value: int | float | str) -> bytes:
        if isinstance(value, float):
            return field(_ID, self._stat_id(name)) + field(_DOUBLE, value)
        if isinstance(value, int) and abs(value) < 2**63:
            return field(_ID, self._stat_id(name)) + field(_SIGNED, value)
        return field(_ID, self._stat_id(name)) + field(_STRING, str(value))


def _since(origin: int, timestamp: int) -> int:
    """As in XLA, an earlier time is taken to be relative already."""
    return timestamp - origin if timestamp >= origin else timestamp


def _table(plane: bytes, number: int) -> list[tuple[int, bytes]]:
    return [
        (integer(row, _KEY), b"".join(messages(row, _ENTRY))) for row in messages(plane, number)
    ]


def _row(table: int, key: int, entry: bytes) -> bytes:
    return field(table, field(_KEY, key) + field(_ENTRY, field(_ID, key) + entry))
