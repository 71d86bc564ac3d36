"""What one process has measured. `csrc/explain/ledger.h` says what each cost is."""

import functools
import linecache
import re
import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from torch_lazuli.diagnosis import Site

K = TypeVar("K", bound=Hashable)

# With fewer steps, a run has no loop to tell from its set-up.
_LOOP_STEPS = 3
_LINE = re.compile(r"(.*?):(\d+)(?: \((in .*?:\d+)\))?(?:, in the backward pass .*)?", re.DOTALL)


@dataclass(frozen=True)
class Tally:
    """All the charges of one cost, line and subject."""

    cost: str
    line: str
    subject: str
    count: int
    seconds: float
    bytes: int
    peak: float
    first_step: int
    last_step: int
    examples: Sequence[tuple[str, str]]


class Tallies(list[Tally]):
    """Tallies, and their sums."""

    @property
    def times(self) -> int:
        return sum(tally.count for tally in self)

    @property
    def seconds(self) -> float:
        return max(sum(tally.seconds for tally in self), 0.0)

    @property
    def bytes(self) -> int:
        return sum(tally.bytes for tally in self)

    @property
    def usual_seconds(self) -> float:
        """Without the largest single charge, which may be a start or a pause of the machine."""
        return max(self.seconds - max((tally.peak for tally in self), default=0.0), 0.0)

    @property
    def steady_seconds(self) -> float:
        """As if that charge had been like the others."""
        return self.usual_seconds * self.times / max(self.times - 1, 1)

    def of(self, *costs: str) -> "Tallies":
        return Tallies(tally for tally in self if tally.cost in costs)

    def by(self, key: Callable[[Tally], K]) -> dict[K, "Tallies"]:
        """Groups, with the costliest first."""
        groups: dict[K, Tallies] = defaultdict(Tallies)
        for tally in self:
            groups[key(tally)].append(tally)
        return dict(sorted(groups.items(), key=lambda group: -group[1].seconds))

    def by_line(self) -> dict[str, "Tallies"]:
        return self.by(lambda tally: tally.line)

    def by_subject(self) -> dict[str, "Tallies"]:
        return self.by(lambda tally: tally.subject)

    def sites(self, note: str = "") -> list[Site]:
        """A site for each line that is known."""
        return [
            site
            for line, group in self.by_line().items()
            for site in sites_at([line], note, group.times, group.seconds)
        ]


@dataclass(frozen=True)
class Figures:
    rank: int
    seconds: float
    first_step_seconds: float
    device_seconds: float
    tallies: Tallies
    steps: Sequence[tuple[int, float, int]]
    """Runs of steps: their number, their seconds, and the compiles that they took on."""

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> "Figures":
        tallies = Tallies(Tally(**tally) for tally in fields["tallies"] if tally["count"] > 0)
        # Set-up can dwarf a short run, and is left out of it.
        set_up = tallies.of("set_up").seconds
        steps = [tuple(group) for group in fields["steps"]]
        if steps:
            count, seconds, compiles = steps[0]
            steps[0] = count, max(seconds - set_up, 0), compiles
        return cls(
            fields["rank"],
            max(fields["seconds"] - set_up, 0),
            max(fields["first_step_seconds"] - set_up, 0),
            fields["device_seconds"],
            tallies,
            steps,
        )

    @functools.cached_property
    def step_count(self) -> int:
        return sum(count for count, _, _ in self.steps)

    @property
    def has_loop(self) -> bool:
        return self.step_count >= _LOOP_STEPS

    @functools.cached_property
    def loop_seconds(self) -> float:
        """The run without its first step and its first compiles."""
        if not self.has_loop:
            return self.seconds
        quiet = [seconds / count for count, seconds, compiles in self.steps[1:] if not compiles]
        if 2 * len(quiet) < len(self.steps):
            return self.seconds - self.first_step_seconds
        after_steps = self.seconds - sum(seconds for _, seconds, _ in self.steps)
        return statistics.fmean(quiet) * self.step_count + after_steps

    def recurs(self, tallies: Tallies) -> bool:
        """Whether these are part of a loop, rather than of setting up or of finishing."""
        if not self.has_loop:
            return tallies.times >= 20 and tallies.seconds >= 0.002
        if tallies.times < _LOOP_STEPS:
            return False
        span = max(t.last_step for t in tallies) - min(t.first_step for t in tallies)
        is_own_loop = tallies.times >= 200 and tallies.seconds >= 0.1 * self.seconds
        return span >= _LOOP_STEPS - 1 or is_own_loop

    def share(self, seconds: float) -> float:
        return seconds / self.loop_seconds if self.loop_seconds > 0 else 0.0

    def per_step(self, tallies: Tallies) -> float:
        return tallies.times / max(self.step_count, 1)


def sites_at(
    lines: Iterable[str], note: str = "", count: int | None = None, seconds: float | None = None
) -> list[Site]:
    """The sites for lines as the core writes them. An unknown line has none."""
    sites = []
    for match in filter(None, map(_LINE.fullmatch, lines)):
        file, number = match[1], int(match[2])
        source = linecache.getline(file, number).strip()
        remarks = ", ".join(filter(None, (note, match[3])))
        sites.append(Site(file, number, source=source, count=count, seconds=seconds, note=remarks))
    return sites
