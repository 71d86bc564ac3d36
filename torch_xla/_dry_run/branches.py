"""Finds the branches of a user's code that test a plain NaN, which `float(loss)` has to give."""

import ast
import functools
import linecache
import math
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import numpy

from torch_xla import _lazuli


def is_in_condition(frame: FrameType) -> bool:
    """Whether the user's innermost line at or around `frame` is part of a condition."""
    own = next(filter(_is_users, _stack(frame)), None)
    return own is not None and own.f_lineno in _conditions(own.f_code.co_filename)


def watch(frame: FrameType, on_branch: Callable[[], object]) -> None:
    """From now on, calls `on_branch` at a condition in which a variable holds NaN."""

    def on_line(frame: FrameType, event: str, _: object) -> Any:
        names = (
            _conditions(frame.f_code.co_filename).get(frame.f_lineno, ()) if event == "line" else ()
        )
        if any(_is_plain_nan(frame.f_locals.get(x, frame.f_globals.get(x))) for x in names):
            on_branch()
        return on_line

    sys.settrace(lambda frame, *_: on_line if _is_users(frame) else None)
    for each in filter(_is_users, _stack(frame)):
        each.f_trace = on_line


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back


_authors: dict[str, bool] = {}


def _is_users(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    if file not in _authors:
        _authors[file] = _lazuli.users_line(frame).startswith(f"{file}:")
    return _authors[file]


def _is_plain_nan(value: object) -> bool:
    is_number = type(value) is float or isinstance(value, numpy.floating)
    is_array = type(value) is numpy.ndarray and value.size == 1 and value.dtype.kind == "f"
    return (is_number or is_array) and math.isnan(numpy.asarray(value).item())


@functools.cache
def _conditions(file: str) -> dict[int, set[str]]:
    """The lines that hold the test of a branch, with the variables whose values each depends on."""
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except SyntaxError:
        return {}
    found: dict[int, set[str]] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.If | ast.While | ast.IfExp | ast.Assert):
            for line in range(node.test.lineno, (node.test.end_lineno or 0) + 1):
                found.setdefault(line, set()).update(_tested(node.test))
    return found


def _tested(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Name):
        yield node.id
    elif not (isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Is | ast.IsNot)):
        for child in ast.iter_child_nodes(node):
            yield from _tested(child)
