"""Makes a diagnosis of the figures of one process, or of all the processes of a job."""

import dataclasses
import functools
import itertools
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence

from torch_lazuli.diagnosis import Activity, Cause, Diagnosis, Finding, Site, Step
from torch_lazuli.live import causes, stragglers
from torch_lazuli.live.figures import Figures, Tallies, sites_at
from torch_lazuli.wording import counted, duration, share

_LISTED_LINES = 10
_LINE_COSTS = {
    "region": "XLA",
    "library": "libraries",
    "fallback": "fallback",
    "immediate": "fallback",
    "upload": "transfers",
    "repeated_upload": "transfers",
    "download": "transfers",
    "compile_wait": "compiles",
    "loader": "waiting for data",
    "late_rank": "waiting for other ranks",
    "exchange": "collectives",
}
_CUTS = {
    "sync": "at a sync",
    "read": "for a value that the host needed",
    "detected": "when a loop came round",
    "overfull": "because too much was pending",
    "eager": "in eager mode",
    "replay": "for torch.compile",
    "replicas": "around collectives",
}


def diagnose(subject: str, processes: Sequence[Figures]) -> Diagnosis:
    """The findings are those of all processes. The rest describes the first of the busiest."""
    processes = [figures for figures in processes if figures.tallies]
    if not processes:
        return Diagnosis(subject, overview=['Nothing has run on device "xla".'])
    main = max(processes, key=lambda figures: (figures.has_loop, -figures.rank, figures.seconds))
    findings = _findings(processes)
    overview = list(_overview(main))
    if len(processes) > 1:
        overview.append(
            f"{len(processes)} processes used the device. The findings cover all of them, and the "
            f"other figures are rank {main.rank}'s."
        )
    return Diagnosis(
        subject,
        main.seconds,
        overview,
        findings,
        _time_split(main),
        _steps(main),
        _costliest_lines(main),
        list(_notes(main, findings)),
    )


def _findings(processes: Sequence[Figures]) -> list[Finding]:
    late = dict(stragglers.find(processes))
    alike: dict[tuple[Cause, str], list[tuple[int, Finding]]] = defaultdict(list)
    for figures in processes:
        for finding in causes.find(figures):
            place = finding.sites[0].place if finding.sites else ""
            alike[finding.cause, place].append((figures.rank, finding))
    findings = []
    for group in alike.values():
        ranks = sorted({rank for rank, _ in group})
        worst = max((finding for _, finding in group), key=lambda finding: finding.seconds or 0)
        if len(ranks) == 1 and ranks[0] in late:  # It is the reason for the straggling.
            reason = f"On rank {ranks[0]} alone: {worst.summary} {worst.fix}"
            late[ranks[0]] = _with_detail(late[ranks[0]], reason)
        elif len(processes) > 1:
            where = f"On rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks))}."
            findings.append(_with_detail(worst, where))
        else:
            findings.append(worst)
    return [*late.values(), *findings]


def _with_detail(finding: Finding, detail: str) -> Finding:
    return dataclasses.replace(finding, details=[*finding.details, detail])


def _overview(figures: Figures) -> Iterator[str]:
    sentence = f"{counted(figures.step_count, 'step')} in {duration(figures.seconds)}"
    if figures.has_loop:
        median = statistics.median(seconds / count for count, seconds, _ in figures.steps)
        sentence += (
            f": the first took {duration(figures.first_step_seconds)}, and a "
            f"typical one {duration(median)}"
        )
    yield sentence + "."
    if set_up := figures.tallies.of("set_up").seconds:
        yield f"That leaves out {duration(set_up)} of set-up on the host before the first step."
    if cuts := figures.tallies.of("cut").by_subject():
        counts = ", ".join(f"{group.times:,} {_CUTS[cause]}" for cause, group in cuts.items())
        yield f"Launches of recorded work: {counts}."


def _time_split(figures: Figures) -> dict[Activity, float]:
    """What the device did, and while it was idle, what it was waiting for."""
    tallies = figures.tallies
    xla = tallies.of("region").seconds
    starved = filter(
        functools.partial(causes.holds_up, figures),
        tallies.of("stall_before_upload").by_line().values(),
    )
    loading = sum(stalls.steady_seconds for stalls in starved)
    split = {
        Activity.XLA: xla,
        Activity.LIBRARIES: max(figures.device_seconds - xla, 0) + tallies.of("immediate").seconds,
        Activity.COMPILES: tallies.of("compile_wait").seconds,
        Activity.TRANSFERS: tallies.of("upload", "repeated_upload", "download").seconds,
        Activity.WAITING: tallies.of("loader", "late_rank", "exchange").seconds + loading,
    }
    return {Activity.HOST: max(figures.seconds - sum(split.values()), 0), **split}


def _steps(figures: Figures) -> list[Step]:
    numbers = itertools.accumulate(count for count, _, _ in figures.steps)
    return [
        Step(number, seconds / count, compiles)
        for number, (count, seconds, compiles) in zip(numbers, figures.steps, strict=True)
    ]


def _costliest_lines(figures: Figures) -> list[Site]:
    sites = []
    # A stall's own line is only the next to use the device. A single sample may have missed.
    for sampled, stalls in figures.tallies.of("stall", "stall_before_upload").by_subject().items():
        if figures.recurs(stalls):
            sites += sites_at(sampled.split("\n")[:1], "on the host", seconds=stalls.steady_seconds)
    for line, here in figures.tallies.of(*_LINE_COSTS).by_line().items():
        kind, tallies = next(iter(here.by(lambda tally: _LINE_COSTS[tally.cost]).items()))
        sites += sites_at([line], _mostly(kind, tallies), seconds=here.seconds)
    return sorted(sites, key=lambda site: -(site.seconds or 0))[:_LISTED_LINES]


def _mostly(kind: str, tallies: Tallies) -> str:
    ops = tallies.of("library", "fallback", "immediate").by_subject()
    return f"mostly {kind}: {next(iter(ops))}" if ops else f"mostly {kind}"


def _notes(figures: Figures, findings: Sequence[Finding]) -> Iterator[str]:
    if not figures.has_loop:
        yield "There were too few steps to tell a loop from its set-up."
    compiles = figures.tallies.of("compile_wait").seconds
    if compiles > 0.25 * figures.seconds and all(f.cause != Cause.RECOMPILE for f in findings):
        yield (
            f"Compiles took {share(compiles, figures.seconds)} of the run, and are not repeated in "
            "a longer one. XLA_PERSISTENT_CACHE_PATH keeps them for the next."
        )
    reads = figures.tallies.of("closing_read")
    is_found = any(finding.cause == Cause.EARLY_READ for finding in findings)
    if not is_found and figures.recurs(reads) and figures.share(reads.seconds) > 0.1:
        for site in reads.sites()[:1]:
            yield (
                f"Steps end with a read at {site.place}, so the next one is not recorded while the "
                f"device works. If the value is only logged, reading it less often saves up to "
                f"{duration(reads.seconds)}."
            )
