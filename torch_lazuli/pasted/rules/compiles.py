"""Tells recompiles from warm-up."""

from collections.abc import Iterator
from dataclasses import replace

from torch_lazuli.diagnosis import Cause, Finding, Site
from torch_lazuli.pasted import history
from torch_lazuli.pasted.evidence import Evidence
from torch_lazuli.wording import counted, duration

_WARM_UP_GRAPHS = 5
"""Initialization, a first step without optimizer state, later steps, a short batch, evaluation."""
_MOST_EARLY_GRAPHS = 30


def recompiles(evidence: Evidence) -> Finding | None:
    sites = evidence.event_sites(lambda event: event.is_compile)
    if not _keeps_compiling(evidence, sites):
        return None
    graphs, seconds = evidence.graphs, evidence.total("CompileTime")
    summary = counted(graphs, "new graph")
    if evidence.steps:
        summary += f" in {counted(evidence.steps, 'step')}"
    elif evidence.executions:
        summary += f" in {counted(evidence.executions, 'execution')}"
    return Finding(
        Cause.RECOMPILE,
        summary=f"{summary}: {compile_cost(evidence)}." if seconds else f"{summary}.",
        fix="Make every step the same graph: pad inputs to a few fixed shapes, drop a short last "
        "batch, and keep Python branches and shapes independent of tensors' values. `lazuli run` "
        "says what changed from one graph to the next.",
        count=graphs,
        seconds=seconds or None,
        sites=[replace(site, note=site.note or "where the graph ended") for site in sites],
        details=list(_recompile_details(evidence)),
    )


def compile_cost(evidence: Evidence) -> str:
    """Such as "16 compiles cost 67.6 s against 4.9 s of execution"."""
    text = counted(evidence.count("CompileTime") or evidence.graphs, "compile")
    if seconds := evidence.total("CompileTime"):
        text += f" cost {duration(seconds)}"
        if executing := history.execute_seconds(evidence.report):
            text += f" against {duration(executing)} of execution"
    return text


def _keeps_compiling(evidence: Evidence, sites: list[Site]) -> bool:
    if growth := evidence.history.late_growth(history.graphs):
        new, first, last = growth
        if new == 0 or evidence.graphs <= _WARM_UP_GRAPHS:
            return False
        if new > 2 and new >= (last - first) / 10:
            return True
    if evidence.graphs <= _WARM_UP_GRAPHS:
        return False
    if sites and not evidence.report and (sites[0].count or 0) <= 3:
        return False  # No line keeps at it.
    if evidence.compiles_all_along:
        return True
    if not (seconds := evidence.total("CompileTime")):
        return evidence.graphs >= (evidence.steps or evidence.executions) / 10
    is_costly = seconds >= max(1.0, (history.execute_seconds(evidence.report) or 0) / 2)
    return is_costly and (evidence.graphs > _MOST_EARLY_GRAPHS or not _compiled_early(evidence))


def _compiled_early(evidence: Evidence) -> bool:
    """Whether the last compile came in the first quarter of the run, not counting compiles."""
    span, seconds = history.span(evidence.report["CompileTime"]), evidence.total("CompileTime")
    return bool(span and evidence.seconds and span - seconds < (evidence.seconds - seconds) / 4)


def _recompile_details(evidence: Evidence) -> Iterator[str]:
    yield from (f"Changed: {change}" for change in evidence.changes[-3:])
    entry = evidence.report.get("CompileTime")
    if growth := evidence.history.late_growth(history.graphs):
        new, first, last = growth
        yield f"It has not stopped: {new:,} more came between step {first:,} and step {last:,}."
    elif entry and (span := history.span(entry)) and entry.count <= history.RATE_WINDOW:
        yield f"They were spread over {duration(span)}."
    if entry and entry.slowest and entry.count <= 100:  # Then the 99th percentile is the maximum.
        yield f"The slowest took {duration(entry.slowest)}."
    if evidence.report and not entry and not evidence.is_upstream:
        yield "None was compiled: Lazuli runs a graph on CPU kernels until it repeats."
        if "UncachedCompile" not in evidence.report:
            yield (
                "This is inferred from the executions that CachedCompile lacks. It does not hold "
                "for PyTorch/XLA under torch.compile, which leaves that counter alone."
            )
