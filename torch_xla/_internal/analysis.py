"""PT_XLA_DEBUG: says why each graph is compiled or run, in the lines that PyTorch/XLA prints."""

import sys
from collections.abc import Iterable, Iterator
from types import FrameType

from torch_lazuli.wording import printable
from torch_xla import _lazuli

_RULE = "=" * 80
_CAUSES = {
    "sync": "user torch_xla.sync",
    "read": "most likely user code trying to access tensor value before torch_xla.sync",
    "detected": "a loop came round, and the step was cut automatically",
    "overfull": "too much work was pending, and the step was cut automatically",
    "replay": "dynamo is executing a compiled program",
    "replicas": "a collective was called, or the update after one began or ended",
}
_STEPS = "torch_xla._internal.steps"
_CALLERS_OF_SYNC = {
    ("torch_xla.distributed.parallel_loader", "__next__"): (
        "torch_xla.sync in parallel loader at step end"
    ),
    ("torch_xla.debug.profiler", "__exit__"): (
        "torch_xla.sync when exiting a profiler StepTrace region"
    ),
    (_STEPS, "__enter__"): (
        "torch_xla.compile clear the pending graph prior calling the target function"
    ),
    (_STEPS, "__exit__"): "torch_xla.compile",
}
_SIZES = (
    "Graph input size",
    "Graph output size",
    "Aliased Input size",
    "Intermediate tensor size",
)


def stack() -> list[FrameType]:
    """The frames that made the cut that is being reported, innermost first, from `sync` on."""
    frames = []
    frame: FrameType | None = sys._getframe(2)  # Past this function and the observer.
    while frame is not None:
        frames.append(frame)
        frame = frame.f_back
    return frames[1:] if frames and frames[0].f_code.co_name == "_launch" else frames


def frame_lines(frames: Iterable[FrameType]) -> list[str]:
    return [
        printable(f"  {f.f_code.co_name} ({f.f_code.co_filename}:{f.f_lineno})") for f in frames
    ]


def graph_hash(cut: _lazuli.CutReport) -> str:
    high, low, _, _ = cut.identity()
    return f"{high:016x}{low:016x}"


def describe(cut: _lazuli.CutReport, frames: list[FrameType], level: int, max_frames: int) -> str:
    """Level 1 describes new graphs, and level 2 every run as well."""
    if cut.cause == "eager":
        return ""
    cause, name = _cause_and_name(cut, frames)
    _, _, inputs, outputs = cut.identity()
    facts = [
        f"  {cause}",
        "Graph Info: ",
        *([f"  Graph Name: {printable(name)}"] if name else []),
        f"  Graph Hash: {graph_hash(cut)}",
        f"  Number of Graph Inputs: {inputs}",
        f"  Number of Graph Outputs: {outputs}",
        *([f"  Changed: {printable(cut.difference)}"] if cut.difference else []),
        "Python Frame Triggered Execution: ",
        *frame_lines(frames[:max_frames]),
        *(["  .........."] if len(frames) > max_frames else []),
    ]
    text = ""
    if cut.is_new:
        text += _block("Compilation Analysis", ["Compilation Cause", *facts])
        text += _block("Post Compilation Analysis", _sizes(cut))
    if level > 1:
        text += _block("Execution Analysis", ["Execution Cause", *facts])
    return text


def _cause_and_name(cut: _lazuli.CutReport, frames: list[FrameType]) -> tuple[str, str]:
    if cut.op:
        return f"{printable(cut.op)} needs its data at once, and runs on the CPU", ""
    for frame in frames if cut.cause == "sync" else []:
        caller = frame.f_globals.get("__name__", ""), frame.f_code.co_name
        if not caller[0].startswith("torch_xla"):
            break
        if cause := _CALLERS_OF_SYNC.get(caller):
            name = frame.f_locals["self"]._name if caller[0] == _STEPS else ""
            return cause, f"{name}_clear_pending" if caller[1] == "__enter__" else name
    return _CAUSES[cut.cause], ""


def _sizes(cut: _lazuli.CutReport) -> Iterator[str]:
    for label, size in zip(_SIZES, cut.footprint(), strict=True):
        yield f"{label}: {size / 2**30:.6f} GB"
    yield "Compiled program size: Unknown GB"


def _block(prefix: str, lines: Iterable[str]) -> str:
    return "\n" + "".join(f"{prefix}: {line}\n" for line in (_RULE, *lines, "-" * 80, _RULE))
