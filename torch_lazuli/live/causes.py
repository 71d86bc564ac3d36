"""Finds what slows one process down. Shares are of the time in its loop."""

import dataclasses
from collections.abc import Iterator

from torch_lazuli.diagnosis import Cause, Finding, Site
from torch_lazuli.live.figures import Figures, Tallies, sites_at
from torch_lazuli.wording import counted, duration, size

# What no healthy loop does is reported even if it costs little.
_TRACE = 0.001
_SMALL = 0.03
_NOTABLE = 0.1
# Every loop loads and uploads its batches.
_LARGE = 0.2

_BULK_BYTES = 32 * 1024
_MANY_PER_STEP = 16
_WARM_UP_STEPS = 5
_SLOW_BATCH_SECONDS = 0.002
_LONG_STALL_SECONDS = 0.05
_TINY_STEP_SECONDS = 60e-6
_MANY_LAUNCHES = 200
_MANY_GROWTHS = 16
_MANY_PAUSES = 20

_PREALLOCATE = (
    "Make the tensor once, at its full length, and write each new part into it with `index_copy_`, "
    "as a static cache does. Or keep the parts in a list, and join them at the end."
)
_RECOMPILE_FIXES = {
    "growth": _PREALLOCATE,
    "shape": "Keep the shapes the same from step to step: pad to a few fixed sizes and mask the "
    "padding, as `MpDeviceLoader(..., buckets=torch_xla.lazuli.Buckets(lengths, fill))` does, and "
    "pass `drop_last=True` to the loader.",
    "layout": "Keep its dtype and strides the same in every step, with `to` or `contiguous`.",
    "argument": "Keep that argument the same in every step, or limit it to a few values.",
    "ops": "Record the same ops in every step: give loops a fixed length, and replace a Python "
    "branch, such as one that skips a layer, by `torch.where` or a mask. If the branch must stay, "
    "end each step with `torch_xla.sync()`, so that fewer graphs come of it.",
    "outputs": "Keep the same tensors alive at the end of every step.",
}


def find(figures: Figures) -> list[Finding]:
    fallbacks = list(_fallbacks(figures))
    findings = [*_reads(figures), *_uploads(figures), *_idleness(figures)]
    findings += [*_tiny_steps(figures), *_growths(figures)]
    for recompiles in _recompiles(figures):
        for i, fallback in enumerate(fallbacks):
            if _places(fallback)[:1] == _places(recompiles)[:1]:
                fallbacks[i] = _with_consequence(fallback, recompiles)
                break
        else:
            findings.append(recompiles)
    return findings + fallbacks


def _places(finding: Finding) -> list[str]:
    return [site.place for site in finding.sites]


def _with_consequence(fallback: Finding, recompiles: Finding) -> Finding:
    return dataclasses.replace(
        fallback,
        seconds=(fallback.seconds or 0) + (recompiles.seconds or 0),
        details=[
            *fallback.details,
            f"Its result changes shape, which causes recompiles. {recompiles.summary}",
        ],
    )


def _recompiles(figures: Figures) -> Iterator[Finding]:
    for kind, changes in figures.tallies.of("recompile").by_subject().items():
        # A loop's first steps, and its turns to validation, differ in their ops too.
        lines = [g for g in changes.by_line().values() if g.times >= 2]
        changes = Tallies(tally for group in lines for tally in group)
        if changes.times < (5 if kind in ("ops", "outputs") else 3):
            continue
        if not figures.recurs(changes) and (figures.has_loop or changes.times < 8):
            continue
        # In eager mode the first steps alone have many graphs that are alike.
        is_eager = "eager" in figures.tallies.of("cut").by_subject()
        if is_eager and max(tally.last_step for tally in changes) < _WARM_UP_STEPS:
            continue
        if figures.share(changes.seconds) < _SMALL and figures.per_step(changes) < _LARGE:
            continue
        examples = [example for tally in changes for example in tally.examples]
        first_uses = dict.fromkeys(line for _, line in examples[:1] if line != changes[0].line)
        yield Finding(
            Cause.RECOMPILE,
            f"{counted(changes.times, 'graph')} differed from the nearest earlier one, as in "
            f'"{examples[0][0]}".',
            _RECOMPILE_FIXES[kind],
            changes.times,
            changes.seconds,
            [*changes.sites("changes here"), *sites_at(first_uses, "first used here")],
            [
                *(f'Also "{text}".' for text, _ in examples[1:4]),
                "The time is that of checking, planning and compiling the new graphs. A graph that "
                "is not compiled also runs more slowly.",
            ],
        )


def _growths(figures: Figures) -> Iterator[Finding]:
    """Where each size is compiled, the recompiles cost more, and are the finding."""
    if "growth" in figures.tallies.of("recompile").by_subject():
        return
    lines = figures.tallies.of("growth").by_line().items()
    growths = {line: here.times for line, here in lines if here.times >= _MANY_GROWTHS}
    copies = Tallies(t for t in figures.tallies.of("library", "region") if t.line in growths)
    if figures.share(copies.usual_seconds) >= _LARGE:
        yield Finding(
            Cause.GROWTH,
            f"`cat` made a tensor longer {counted(max(growths.values()), 'time')}, and copied all "
            "of it each time. So each step takes longer than the one before.",
            _PREALLOCATE,
            sum(growths.values()),
            copies.seconds,
            copies.sites("grows here"),
        )


def _fallbacks(figures: Figures) -> Iterator[Finding]:
    tallies = figures.tallies.of("fallback", "immediate", "immediate_wait")
    for here in tallies.by_line().values():
        calls = here.of("fallback", "immediate")
        if not figures.recurs(calls) or figures.share(here.seconds) < _TRACE:
            continue
        op, *others = here.by_subject()
        details = [f"So does {other}, at this line or in its backward pass." for other in others]
        if waits := here.of("immediate_wait"):
            details.append(f"Waiting for the device took {duration(waits.seconds)} of the time.")
        if here.of("immediate"):
            what = "needs its data at once, so it stops the step and runs on the CPU"
            fix = (
                "Use ops whose shapes do not depend on data, such as `torch.where` or a product "
                "with a mask in place of `nonzero`, `unique` or `x[mask]`. Write a custom op as "
                "plain PyTorch ops. Or do this less often."
            )
        else:
            what = "has no XLA lowering for these arguments, and falls back to the CPU kernel"
            fix = (
                "Write it with ops that `torch_xla.lazuli.lowered_ops()` lists, which can be "
                "fused, or call it less often."
            )
        summary = f"{op} {what}: {counted(calls.times, 'call')}."
        sites = sites_at([here[0].line], "", calls.times, here.seconds)
        yield Finding(Cause.FALLBACK, summary, fix, calls.times, here.seconds, sites, details)


def _reads(figures: Figures) -> Iterator[Finding]:
    """A line that copies much is a transfer, and one that copies little is a read."""
    bulky, small = Tallies(), Tallies()
    reads = figures.tallies.of("early_read", "extra_read", "closing_read", "download")
    for here in reads.by_line().values():
        copies = here.of("download")
        is_frequent = figures.recurs(copies) and figures.per_step(copies) >= _MANY_PER_STEP
        if copies.bytes >= _BULK_BYTES * copies.times:
            bulky += here if figures.recurs(copies) else []
        elif is_frequent or figures.recurs(here.of("early_read", "extra_read")):
            small += here.of("early_read", "extra_read", "download")
    if bulky and figures.share(bulky.usual_seconds) >= (
        _TRACE if bulky.of("early_read") else _SMALL
    ):
        yield _downloads(bulky)
    is_habit = figures.recurs(small.of("early_read")) or figures.per_step(small.of("download")) >= 3
    if small and figures.share(small.usual_seconds) >= (_TRACE if is_habit else _LARGE):
        yield _early_reads(figures, small)
    else:
        yield from _pauses(figures, set(bulky.by_line()))


def _pauses(figures: Figures, explained: set[str]) -> Iterator[Finding]:
    """A read after the update splits no step, but the next one is recorded on an idle device."""
    pauses = Tallies(t for t in figures.tallies.of("pause") if t.line not in explained)
    if pauses.times >= _MANY_PAUSES and figures.share(pauses.usual_seconds) >= _LARGE:
        yield Finding(
            Cause.EARLY_READ,
            f"A value was read right after the update in {counted(pauses.times, 'step')}. Python "
            "waits for the step there, and the device then waits while the next one is recorded.",
            "Add the values up on the device, and read the sum once in many steps.",
            pauses.times,
            pauses.seconds,
            pauses.sites(),
        )


def _early_reads(figures: Figures, reads: Tallies) -> Finding:
    copies = reads.of("download")
    return Finding(
        Cause.EARLY_READ,
        f"{counted(copies.times, 'value')} were read on the host before the step was over"
        f"{_per_step(figures, copies)}. Python and the device then wait for each other.",
        "Keep the values on the device: add them up there, or branch with `torch.where`. Read "
        "them together after the optimizer's step, or in `xm.add_step_closure`.",
        copies.times,
        reads.seconds,
        _read_sites(reads),
        [f"These transfers copied {size(copies.bytes)}."]
        if copies.bytes > 8 * copies.times
        else [],
    )


def _downloads(reads: Tallies) -> Finding:
    copies, early = reads.of("download"), reads.of("early_read", "extra_read")
    return Finding(
        Cause.TRANSFER,
        f"{size(copies.bytes)} were copied from the device to the host, in "
        f"{counted(copies.times, 'transfer')}.",
        "Keep the tensor on the device and work on it there, reduce it before copying it, or copy "
        "it less often.",
        copies.times,
        reads.seconds,
        _read_sites(reads),
        [f"{early.times:,} of them were early reads, which split the step."] if early else [],
    )


def _read_sites(reads: Tallies) -> list[Site]:
    return [
        site
        for line, here in reads.by_line().items()
        for site in sites_at([line], "", here.of("download").times, here.seconds)
    ]


def _tiny_steps(figures: Figures) -> Iterator[Finding]:
    """Recording an op costs what eager's dispatch does, so the launches are what is lost."""
    launches = figures.tallies.of("cut")
    forced = launches.by_subject().get("read", Tallies())
    if forced.times < max(_MANY_LAUNCHES, 0.8 * launches.times):
        return
    work = figures.device_seconds / launches.times
    reads = figures.tallies.of("download")
    # A tiny step runs within its launch.
    lost = forced.usual_seconds + reads.usual_seconds - figures.device_seconds
    if work < _TINY_STEP_SECONDS and figures.share(lost) >= _NOTABLE:
        yield Finding(
            Cause.TINY_STEPS,
            f'This loop is probably slower than on "cpu". It launched and read '
            f"{counted(forced.times, 'step')} of {duration(work)} each, which is too little work "
            f"to repay the {duration(lost / forced.times)} that the host spends on doing so.",
            'Batch the inputs, or read less often. Or keep this model on "cpu".',
            forced.times,
            lost,
            forced.sites("reads a value"),
        )


def _uploads(figures: Figures) -> Iterator[Finding]:
    for here in figures.tallies.of("upload", "repeated_upload").by_line().values():
        if not figures.recurs(here):
            continue
        share = figures.share(here.usual_seconds)
        repeated = here.of("repeated_upload")
        summary = (
            f"{size(here.bytes)} were copied to the device, in {counted(here.times, 'transfer')}"
            f"{_per_step(figures, here)}."
        )
        if 2 * repeated.bytes > here.bytes:
            is_large = repeated.bytes >= 2**20 * repeated.times
            limit = _TRACE if is_large else _NOTABLE
            summary += " It is the same tensor each time."
            fix = "Move it to the device once, before the loop, or register it as a buffer."
        elif figures.per_step(here) >= _MANY_PER_STEP:
            limit = _SMALL
            fix = "Stack the pieces on the host and copy them at once, or make them on the device."
        else:
            limit = _NOTABLE if here.bytes >= 2**22 * figures.step_count else _LARGE
            fix = (
                "Copy in the background with `MpDeviceLoader`, keep the data on the device, or "
                "send it in a smaller dtype."
            )
        if share >= limit:
            yield Finding(Cause.TRANSFER, summary, fix, here.times, here.seconds, here.sites())


def holds_up(figures: Figures, waits: Tallies) -> bool:
    """Whether the device's idle times at one line matter."""
    if not figures.recurs(waits) or figures.share(waits.usual_seconds) < _LARGE:
        return False
    each = waits.steady_seconds / waits.times
    if waits.of("loader"):
        return each >= _SLOW_BATCH_SECONDS
    # On a busy machine the scheduler causes stalls too, but short ones, and not in every step.
    is_regular = figures.per_step(waits) >= 0.75 and waits.steady_seconds >= _LONG_STALL_SECONDS
    return each >= (2 * _SLOW_BATCH_SECONDS if is_regular else _LONG_STALL_SECONDS)


def _idleness(figures: Figures) -> Iterator[Finding]:
    """Times at which the device had nothing to do, because the host was busy or asleep."""
    for waits in figures.tallies.of("loader", "stall_before_upload").by_line().values():
        if not holds_up(figures, waits):
            continue
        if waits.of("loader"):
            sites = waits.sites("waits for a batch") + whereabouts(waits)
        else:
            sites = whereabouts(waits) + waits.sites("uploads the batch")
        yield Finding(
            Cause.STARVED_LOADER,
            f"The device sat idle while the host was loading data, for "
            f"{duration(waits.steady_seconds / waits.times)} per batch.",
            "Load in parallel, with `num_workers` in the `DataLoader` and `MpDeviceLoader` around "
            "it. Or make a sample cheaper: preprocess once, and cache the result.",
            waits.times,
            waits.steady_seconds,
            _distinct(sites),
        )
    for waits in figures.tallies.of("stall").by_line().values():
        if not holds_up(figures, waits):
            continue
        yield Finding(
            Cause.HOST,
            f"The device sat idle while Python did other work, for "
            f"{duration(waits.steady_seconds / waits.times)} at a time.",
            "Do that work less often, on the device, or on another thread, as with "
            "`xm.add_step_closure(..., run_async=True)`.",
            waits.times,
            waits.steady_seconds,
            _distinct(whereabouts(waits) + waits.sites("the device is next used here")),
        )


def whereabouts(waits: Tallies) -> list[Site]:
    """The line at which a sampler found the host most during `waits`, after its loop if any."""
    line, _, loop = next(filter(None, waits.by_subject()), "").partition("\n")
    loops = [] if loop == line else [loop]
    return sites_at(loops, "waits for an item") + sites_at([line], "the time is spent here")


def _distinct(sites: list[Site]) -> list[Site]:
    first = {site.place: site for site in reversed(sites)}
    return [site for site in sites if first[site.place] is site]


def _per_step(figures: Figures, tallies: Tallies) -> str:
    rate = figures.per_step(tallies)
    return f", {rate:,.0f} per step" if figures.has_loop and rate >= 1.5 else ""
