"""Flags for XLA's compiler that a program sets as it runs."""

from collections.abc import Mapping

from torch_xla import _lazuli

_current: dict[str, str] = {}


def set_custom_compile_options(options: Mapping[str, object]) -> None:
    """Gives XLA these flags, over those of `XLA_FLAGS`, until the next call. `{}` clears them.

    They hold for the whole process. A change finishes all work, and every graph is compiled again.
    """
    global _current
    flags = {
        name: str(value).lower() if isinstance(value, bool) else str(value)
        for name, value in options.items()
    }
    if flags != _current:
        _lazuli.set_compile_flags(flags)
        _current = flags
