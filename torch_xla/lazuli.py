"""What Lazuli offers beyond PyTorch/XLA's API."""

from torch_xla import _lazuli


def wait_for_compiles() -> None:
    """Compiles every graph that has repeated so far, so that later steps run at full speed."""
    _lazuli.wait_for_compiles()


def lowered_ops() -> list[str]:
    """The ATen ops that XLA can compile. Any other op runs on PyTorch's CPU kernel."""
    return _lazuli.lowered_ops()
