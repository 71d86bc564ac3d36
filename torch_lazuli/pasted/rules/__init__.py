"""The rules that turn the evidence of a pasted report into findings."""

from torch_lazuli.diagnosis import Finding
from torch_lazuli.pasted.evidence import Evidence
from torch_lazuli.pasted.rules import barriers, compiles, cpu_calls, delays


def find(evidence: Evidence) -> list[Finding]:
    reads, fallbacks = cpu_calls.early_reads(evidence), cpu_calls.fallbacks(evidence)
    candidates = [
        compiles.recompiles(evidence),
        reads,
        fallbacks,
        barriers.missing_sync(evidence),
        *delays.transfers(evidence, downloads_are_explained=bool(reads or fallbacks)),
        delays.straggler(evidence),
        delays.host(evidence),
    ]
    return [finding for finding in candidates if finding]
