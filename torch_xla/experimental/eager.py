"""Eager mode, in which each op is launched as soon as it is recorded."""

import contextlib
from collections.abc import Iterator

from torch_xla import _lazuli


def eager_mode(enable: bool) -> None:
    """Turns eager mode on or off. It never applies inside `torch_xla.compile`."""
    _lazuli.set_eager_mode(enable)


def is_eager_mode() -> bool:
    """Whether eager mode is on."""
    return _lazuli.is_eager_mode()


@contextlib.contextmanager
def eager_mode_context(enable: bool) -> Iterator[bool]:
    """Turns eager mode on or off for a block, and gives what it was."""
    before = is_eager_mode()
    eager_mode(enable)
    try:
        yield before
    finally:
        eager_mode(before)
