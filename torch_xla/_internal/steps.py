"""Explicit step boundaries. The core cuts steps by itself wherever there are none."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterable
from typing import ParamSpec, TypeVar, overload

import torch

from torch_xla import _lazuli
from torch_xla._internal import closures, devices, dumps, narrowing
from torch_xla._internal.compile_options import set_custom_compile_options
from torch_xla._internal.graph_limit import GraphLimit

P = ParamSpec("P")
R = TypeVar("R")


def sync(wait: bool = False, reset_scope: bool = True) -> None:
    """Ends the step: launches the recorded work, then runs the current device's step closures.

    That is the work of the current device, and of any other that this thread has recorded for. With
    `wait` it blocks until that is done. There are no scopes for `reset_scope` to reset.
    """
    _launch()
    _finish_step(wait)


def compute(tensors: Iterable[torch.Tensor], wait: bool = True) -> None:
    """Launches the work of this thread and of these tensors' devices, without counting a step."""
    tensors = [tensor for tensor in tensors if tensor.device.type == "xla"]
    for device in {tensor.device for tensor in tensors} or [None]:
        with devices.using(device):
            _lazuli.launch()
            if wait:
                _lazuli.wait()
    for tensor in tensors if wait else []:
        if type(tensor) in (torch.Tensor, torch.nn.Parameter):
            _lazuli.compute(tensor)  # Raises if another thread's op has failed to make it.


def _launch() -> None:
    dumps.follow_variables()
    _lazuli.launch()


def _finish_step(wait: bool = False) -> None:
    _lazuli.increment_counter("MarkStep", 1)
    if wait:
        _lazuli.wait()
    dumps.save_metrics()
    narrowing.follow_variables()
    closures.run()


class _ThreadState(threading.local):
    depth = 0
    is_ahead_of_loader = False


_state = _ThreadState()


def sync_ahead_of_loader() -> None:
    """Syncs in place of a loader's next sync, so that a step ends once."""
    sync()
    _state.is_ahead_of_loader = True


def sync_for_loader() -> None:
    if not _state.is_ahead_of_loader:
        sync()
    _state.is_ahead_of_loader = False


class Step(contextlib.ContextDecorator):
    """A block or function that is one step. Inside another step it is just part of that one."""

    def __init__(self, full_graph: bool, name: str, limit: GraphLimit | None) -> None:
        self._full_graph = full_graph
        self._name = name
        self._limit = limit

    def __enter__(self) -> None:
        if _state.depth == 0:
            sync()
        _lazuli.enter_step(self._full_graph, self._name)
        _state.depth += 1

    def __exit__(self, exception_type: object, *_: object) -> None:
        _state.depth -= 1
        _lazuli.leave_step()
        if _state.depth > 0:
            return
        if self._limit:
            self._limit.count_pending_graph()
        # The launch belongs to the step, to be compiled at once, but is no breach of full_graph.
        _lazuli.enter_step(False, self._name)
        try:
            _launch()
        finally:
            _lazuli.leave_step()
        _finish_step()
        if self._limit and exception_type is None:
            self._limit.check(self._name)


@overload
def compile(
    f: None = None,
    full_graph: bool = False,
    name: str | None = None,
    max_different_graphs: int | None = None,
    custom_compile_options: dict[str, object] | None = None,
) -> Step: ...
@overload
def compile(
    f: Callable[P, R],
    full_graph: bool = False,
    name: str | None = None,
    max_different_graphs: int | None = None,
    custom_compile_options: dict[str, object] | None = None,
) -> Callable[P, R]: ...
def compile(
    f: Callable[P, R] | None = None,
    full_graph: bool = False,
    name: str | None = None,
    max_different_graphs: int | None = None,
    custom_compile_options: dict[str, object] | None = None,
) -> Step | Callable[P, R]:
    """Makes a function, or a `with` block, one step that is compiled at first sight.

    It syncs on entry and on exit. With `full_graph`, whatever would split the step, such as reading
    a value, raises an error that mentions `name`. So does the end of a call that brings the number
    of different graphs above `max_different_graphs`. `custom_compile_options` go at once to
    `set_custom_compile_options`, and so hold for other steps too.
    """
    if custom_compile_options is not None:
        set_custom_compile_options(custom_compile_options)
    limit = None
    if max_different_graphs is not None:
        caller = sys._getframe(1)
        owner, line = (caller.f_code, caller.f_lineno) if f is None else (f, None)
        limit = GraphLimit(owner, line, max_different_graphs)
    scope = Step(full_graph, name or getattr(f, "__name__", None) or "step", limit)
    return scope if f is None else scope(f)


def step() -> Step:
    """The older name of `compile()`."""
    return compile()
