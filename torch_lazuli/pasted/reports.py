"""Puts tokens together into metrics reports."""

import re
from collections import defaultdict, deque
from dataclasses import dataclass, field

from torch_lazuli.pasted import units
from torch_lazuli.pasted.tokens import Token

MOST_REPORTS = 10_000
"""Reports are cumulative, so only the latest are kept."""

_FORMER_NAMES = {
    "TransferToServerTime": "TransferToDeviceTime",
    "TransferFromServerTime": "TransferFromDeviceTime",
}
_LAST_WORD = re.compile(r"(?:Compile|TransferFrom(?:Server|Device))$")
_NUMBER = re.compile(r"[0-9]+")


@dataclass(slots=True)
class Entry:
    """A metric, or a counter, which has only a count."""

    count: int
    total: float | None = None
    """Seconds or bytes."""
    rate: float | None = None
    """Samples per second, over the latest 1024."""
    slowest: float | None = None


class Report(dict[str, Entry]):
    is_repeat = False
    """Whether all of it stood earlier in the text, as in a quotation."""

    def agrees_with(self, other: "Report") -> bool:
        """Whether both can be parts of one report."""
        return all(_agree(self[name], entry) for name, entry in other.items() if name in self)

    def merge(self, other: "Report") -> None:
        for name, entry in other.items():
            self[name] = max(entry, self.get(name, entry), key=_completeness)
        self.is_repeat &= other.is_repeat


@dataclass
class _Stream:
    """What one process is in the middle of printing."""

    report: Report = field(default_factory=Report)
    passage: Report = field(default_factory=Report)
    """Consecutive entries, which may yet turn out to be a quotation, or a new report."""
    name: str = ""
    entry: Entry | None = None


class ReportReader:
    """Takes tokens. A report ends where a name comes again with other figures."""

    def __init__(self) -> None:
        self.reports: deque[Report] = deque(maxlen=MOST_REPORTS)
        self.warnings: deque[Report] = deque(maxlen=MOST_REPORTS)
        """What the "too frequent" lines of pt-xla-profiler tell, as small reports."""
        self.too_slow: dict[str, float] = {}
        """The longest "compile" and "execution", if pt-xla-profiler warned of them."""
        self.unlowered_ops: set[str] = set()
        self.names: set[str] = set()
        """Every name as it was spelled, even if its figures were cut off."""
        self._streams: defaultdict[str, _Stream] = defaultdict(_Stream)
        self._seen: set[int] = set()
        self._latest_counts: dict[str, int] = {}

    def take(self, token: Token) -> None:
        stream = self._streams[token.rank]
        entry = stream.entry
        match token.kind:
            case "metric" | "counter":
                self._begin_entry(stream, token)
            case "value" | "samples":
                self._take_count(stream, token)
            case "total" | "old_total" if entry and entry.total is None:
                entry.total = units.seconds(token.text) or units.size(token.text)
            case "rate" if entry and entry.rate is None:
                entry.rate = units.number(token.text) or None
            case "slowest" if entry and stream.name == "CompileTime":
                entry.slowest = units.seconds(token.text)
            case "new_report":
                self._end_passage(stream)
                self._end_report(stream)
            case "frequency":
                self._take_warning(token)
            case "longest" if seconds := units.seconds(token.text):
                self.too_slow["compile" if token.lead.endswith("Compile") else "execution"] = (
                    seconds
                )
            case "unlowered":
                self.unlowered_ops.update(token.text.replace(",", " ").split())

    def finish(self) -> None:
        for stream in self._streams.values():
            self._end_passage(stream)
            self._end_report(stream)

    def _begin_entry(self, stream: _Stream, token: Token) -> None:
        self.names.add(token.text)
        name = _FORMER_NAMES.get(token.text, token.text)
        if token.starts_passage or name in stream.passage:
            self._end_passage(stream)
        stream.name, stream.entry = name, None

    def _take_count(self, stream: _Stream, token: Token) -> None:
        if stream.entry or not stream.name:  # Its own heading was lost.
            stream.name, stream.entry = "", None
            return
        count, earlier = int(token.text), self._latest_counts.get(stream.name, 0)
        if token.ends_text and count < earlier:  # The text stops in the middle of the number.
            return
        self._latest_counts[stream.name] = count
        stream.entry = stream.passage[stream.name] = Entry(count)

    def _end_passage(self, stream: _Stream) -> None:
        passage, stream.passage = stream.passage, Report()
        stream.name, stream.entry = "", None
        if not passage:
            return
        keys = [hash((name, entry.count, entry.total)) for name, entry in passage.items()]
        passage.is_repeat = self._seen.issuperset(keys)
        # A metric whose total was cut off repeats any metric with its name and count.
        self._seen.update(keys, (hash((name, each.count, None)) for name, each in passage.items()))
        if stream.report and stream.report.agrees_with(passage):
            stream.report.merge(passage)
        else:
            self._end_report(stream)
            stream.report = passage

    def _end_report(self, stream: _Stream) -> None:
        if stream.report:
            self.reports.append(stream.report)
            stream.report = Report()

    def _take_warning(self, token: Token) -> None:
        if not (word := _LAST_WORD.search(token.lead[-20:])):
            return
        name = f"{word[0]}Time"
        count, steps = map(int, _NUMBER.findall(token.text))
        if not self.warnings or self.warnings[-1]["MarkStep"].count != steps:
            self.warnings.append(Report(MarkStep=Entry(steps)))
        self.warnings[-1][_FORMER_NAMES.get(name, name)] = Entry(count)


def _agree(a: Entry, b: Entry) -> bool:
    return a.count == b.count and (a.total is None or b.total is None or a.total == b.total)


def _completeness(entry: Entry) -> int:
    return sum(figure is not None for figure in (entry.total, entry.rate, entry.slowest))
