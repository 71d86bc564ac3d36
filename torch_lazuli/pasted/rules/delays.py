"""Time that went to transfers, to other replicas, or to nothing that is measured."""

import math
from collections.abc import Iterator

from torch_lazuli.diagnosis import Activity, Cause, Finding
from torch_lazuli.pasted import history
from torch_lazuli.pasted.evidence import Evidence
from torch_lazuli.wording import counted, duration, share, size


def transfers(evidence: Evidence, downloads_are_explained: bool) -> Iterator[Finding]:
    executing = history.execute_seconds(evidence.report) or 0
    least = max(1.0, (evidence.seconds or 2 * executing or math.inf) / 4)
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


def straggler(evidence: Evidence) -> Finding | None:
    waiting = evidence.total("CollectiveWaitTime")
    if waiting < max(1.0, (evidence.seconds or math.inf) / 4):
        return None
    return Finding(
        Cause.STRAGGLER,
        summary=f"This replica waited {duration(waiting)} for others to reach its collectives.",
        fix="Give every replica the same work, and keep logging and checkpoints on one rank rare. "
        "`lazuli run` names the rank that is late, and its line.",
        count=evidence.count("CollectiveWaitTime"),
        seconds=waiting,
    )


def host(evidence: Evidence) -> Finding | None:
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
