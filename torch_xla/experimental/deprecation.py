"""Keeps a function's old name working, with one warning."""

import functools
import logging
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


def deprecated(
    module: ModuleType,
    new: Callable[P, R],
    old_name: str | None = None,
    extra_msg: str | None = None,
) -> Callable[P, R]:
    """`new`, which at its first call logs that `module.old_name` has given way to it."""

    @functools.cache
    def warn() -> None:
        old = f"{module.__name__}.{old_name or new.__name__}"
        advice = f"Use {new.__module__}.{new.__name__} instead. {extra_msg or ''}".strip()
        logging.getLogger(__name__).warning("%s is deprecated. %s", old, advice)

    @functools.wraps(new)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        warn()
        return new(*args, **kwargs)

    return call


def mark_deprecated(
    new: Callable[P, R], extra_msg: str | None = None
) -> Callable[[Callable[..., Any]], Callable[P, R]]:
    """A decorator that replaces an old function with `new`."""
    return lambda old: deprecated(sys.modules[old.__module__], new, old.__name__, extra_msg)


def register_deprecated(module: ModuleType, new: Callable[..., Any]) -> None:
    """Gives `module` a deprecated function of the same name as `new`."""
    setattr(module, new.__name__, deprecated(module, new))
