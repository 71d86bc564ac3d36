"""Sorts a log's reports into runs, and follows one of them through time."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from torch_lazuli.diagnosis import Step
from torch_lazuli.pasted.reports import Entry, Report

RATE_WINDOW = 1024
"""A metric's rate covers this many of its latest samples."""

_EXECUTIONS = ("ExecuteTime", "ExecuteReplicatedTime", "ExecuteParallelTime", "ExecuteChainedTime")
_TIMES = ("CompileTime", "TransferToDeviceTime", "TransferFromDeviceTime", *_EXECUTIONS)
_PROGRESS = ("MarkStep", "CachedCompile", "UncachedCompile", *_TIMES)
_MOST_RUNS = 64


def count(report: Report, name: str) -> int:
    return report[name].count if name in report else 0


def total(report: Report, name: str) -> float | None:
    return report[name].total if name in report else None


def executions(report: Report) -> int:
    return sum(count(report, name) for name in _EXECUTIONS)


def execute_seconds(report: Report) -> float | None:
    return sum(total(report, name) or 0 for name in _EXECUTIONS) or None


def steps(report: Report) -> int:
    """Without barriers, each execution is taken for a step."""
    return count(report, "MarkStep") or executions(report)


def graphs(report: Report) -> int:
    """How many different graphs were seen. Lazuli compiles a graph in parts, or not at all."""
    if "UncachedCompile" in report:
        return report["UncachedCompile"].count
    compiles, known = count(report, "CompileTime"), count(report, "CachedCompile")
    new = executions(report) - known
    if "CreateDataHandles" in report or new <= 0:  # Only Lazuli's short report needs arithmetic.
        return compiles
    if compiles:
        return min(compiles, new)
    return new if known or "MarkStep" in report else 0


def span(entry: Entry) -> float | None:
    """The time from a metric's first sample to its last: an estimate beyond RATE_WINDOW."""
    return entry.count / entry.rate if entry.rate else None


def elapsed(report: Report) -> float | None:
    """How long the run had lasted, as far as its rates tell."""
    spans = [
        span(entry) or 0
        for name in _TIMES
        if (entry := report.get(name)) and (entry.count <= RATE_WINDOW or name in _EXECUTIONS)
    ]
    return max(spans, default=0) or None


def _clock(report: Report) -> float:
    """No rate covers the first compile until something has come after it."""
    return max(elapsed(report) or 0, total(report, "CompileTime") or 0)


@dataclass
class History:
    """The reports of one process, in order."""

    reports: list[Report] = field(default_factory=list)
    latest: Report = field(default_factory=Report)
    """The last figures under each name, even if the last report is a short or a cut one."""
    was_cleared: bool = False
    """Whether the reports had to be added up, because each started from zero."""
    others: int = 0
    """How many more processes or runs the log holds."""

    def add(self, report: Report) -> None:
        if self.reports and self.reports[-1].agrees_with(report):  # A quotation came between.
            self.reports[-1].merge(report)
        else:
            self.reports.append(report)
        if executions(report) and "MarkStep" not in self.reports[-1]:
            # The two are compared, so no count is better than a stale one.
            self.latest.pop("MarkStep", None)
        for name in report:
            entry = self.reports[-1][name]
            if entry.total is not None or total(self.latest, name) is None:
                self.latest[name] = entry

    def leads_to(self, report: Report) -> bool:
        """Whether `report` can be a later one of this process."""
        for name in _PROGRESS:
            if (new := report.get(name)) and (old := self.latest.get(name)):
                if new.count < old.count:
                    return False
                if new.total is None or old.total is None:
                    continue
                if new.total < old.total or (new.count == old.count and new.total != old.total):
                    return False
        return True

    def figures(self) -> set[tuple[str, int]]:
        """Its counts and times. Another run has some that are not here; a quotation has none."""
        return {
            (name, round((report[name].total or report[name].count) * 1e9))
            for report in self.reports
            for name in _PROGRESS
            if name in report and (report[name].total or name not in _TIMES)
        }

    def peak(self, figure: Callable[[Report], int]) -> int:
        """The final value of a figure that only grows, even if the last report lacks it."""
        return max(map(figure, self.reports), default=0)

    def late_growth(self, figure: Callable[[Report], int]) -> tuple[int, int, int] | None:
        """How much a figure grew over the later half of the run, and between which two steps."""
        timeline = self._timeline()
        while timeline and not figure(timeline[-1][1]):  # It cannot fall, so they leave it out.
            timeline.pop()
        last = timeline[-1][0] if timeline else 0
        if not (earlier := [point for point in timeline if point[0] < last]):
            return None
        first, report = min(earlier, key=lambda point: abs(point[0] - last / 2))
        return self.peak(figure) - figure(report), first, last

    def step_times(self) -> list[Step]:
        """The mean time of the steps from each report to the next."""
        result = []
        timeline = [(0, Report()), *self._timeline()]
        for (first, before), (last, after) in itertools.pairwise(timeline):
            if last <= first or not (end := _clock(after)):
                continue
            if executions(after) > RATE_WINDOW:
                seconds = end / last
            else:
                seconds = (end - _clock(before)) / (last - first)
            if seconds > 0:
                compiles = count(after, "CompileTime") - count(before, "CompileTime")
                result.append(Step(last, seconds, max(compiles, 0)))
        return result if len(result) > 1 else []

    def last_with_barriers(self) -> Report | None:
        return next((report for report in reversed(self.reports) if "MarkStep" in report), None)

    def _timeline(self) -> list[tuple[int, Report]]:
        """Each report that tells when it was made: at which barrier, or else which execution."""
        if "MarkStep" in self.latest:
            points = [(count(report, "MarkStep"), report) for report in self.reports]
        else:
            points = [(executions(report), report) for report in self.reports]
        return [point for point in points if point[0]]


def follow(reports: Sequence[Report]) -> History:
    """The history of the log's last run or, of its replicas, of the one with the most graphs."""
    runs = _sort_into_runs(reports)
    originals = [report for report in reports if not report.is_repeat]
    if len(runs) > 1 and any(map(_starts_warm, originals[1:])):
        return _added_up(originals)
    working = [run for run in runs if steps(run.latest) or run.peak(graphs)] or runs or [History()]
    replicas = [run for run in reversed(working) if steps(run.latest) == steps(working[-1].latest)]
    chosen = max(replicas, key=lambda run: run.peak(graphs))
    chosen.others = max(len(runs) - 1, 0)
    return chosen


def _sort_into_runs(reports: Sequence[Report]) -> list[History]:
    """The latest runs, in the order of their last reports, without those that quote another."""
    runs: list[History] = []
    for report in reports:
        run = next((run for run in reversed(runs) if run.leads_to(report)), None)
        if run or not report.is_repeat or not runs:  # The originals may not have been kept.
            run = run or History()
            run.add(report)
            runs = [*(other for other in runs[-_MOST_RUNS:] if other is not run), run]
    figures = [run.figures() for run in runs]
    return [
        run for run, own in zip(runs, figures, strict=True) if not any(own < f for f in figures)
    ]


def _starts_warm(report: Report) -> bool:
    """Whether every graph was known already, which only clearing the metrics can bring about."""
    all_were_known = 0 < executions(report) <= count(report, "CachedCompile")
    return all_were_known and "CompileTime" not in report and graphs(report) == 0


def _added_up(reports: Sequence[Report]) -> History:
    history = History(was_cleared=True)
    for report in reports:
        sums = {name: _sum(history.latest.get(name), entry) for name, entry in report.items()}
        earlier = {name: history.latest[name] for name in _PROGRESS if name in history.latest}
        history.add(Report(earlier | sums))
    return history


def _sum(a: Entry | None, b: Entry) -> Entry:
    if a is None:
        return b
    seconds = (span(a) or 0) + (span(b) or 0)
    return Entry(
        count=a.count + b.count,
        total=(a.total or 0) + (b.total or 0) or None,
        rate=(a.count + b.count) / seconds if seconds else None,
        slowest=max(a.slowest or 0, b.slowest or 0) or None,
    )
