"""Explains the reports that people paste, from PyTorch/XLA of any age and from Lazuli.

reading -> tokens -> reports, stacks -> history -> evidence -> rules, overview
"""

from torch_lazuli.diagnosis import Diagnosis
from torch_lazuli.pasted import overview, rules
from torch_lazuli.pasted.evidence import gather
from torch_lazuli.pasted.reading import UnreadableError, read_text

__all__ = ["UnreadableError", "explain", "read_text"]


def explain(text: str, subject: str = "the report") -> Diagnosis:
    """Diagnoses the run whose reports are in `text`. Raises UnreadableError if there are none."""
    evidence = gather(text)
    if evidence.is_empty:
        raise UnreadableError(
            f"No report was found in {subject}. Lazuli reads the text of met.metrics_report() and "
            "met.short_metrics_report(), and the output of PT_XLA_DEBUG=1. To diagnose a script, "
            "use `lazuli run`."
        )
    found = rules.find(evidence)
    return Diagnosis(
        subject=subject,
        seconds=evidence.seconds,
        overview=list(overview.sentences(evidence, found)),
        findings=found,
        time_split=evidence.time_split,
        steps=evidence.history.step_times(),
        lines=overview.lines(found),
        notes=list(overview.notes(evidence, found)),
        is_conclusive=bool(evidence.steps or evidence.executions),
    )
