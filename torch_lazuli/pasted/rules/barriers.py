"""A loop that never ends a step."""

from torch_lazuli.diagnosis import Cause, Finding
from torch_lazuli.pasted.evidence import Evidence


def missing_sync(evidence: Evidence) -> Finding | None:
    if not (evidence.lacks_barriers and _passes_the_place_of_mark_step(evidence.names)):
        return None
    return Finding(
        Cause.MISSING_SYNC,
        summary=f"There is no MarkStep: the script never ends a step. All of its "
        f"{evidence.executions:,} executions were forced by reads, so graphs are cut by chance, "
        "grow long, and compute the same values again.",
        fix="Call torch_xla.sync() (formerly xm.mark_step()) after each optimizer step, or wrap "
        "the loader in MpDeviceLoader. Or run it on Lazuli, which finds the end of a step itself.",
    )


def _passes_the_place_of_mark_step(names: set[str]) -> bool:
    """Whether this is PyTorch/XLA's, and has names that are listed on both sides of MarkStep."""
    is_full = "CreateXlaTensor" in names or "CreateDataHandles" in names
    before = "CreateDataHandles" if is_full else "TransferFromServerTime"
    return before in names and any(n.startswith(("Uncached", "aten::", "xla::")) for n in names)
