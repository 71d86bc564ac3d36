"""What Lazuli offers beyond PyTorch/XLA's API."""

from torch_lazuli.diagnosis import Diagnosis
from torch_lazuli.live.figures import Figures
from torch_lazuli.live.summary import diagnose
from torch_xla import _lazuli
from torch_xla._internal import figures as _figures
from torch_xla._internal.buckets import Buckets as Buckets
from torch_xla._internal.quantization import quantize as quantize
from torch_xla._internal.replicas.threads import spawn_threads as spawn_threads


def explain(reset: bool = False) -> Diagnosis:
    """Says what has slowed this process down so far, and what to change. Print the result.

    It launches nothing, and waits neither for the device nor for other replicas. With `reset`, the
    next call covers only what happens after this one.
    """
    figures = Figures.from_dict(_figures.current())
    if reset:
        _lazuli.reset_figures()
    return diagnose("this process", [figures])


def wait_for_compiles() -> None:
    """Compiles every graph that has repeated so far, so that later steps run at full speed."""
    _lazuli.wait_for_compiles()


def lowered_ops() -> list[str]:
    """The ATen ops that XLA can compile. Any other op runs on PyTorch's CPU kernel."""
    return _lazuli.lowered_ops()
