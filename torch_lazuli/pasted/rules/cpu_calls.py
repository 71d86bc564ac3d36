"""Reads and fallbacks, which PyTorch/XLA reports in the same ways."""

from collections.abc import Callable
from dataclasses import replace

from torch_lazuli.diagnosis import Cause, Finding, Site
from torch_lazuli.pasted import history
from torch_lazuli.pasted.evidence import SCALAR_READ, Evidence, names_an_op
from torch_lazuli.pasted.reports import Report
from torch_lazuli.wording import counted, listed, size, spelled

_DATA_DEPENDENT_OPS = ("nonzero", "masked_select", "unique", "bincount", "repeat_interleave")
_MOST_OPS = 8


def early_reads(evidence: Evidence) -> Finding | None:
    sites = _read_sites(evidence)
    reads, name = _count_reads(evidence, sites)
    if not _reads_are_costly(evidence, reads, name, sites):
        return None
    summary = f"{counted(reads, 'host read')} {'comes' if reads == 1 else 'come'} from "
    summary += spelled(len(sites), "line") if sites else "item(), cpu(), print or `if tensor:`"
    details = []
    if 0 < evidence.steps < evidence.executions:
        steps = counted(evidence.steps, "step")
        details.append(f"{steps} were cut into {evidence.executions:,} executions.")
    copies, data = evidence.count("InboundData"), evidence.total("InboundData")
    if copies > reads and data:
        details.append(f"In all, {copies:,} tensors ({size(data)}) were copied to the host.")
    if not evidence.count(SCALAR_READ) and (evidence.fallbacks or not evidence.report_count):
        details.append("Some may be ops that fell back to the CPU. A metrics report would tell.")
    return Finding(
        Cause.EARLY_READ,
        summary=f"{summary}. Each runs the work recorded so far, and waits for it.",
        fix="Keep values on the device: sum losses as tensors, choose with torch.where, and log "
        "every few steps, after the barrier or through xm.add_step_closure.",
        count=reads,
        seconds=_share_of_downloads(evidence, reads),
        sites=sites,
        details=details,
    )


def fallbacks(evidence: Evidence) -> Finding | None:
    ops, calls = evidence.fallbacks, _fallback_calls(evidence.report)
    steps = evidence.steps or evidence.executions
    if not ops or (calls and steps and _late_rate(evidence, _fallback_calls, calls / steps) < 0.1):
        return None
    names = [name if n is None else f"{name} ({counted(n, 'time')})" for name, n in ops.items()]
    summary = f"XLA cannot compile {listed(names, _MOST_OPS)}. "
    if evidence.is_upstream:
        summary += "Each call ends the graph, and takes its tensors to the CPU and back."
    else:
        summary += "Each call runs on PyTorch's CPU kernel, apart from the compiled code."
    fix = "Write it with ops that XLA compiles, or move it out of the step."
    if any(part in name for name in ops for part in _DATA_DEPENDENT_OPS):
        fix += (
            " A result whose shape depends on the data, as that of x[mask] does, also changes the "
            "graphs after it: keep the shape, and mask with torch.where."
        )
    sites = evidence.cpu_call_sites(lambda op: f"aten::{op}" in ops) or _unlabelled_sites(
        evidence, [count for count in ops.values() if count]
    )
    seconds = _share_of_downloads(evidence, calls)
    count = calls or sum(site.count or 0 for site in sites)
    return Finding(Cause.FALLBACK, summary, fix, count or None, seconds, sites)


def _read_sites(evidence: Evidence) -> list[Site]:
    named = evidence.cpu_call_sites(lambda op: f"aten::{op}" == SCALAR_READ)
    if named or (evidence.fallbacks and not evidence.count(SCALAR_READ)):
        return named
    return _unlabelled_sites(evidence, [evidence.count(SCALAR_READ)])


def _unlabelled_sites(evidence: Evidence, counts: list[int]) -> list[Site]:
    """Lines that read or fell back: neither kind of stack says which. `counts` may tell."""
    sites = (
        evidence.cpu_call_sites(lambda op: not names_an_op(op))
        or evidence.event_sites(lambda event: event.is_read and not event.is_compile)
        or evidence.event_sites(lambda event: event.is_read)
    )
    if not evidence.fallbacks or not evidence.count(SCALAR_READ):
        return sites
    theirs = {evidence.count(SCALAR_READ), *evidence.fallbacks.values()} - set(counts)
    sites = [site for site in sites if site.count not in theirs]
    if sum(site.count or 0 for site in sites) == sum(counts) and len(sites) == 1:
        return sites
    return [replace(site, note="a read or a fallback") for site in sites]


def _count_reads(evidence: Evidence, sites: list[Site]) -> tuple[int, str]:
    """Their number, and the entry that follows it through the reports."""
    scalars, at_sites = evidence.count(SCALAR_READ), sum(site.count or 0 for site in sites)
    # cpu() counts only as a download, but so does each argument of a fallback.
    copies = 0 if _fallback_calls(evidence.report) else evidence.count("TransferFromDeviceTime")
    if scalars and scalars >= min(copies, evidence.steps / 2):
        return scalars, SCALAR_READ
    if at_sites and not scalars:
        return at_sites, "TransferFromDeviceTime"
    return copies, "TransferFromDeviceTime"


def _reads_are_costly(evidence: Evidence, reads: int, name: str, sites: list[Site]) -> bool:
    if not evidence.executions and not evidence.steps:
        return reads > 2 or bool(sites)
    if reads <= 2 and evidence.report:
        return False
    steps, executions = evidence.steps, evidence.executions
    if not steps and (whole := evidence.history.last_with_barriers()):
        steps, executions = history.steps(whole), history.executions(whole)
    overall = reads / (steps or executions or 1)
    per_step = _late_rate(evidence, lambda report: history.count(report, name), overall)
    if not steps or not executions:
        return per_step >= 0.25
    if executions >= 1.2 * steps:  # They cut steps in two.
        return per_step >= 0.2
    return name == SCALAR_READ and per_step >= 4  # Many downloads are judged by their time.


def _late_rate(evidence: Evidence, figure: Callable[[Report], int], otherwise: float) -> float:
    """A figure's growth per step in the later half of the run, if there are reports to compare."""
    if growth := evidence.history.late_growth(figure):
        grown, first, last = growth
        return grown / (last - first)
    return otherwise


def _share_of_downloads(evidence: Evidence, calls: int) -> float | None:
    """PyTorch/XLA times reads and fallbacks together, as downloads. Lazuli times neither."""
    if evidence.is_lazuli:
        return None
    everything = evidence.count(SCALAR_READ) + _fallback_calls(evidence.report)
    return evidence.total("TransferFromDeviceTime") * calls / max(everything, calls, 1) or None


def _fallback_calls(report: Report) -> int:
    return sum(e.count for n, e in report.items() if n.startswith("aten::") and n != SCALAR_READ)
