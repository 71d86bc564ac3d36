"""What a log tells about one run, whichever of its forms told it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from torch_lazuli.diagnosis import Activity, Site
from torch_lazuli.pasted import history, tokens
from torch_lazuli.pasted.history import History
from torch_lazuli.pasted.reports import Report, ReportReader
from torch_lazuli.pasted.stacks import Event, Origin, StackReader

SCALAR_READ = "aten::_local_scalar_dense"
_UPSTREAM_NAMES = (
    "CreateDataHandles",
    "CreateXlaTensor",
    "DeviceLockWait",
    "TransferFromServerTime",
    "TransferToServerTime",
)
_OTHER_NAMES = ("CachedCompile", "UncachedCompile", "MarkStep", "InboundData", "OutboundData")
_NAME_STARTS = ("aten::", "xla::", "Xrt", "Xla", "Compile", "Execute", "Transfer", "EagerOp")


@dataclass(frozen=True)
class Evidence:
    history: History
    report_count: int
    names: set[str]
    too_slow: dict[str, float]
    unlowered_ops: set[str]
    events: Counter[Event]
    cpu_calls: Counter[tuple[str, Origin]]
    changes: list[str]

    @property
    def report(self) -> Report:
        return self.history.latest

    @property
    def is_empty(self) -> bool:
        has_report = any(
            name.startswith(_NAME_STARTS) or name in _UPSTREAM_NAMES + _OTHER_NAMES
            for name in self.report
        )
        return not any([has_report, self.too_slow, self.unlowered_ops, self.events, self.cpu_calls])

    @cached_property
    def is_upstream(self) -> bool:
        """Whether it must be PyTorch/XLA's. A short report could be from either."""
        return not self.names.isdisjoint(_UPSTREAM_NAMES)

    @cached_property
    def is_lazuli(self) -> bool:
        """Whether it must be Lazuli's: a full report with none of PyTorch/XLA's own names."""
        is_full = {"ExecuteTime", "UncachedCompile"} <= self.names
        has_own_names = not self.names.isdisjoint(("XlaRegionsExecuted", "CollectiveWaitTime"))
        return has_own_names or (is_full and not self.is_upstream)

    @cached_property
    def steps(self) -> int:
        """The number of barriers, or 0."""
        from_blocks = self.count_events(lambda event: not event.is_compile and not event.is_read)
        return history.count(self.report, "MarkStep") or from_blocks

    @cached_property
    def executions(self) -> int:
        return history.executions(self.report) or self.count_events(lambda e: not e.is_compile)

    @cached_property
    def graphs(self) -> int:
        """How many different graphs were seen."""
        return max(
            self.history.peak(history.graphs), self.count_events(lambda event: event.is_compile)
        )

    @cached_property
    def fallbacks(self) -> dict[str, int | None]:
        """The ops that ran on the CPU, the most frequent first, and their counts if known."""
        counted = [name for name in self.report if name.startswith("aten::")]
        counted.sort(key=lambda name: -self.report[name].count)
        named = {f"aten::{op}" for op, _ in self.cpu_calls if names_an_op(op)}
        ops: dict[str, int | None] = {name: self.report[name].count for name in counted}
        ops |= dict.fromkeys(sorted((self.unlowered_ops | named) - ops.keys()))
        ops.pop(SCALAR_READ, None)
        return ops

    @cached_property
    def seconds(self) -> float | None:
        """How long the run lasted, as far as its rates tell."""
        if (elapsed := history.elapsed(self.report)) is None:
            return None
        if self.executions > history.RATE_WINDOW and not self.compiles_all_along:
            return elapsed + self.total("CompileTime")  # The pace of late steps leaves them out.
        return elapsed

    @cached_property
    def compiles_all_along(self) -> bool:
        """Whether there was a new graph for every fourth step or more."""
        return self.graphs >= (self.steps or self.executions) / 4

    @cached_property
    def time_split(self) -> dict[Activity, float]:
        transfers = self.total("TransferToDeviceTime") + self.total("TransferFromDeviceTime")
        split = {
            Activity.EXECUTION: history.execute_seconds(self.report) or 0,
            Activity.COMPILES: self.total("CompileTime"),
            Activity.TRANSFERS: transfers,
            Activity.WAITING: self.total("CollectiveWaitTime") + self.total("CollectiveTime"),
        }
        if self.seconds and split[Activity.EXECUTION]:
            split = {Activity.HOST: self.seconds - sum(split.values()), **split}
        return {activity: seconds for activity, seconds in split.items() if seconds > 0}

    @property
    def lacks_barriers(self) -> bool:
        """Whether much ran with no sign of MarkStep, or of a mode that does without it."""
        needs_none = any(name.startswith(("Dynamo", "RunCachedGraph")) for name in self.names)
        has_steps = self.steps or "MarkStep" in self.names
        return history.executions(self.report) > 2 and not (has_steps or needs_none)

    def count(self, name: str) -> int:
        return history.count(self.report, name)

    def total(self, name: str) -> float:
        return history.total(self.report, name) or 0.0

    def count_events(self, wanted: Callable[[Event], bool]) -> int:
        return sum(count for event, count in self.events.items() if wanted(event))

    def event_sites(self, wanted: Callable[[Event], bool]) -> list[Site]:
        return _sites([(e.origin, n) for e, n in self.events.items() if e.origin and wanted(e)])

    def cpu_call_sites(self, wanted: Callable[[str], bool]) -> list[Site]:
        return _sites([(origin, n) for (op, origin), n in self.cpu_calls.items() if wanted(op)])


def gather(text: str) -> Evidence:
    reports, stacks = ReportReader(), StackReader()
    for token in tokens.scan(text):
        reports.take(token)
        stacks.take(token)
    reports.finish()
    stacks.finish()
    run = history.follow(list(reports.reports))
    report_count = len(run.reports)
    if not history.executions(run.latest) and reports.warnings:
        run = history.follow([*reports.reports, *reports.warnings])
    return Evidence(
        history=run,
        report_count=report_count,
        names=reports.names,
        too_slow=reports.too_slow,
        unlowered_ops=reports.unlowered_ops | stacks.immediate_ops,
        events=stacks.events,
        cpu_calls=stacks.cpu_calls,
        changes=list(stacks.changes),
    )


def names_an_op(label: str) -> bool:
    """Later releases of pt-xla-profiler label every stack with the fallback's own name."""
    return label not in ("", "xla_cpu_fallback", "xla_fallback")


def _sites(origins: list[tuple[Origin, int]]) -> list[Site]:
    """One site per line, the most frequent first."""
    counts: Counter[tuple[str, int]] = Counter()
    first: dict[tuple[str, int], Origin] = {}
    for origin, count in origins:
        counts[origin.frame[:2]] += count
        first.setdefault(origin.frame[:2], origin)
    sites = []
    for place in sorted(counts, key=lambda place: (-counts[place], place)):
        frame, library = first[place]
        sites.append(Site(*frame, count=counts[place], note=library and f"through {library}"))
    return sites
