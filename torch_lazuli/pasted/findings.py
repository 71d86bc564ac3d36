"""The rules that turn the evidence of a pasted report into findings."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from torch_lazuli.diagnosis import Activity, Cause, Finding, Site
from torch_lazuli.pasted import history
from torch_lazuli.pasted.evidence import SCALAR_READ, Evidence, names_an_op
from torch_lazuli.pasted.reports import Report
from torch_lazuli.wording import counted, duration, listed, share, size, spelled

_WARM_UP_GRAPHS = 5
"""Initialization, a first step without optimizer state, later steps, a short batch, evaluation."""
_DATA_DEPENDENT_OPS = ("nonzero", "masked_select", "unique", "bincount", "repeat_interleave")
_MOST_OPS = 8


def find(evidence: Evidence) -> list[Finding]:
    rules = (_recompiles, _early_reads, _fallbacks, _missing_sync, _host)
    found = [finding for rule in rules if (finding := rule(evidence))]
    downloads_are_explained = any(f.cause in (Cause.EARLY_READ, Cause.FALLBACK) for f in found)
    return [*found, *_transfers(evidence, downloads_are_explained)]


def compile_cost(evidence: Evidence) -> str:
    """Such as "16 compiles cost 67.6 s against 4.9 s of execution"."""
    text = counted(evidence.count("CompileTime") or evidence.graphs, "compile")
    if seconds := evidence.total("CompileTime"):
        text += f" cost {duration(seconds)}"
        if executing := history.execute_seconds(evidence.report):
            text += f" against {duration(executing)} of execution"
    return text


def _recompiles(evidence: Evidence) -> Finding | None:
    sites = evidence.event_sites(lambda event: event.is_compile)
    if not _keeps_compiling(evidence, sites):
        return None
    graphs, seconds = evidence.graphs, evidence.total("CompileTime")
    if evidence.steps:
        summary = f"{counted(graphs, 'new graph')} in {counted(evidence.steps, 'step')}."
    elif evidence.executions:
        summary = f"{counted(graphs, 'new graph')} in {counted(evidence.executions, 'execution')}."
    else:
        summary = f"{counted(graphs, 'new graph')}."
    return Finding(
        Cause.RECOMPILE,
        summary=f"{compile_cost(evidence)}. There were {summary}" if seconds else summary,
        fix="Make every step the same graph: pad inputs to a few fixed shapes, drop a short last "
        "batch, and keep Python branches and shapes independent of tensors' values. `lazuli run` "
        "says what changed from one graph to the next.",
        count=graphs,
        seconds=seconds or None,
        sites=[replace(site, note=site.note or "where the graph ended") for site in sites],
        details=list(_recompile_details(evidence)),
    )


def _keeps_compiling(evidence: Evidence, sites: list[Site]) -> bool:
    if growth := evidence.history.late_growth(history.graphs):
        new, first, last = growth
        if new == 0 or evidence.graphs <= _WARM_UP_GRAPHS:
            return False
        if new > 2 and new >= (last - first) / 10:
            return True
    if evidence.graphs <= _WARM_UP_GRAPHS:
        return False
    if sites and not evidence.steps and not evidence.executions:
        return (sites[0].count or 0) > 3  # Only compiles were logged: does one line keep at it?
    if evidence.compiles_all_along:
        return True
    seconds = evidence.total("CompileTime")
    is_costly = seconds >= max(1.0, (history.execute_seconds(evidence.report) or 0) / 2)
    return is_costly and not _compiled_early(evidence)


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
    if evidence.report and not entry:
        yield "None was compiled: Lazuli runs a graph on CPU kernels until it repeats."
        if "UncachedCompile" not in evidence.report:
            yield (
                "This is inferred from the executions that CachedCompile lacks. It does not hold "
                "for PyTorch/XLA under torch.compile, which leaves that counter alone."
            )


def _early_reads(evidence: Evidence) -> Finding | None:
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
    if (copies := evidence.count("InboundData")) > reads and (
        data := evidence.total("InboundData")
    ):
        details.append(f"In all, {copies:,} tensors ({size(data)}) were copied to the host.")
    if not evidence.report and not evidence.fallbacks:
        details.append("An op that falls back to the CPU looks the same without a metrics report.")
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
    """Their number, and the entry that it comes from."""
    scalars, copies = evidence.count(SCALAR_READ), evidence.count("TransferFromDeviceTime")
    if not evidence.fallbacks and scalars < evidence.steps / 2 and copies > scalars:
        return copies, "TransferFromDeviceTime"
    if scalars or evidence.fallbacks:
        return scalars or sum(site.count or 0 for site in sites), SCALAR_READ
    return sum(site.count or 0 for site in sites) or copies, "TransferFromDeviceTime"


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
    return per_step >= (4 if name == SCALAR_READ else float("inf"))


def _late_rate(evidence: Evidence, figure: Callable[[Report], int], otherwise: float) -> float:
    """A figure's growth per step in the later half of the run, if there are reports to compare."""
    if figure(evidence.report) and (growth := evidence.history.late_growth(figure)):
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


def _fallbacks(evidence: Evidence) -> Finding | None:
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
    return Finding(Cause.FALLBACK, summary, fix, calls or None, seconds, sites)


def _missing_sync(evidence: Evidence) -> Finding | None:
    # Counters are listed in order, so with one on each side of it, MarkStep was not cut off.
    is_whole = any(
        name.startswith(("aten::", "xla::", "Uncached")) for name in evidence.names
    ) and ("CreateDataHandles" in evidence.names or "TransferFromServerTime" in evidence.names)
    if "CreateXlaTensor" in evidence.names and "CreateDataHandles" not in evidence.names:
        is_whole = False
    if not is_whole or not lacks_barriers(evidence):
        return None
    return Finding(
        Cause.MISSING_SYNC,
        summary=f"There is no MarkStep: the script never ends a step. All of its "
        f"{evidence.executions:,} executions were forced by reads, so graphs are cut by chance, "
        "grow long, and compute the same values again.",
        fix="Call torch_xla.sync() (formerly xm.mark_step()) after each optimizer step, or wrap "
        "the loader in MpDeviceLoader. Or run it on Lazuli, which finds the end of a step itself.",
    )


def lacks_barriers(evidence: Evidence) -> bool:
    """Whether much was executed with no sign of MarkStep, or of a mode that does without it."""
    needs_none = any(name.startswith(("Dynamo", "RunCachedGraph")) for name in evidence.names)
    has_steps = evidence.steps or "MarkStep" in evidence.names
    return history.executions(evidence.report) > 2 and not (has_steps or needs_none)


def _transfers(evidence: Evidence, downloads_are_explained: bool) -> Iterator[Finding]:
    executing = history.execute_seconds(evidence.report) or 0
    least = max(1.0, (evidence.seconds or 2 * executing) / 4)
    if evidence.total("TransferToDeviceTime") >= least:
        yield _transfer(
            evidence,
            "TransferToDeviceTime",
            "OutboundData",
            "to the device",
            "Upload constants once, outside the loop, and create tensors on the device. Let "
            "MpDeviceLoader upload batches in the background, in the smallest dtype that will do.",
        )
    # A download's time includes the wait for its value.
    if (
        not downloads_are_explained
        and evidence.total("TransferFromDeviceTime") - executing >= least
    ):
        yield _transfer(
            evidence,
            "TransferFromDeviceTime",
            "InboundData",
            "to the host",
            "Reduce results on the device, and copy only what you need, less often.",
        )


def _transfer(evidence: Evidence, time: str, data: str, direction: str, fix: str) -> Finding:
    count, seconds, volume = evidence.count(time), evidence.total(time), evidence.total(data)
    summary = f"{counted(count, 'transfer')} {direction} took {duration(seconds)}"
    summary += f" for {size(volume)}." if volume else "."
    return Finding(Cause.TRANSFER, summary, fix, count, seconds)


def _host(evidence: Evidence) -> Finding | None:
    host = evidence.time_split.get(Activity.HOST, 0)
    if not evidence.seconds or host < max(10.0, 0.6 * evidence.seconds):
        return None
    details = ["A process that sits idle, as a notebook does between cells, looks the same."]
    if ops := sum(e.count for name, e in evidence.report.items() if name.startswith("xla::")):
        tracing = evidence.total("LazyTracing")
        cost = f", which took {duration(tracing)}" if tracing else ""
        details.insert(0, f"Python recorded {counted(ops, 'op')}{cost}.")
    return Finding(
        Cause.HOST,
        summary=f"Most of the roughly {duration(evidence.seconds)} that the report's rates imply "
        f"({share(host, evidence.seconds)}) is in none of these metrics, so it was spent on the "
        "host: in Python, in recording ops, or in loading data.",
        fix="Time the loader by itself, and give it more workers if it is slow. Then profile the "
        "loop with `lazuli run` or py-spy, and look for work that runs on the CPU or on small "
        "tensors one by one.",
        seconds=host,
        details=details,
    )
