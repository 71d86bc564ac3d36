"""Finds the rank that the others wait for, and what it does meanwhile."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from torch_lazuli.diagnosis import Cause, Finding, Site
from torch_lazuli.live.causes import whereabouts
from torch_lazuli.live.figures import Figures, Tallies, sites_at
from torch_lazuli.wording import counted, duration

# Shares of the loop's time. A delay that no line explains may be the scheduler's doing.
_EXPLAINED = 0.15
_UNEXPLAINED = 0.4
_STALLS = ("loader", "stall_before_upload", "stall")
_WORK = ("region", "library", "fallback", "immediate", "upload", "repeated_upload", "download")


def find(ranks: Sequence[Figures]) -> Iterator[tuple[int, Finding]]:
    """The stragglers. `ranks` may be some of the job's, and need not include them."""
    # A parent process may have used the device too, as rank 0.
    by_rank = {f.rank: f for f in sorted(ranks, key=lambda figures: figures.step_count)}
    for late in sorted({t.subject for r in ranks for t in _waits(r)}):
        rank = int(late)
        waiter = max(ranks, key=lambda figures: _waits(figures, late).usual_seconds)
        waits = _waits(waiter, late)
        straggler = by_rank.get(rank)
        # Ranks that keep pace take turns at being late.
        lost = waits.usual_seconds - (_waits(straggler).usual_seconds if straggler else 0)
        is_habit = lost >= 0.6 * waits.usual_seconds if straggler else waiter.per_step(waits) >= 0.6
        busy = _extra_work(straggler, waiter, waits.steady_seconds) if straggler else []
        limit = _EXPLAINED if busy else _UNEXPLAINED
        if not waiter.recurs(waits) or not is_habit or waiter.share(lost) < limit:
            continue
        finding = Finding(
            Cause.STRAGGLER,
            f"The others wait for rank {rank}: it came last to {counted(waits.times, 'collective')}"
            f", by {duration(waits.steady_seconds / waits.times)} on average.",
            f"Give rank {rank} no more work than the others: share out the data evenly, and move "
            "its logging or saving to an asynchronous step closure. See that it has free cores.",
            waits.times,
            waits.steady_seconds,
            [*busy, *waits.sites(f"rank {waiter.rank} waits here")],
            [] if straggler else [f"`lazuli run` also shows what rank {rank} does meanwhile."],
        )
        yield rank, finding


def _waits(figures: Figures, late: str | None = None) -> Tallies:
    waits = figures.tallies.of("late_rank")
    return Tallies(tally for tally in waits if tally.subject and late in (None, tally.subject))


def _extra_work(straggler: Figures, waiter: Figures, delay: float) -> list[Site]:
    """The lines that explain much of the delay by taking longer on the straggler."""
    extra: dict[str, float] = defaultdict(float)
    for sign, figures in ((1, straggler), (-1, waiter)):
        for line, here in figures.tallies.of(*_STALLS, *_WORK).by_line().items():
            extra[line] += sign * here.usual_seconds
    stalls = straggler.tallies.of(*_STALLS).by_line()
    sites = []
    for line in sorted(extra, key=lambda line: -extra[line])[:3]:
        if extra[line] < 0.25 * delay:
            break
        if line in stalls and 2 * stalls[line].seconds >= extra[line]:
            late = sites_at([line], f"rank {straggler.rank} comes late to this line")
            sites += whereabouts(stalls[line]) or late
        else:
            sites += sites_at([line], f"takes longer on rank {straggler.rank}", seconds=extra[line])
    return sites
