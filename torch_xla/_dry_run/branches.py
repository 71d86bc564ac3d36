"""Finds the branches of a user's code that test a plain NaN, which `float(loss)` has to give."""

import ast
import contextlib
import functools
import inspect
import linecache
import math
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import numpy
from torch._compile import _disable_dynamo

from torch_xla import _lazuli

_Pick = Callable[[ast.AST], ast.expr | None]


def is_in_condition(frame: FrameType) -> bool:
    """Whether the user's innermost code at or around `frame` is evaluating a condition."""
    own = next(filter(_is_users, _stack(frame)), None)
    return own is not None and _is_in(own, _condition_of)


def is_formatting(frame: FrameType) -> bool:
    """Whether it is in a `"%d" % x`, or in a `min` or a `max`, outside any condition."""
    return _is_in(frame, _formatting_of) and not _is_in(frame, _condition_of)


def watch(frame: FrameType, on_branch: Callable[[], object]) -> None:
    """From now on, calls `on_branch` at a condition that depends on a NaN."""

    @_disable_dynamo
    def on_line(frame: FrameType, event: str, _: object) -> Any:
        tests = _by_line(frame.f_code.co_filename, _condition_of).get(frame.f_lineno, ())
        if event == "line" and any(_meets_nan(test, frame) for test in tests):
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


def _condition_of(node: ast.AST) -> ast.expr | None:
    return node.test if isinstance(node, ast.If | ast.While | ast.IfExp | ast.Assert) else None


def _formatting_of(node: ast.AST) -> ast.expr | None:
    if isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("min", "max"):
        return node
    if isinstance(node, ast.BinOp) and isinstance(getattr(node.left, "value", None), str):
        return node
    return None


@functools.cache
def _by_line(file: str, pick: _Pick) -> dict[int, list[ast.expr]]:
    """The expressions that `pick` finds in a file, under each of their lines."""
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except SyntaxError:
        return {}
    found: dict[int, list[ast.expr]] = {}
    for node in filter(None, map(pick, ast.walk(tree))):
        for line in range(node.lineno, (node.end_lineno or 0) + 1):
            found.setdefault(line, []).append(node)
    return found


def _is_in(frame: FrameType, pick: _Pick) -> bool:
    where = getattr(inspect.getframeinfo(frame, 0), "positions", None)  # Python 3.10 has none.
    return any(
        where is None
        or (node.lineno, node.col_offset)
        <= (where.lineno, where.col_offset or node.col_offset)
        < (node.end_lineno, node.end_col_offset)
        for node in _by_line(frame.f_code.co_filename, pick).get(frame.f_lineno, ())
    )


def _meets_nan(node: ast.AST, frame: FrameType) -> bool:
    if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Is | ast.IsNot):
        return False
    if isinstance(node, ast.Call):
        if getattr(node.func, "id", "") in ("hasattr", "isinstance", "len", "type"):
            return False
        lists = [x for x in (_look_up(each, frame) for each in node.args) if type(x) is list]
        if any(isinstance(x, float) and x.hex() == "nan" for items in lists for x in items):
            return True
    value = _look_up(node, frame)
    if type(value) is float or isinstance(value, numpy.floating):
        return math.isnan(value)
    return any(_meets_nan(child, frame) for child in ast.iter_child_nodes(node))


def _look_up(node: ast.AST, frame: FrameType) -> object:
    """The value of a variable, an attribute or an item, where that runs none of the user's code."""
    if isinstance(node, ast.Name):
        return frame.f_locals.get(node.id, frame.f_globals.get(node.id))
    if isinstance(node, ast.Attribute):
        return inspect.getattr_static(_look_up(node.value, frame), node.attr, None)
    if isinstance(node, ast.Subscript):
        items: Any = _look_up(node.value, frame)
        with contextlib.suppress(LookupError, TypeError, ValueError):
            return (
                items[ast.literal_eval(node.slice)] if type(items) in (dict, list, tuple) else None
            )
    return None
