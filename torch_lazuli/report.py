"""What is known about why a run was slow, whether it was watched or read from a report."""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


class Cause(enum.Enum):
    """Why time was lost. The values are part of the JSON format."""

    RECOMPILE = "recompile"
    EARLY_READ = "early_read"
    FALLBACK = "fallback"
    TRANSFER = "transfer"
    STARVED_LOADER = "starved_loader"
    STRAGGLER = "straggler"
    MISSING_SYNC = "missing_sync"
    HOST = "host"
    TINY_STEPS = "tiny_steps"
    GROWTH = "growth"

    @property
    def title(self) -> str:
        return _TITLES[self]


_TITLES = {
    Cause.RECOMPILE: "Recompiles",
    Cause.EARLY_READ: "Early reads",
    Cause.FALLBACK: "Fallbacks",
    Cause.TRANSFER: "Transfers",
    Cause.STARVED_LOADER: "Starved loader",
    Cause.STRAGGLER: "Straggling rank",
    Cause.MISSING_SYNC: "No step barrier",
    Cause.HOST: "Time on the host",
    Cause.TINY_STEPS: "Tiny steps",
    Cause.GROWTH: "Growing tensor",
}


class Activity(enum.Enum):
    """Where time goes. The values are part of the JSON format."""

    HOST = "host"
    XLA = "xla"
    LIBRARIES = "libraries"
    EXECUTION = "execution"  # XLA and libraries together, where a report does not tell them apart.
    COMPILES = "compiles"
    TRANSFERS = "transfers"
    WAITING = "waiting"

    @property
    def title(self) -> str:
        return "XLA" if self is Activity.XLA else self.value.capitalize()


@dataclass(frozen=True)
class Site:
    """A line of the user's source, and what happened there."""

    file: str
    line: int
    function: str = ""
    source: str = ""
    """The line's text, if the file could be read."""
    count: int | None = None
    seconds: float | None = None
    note: str = ""

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True)
class Finding:
    """One thing to change. A figure that is not known is None."""

    cause: Cause
    summary: str
    """One sentence that says what happened."""
    fix: str
    count: int | None = None
    seconds: float | None = None
    sites: Sequence[Site] = ()
    """The lines responsible, the most important first."""
    details: Sequence[str] = ()


@dataclass(frozen=True)
class Step:
    """A step, or the mean of the steps since the one listed before it."""

    number: int
    seconds: float
    compiles: int = 0


@dataclass(frozen=True)
class Report:
    """The findings and the lines are kept with the costliest first."""

    subject: str
    """The script that ran, or the file that was read."""
    seconds: float | None = None
    overview: Sequence[str] = ()
    """A few sentences about the run as a whole."""
    findings: Sequence[Finding] = ()
    time_split: Mapping[Activity, float] = field(default_factory=dict)
    """Seconds. Threads overlap, so these may add up to more than the run took."""
    steps: Sequence[Step] = ()
    lines: Sequence[Site] = ()
    notes: Sequence[str] = ()
    """What could not be measured or read, and how to find out more."""
    is_conclusive: bool = True
    """Whether enough was seen for the lack of findings to mean that nothing is wrong."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "findings", sorted(self.findings, key=_cost, reverse=True))
        object.__setattr__(self, "lines", sorted(self.lines, key=_cost, reverse=True))


def _cost(item: Finding | Site) -> tuple[float, int]:
    return item.seconds or 0.0, item.count or 0
