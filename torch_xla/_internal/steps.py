"""Explicit step boundaries."""

from torch_xla import _lazuli


def sync(wait: bool = False, reset_scope: bool = True) -> None:
    """Ends the step: launches all recorded work, and with `wait` blocks until it is done."""
    _lazuli.launch()
    _lazuli.increment_counter("MarkStep", 1)
    if wait:
        _lazuli.wait()
