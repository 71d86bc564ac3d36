"""What is said about a pasted report besides its findings."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace

from torch_lazuli.diagnosis import Cause, Finding, Site
from torch_lazuli.pasted import history
from torch_lazuli.pasted.evidence import SCALAR_READ, Evidence
from torch_lazuli.pasted.rules.compiles import compile_cost
from torch_lazuli.wording import counted, duration, listed

_CAUSES_WITH_LINES = {Cause.RECOMPILE, Cause.EARLY_READ, Cause.FALLBACK}


def sentences(evidence: Evidence, found: Sequence[Finding]) -> Iterator[str]:
    """What was read, and what in it is in order."""
    causes = {finding.cause for finding in found}
    yield _contents(evidence)
    if len(steps := evidence.history.step_times()) > 2:
        early, late = (
            statistics.median(step.seconds for step in half)
            for half in (steps[1 : len(steps) // 2 + 1], steps[len(steps) // 2 + 1 :])
        )
        if late > 1.5 * early:
            yield f"Steps slow down, from {duration(early)} early on to {duration(late)} later."
    if evidence.graphs and Cause.RECOMPILE not in causes:
        yield _warm_up(evidence)
    if (reads := evidence.count(SCALAR_READ)) and Cause.EARLY_READ not in causes:
        yield f"{counted(reads, 'host read')}: too rare, or too well placed, to matter."
    if evidence.fallbacks and Cause.FALLBACK not in causes:
        yield f"Fallbacks to the CPU are too rare to matter: {listed(list(evidence.fallbacks), 8)}."


def notes(evidence: Evidence, found: Sequence[Finding]) -> Iterator[str]:
    """What the text leaves open."""
    causes, run = {finding.cause for finding in found}, evidence.history
    for what, seconds in evidence.too_slow.items():
        yield (
            f"One {what} took {duration(seconds)}, which points to a very long graph. See that "
            "every loop, in evaluation too, ends its steps with torch_xla.sync()."
        )
    if run.was_cleared:
        yield "The metrics were cleared between reports, so the reports were added up."
    if run.others:
        yield (
            f"The log also holds figures from {counted(run.others, 'other run')} or replica, or "
            "from before the metrics were cleared. This is about the last; of replicas, about the "
            "one that compiled most."
        )
    if run.reports and not history.executions(run.latest) and evidence.names:
        yield "There is no ExecuteTime, so the report seems to be cut short."
    elif evidence.names and run.last_with_barriers() and "MarkStep" not in run.reports[-1]:
        yield "The last report is cut short. What it lacks was taken from the one before."
    if evidence.lacks_barriers and Cause.MISSING_SYNC not in causes and not evidence.is_lazuli:
        yield (
            "This text has no MarkStep, unless it was cut off. PyTorch/XLA needs torch_xla.sync() "
            "after each step; Lazuli does not."
        )
    if Cause.RECOMPILE in causes and len(run.reports) == 1:
        yield "A second report, from later in the run, would show whether the compiles stop."
    if unplaced := [f.cause.title for f in found if f.cause in _CAUSES_WITH_LINES and not f.sites]:
        yield (
            f"To get the source lines of the {listed(unplaced).lower()}, use `lazuli run`, or "
            "paste a log made with PT_XLA_DEBUG=1."
        )


def lines(found: Sequence[Finding]) -> list[Site]:
    """The findings' lines. Reports do not time lines, so each gets a share by its count."""
    result = []
    for finding in found:
        calls = sum(site.count or 0 for site in finding.sites)
        for site in finding.sites:
            has_share = finding.seconds and calls
            seconds = (finding.seconds or 0) * (site.count or 0) / calls if has_share else None
            note = finding.cause.title.lower() + (", time estimated" if seconds else "")
            result.append(replace(site, seconds=seconds, note=note))
    return result


def _contents(evidence: Evidence) -> str:
    forms = []
    if evidence.report_count:
        forms.append(counted(evidence.report_count, "metrics report"))
    has_warnings = evidence.too_slow or len(evidence.history.reports) > evidence.report_count
    if evidence.cpu_calls or has_warnings or (evidence.unlowered_ops and not evidence.events):
        forms.append("the output of pt-xla-profiler")
    if evidence.events:
        forms.append("the output of PT_XLA_DEBUG")
    source = " from PyTorch/XLA" * evidence.is_upstream or " from Lazuli" * evidence.is_lazuli
    figures = [
        counted(count, noun)
        for count, noun in ((evidence.steps, "step"), (evidence.executions, "execution"))
        if count
    ]
    text = f"Read {listed(forms)}{source}"
    text += f": {listed(figures)}" if figures else ""
    return text + (f", over roughly {duration(evidence.seconds)}." if evidence.seconds else ".")


def _warm_up(evidence: Evidence) -> str:
    if evidence.count("CompileTime"):
        text = compile_cost(evidence)
    else:
        text = counted(evidence.graphs, "new graph")
    growth = evidence.history.late_growth(history.graphs)
    if growth and growth[0] == 0:
        text += f". That was warm-up: no graph was new from step {growth[1]:,} to {growth[2]:,}."
    else:
        text += ": too few, too early or too cheap to be more than warm-up."
    if evidence.total("CompileTime") >= 10:
        text += " xr.initialize_cache(folder) saves that time in later runs."
    return text
