"""Keeps `torch.compile` out of functions that stand for compiled ones, without importing it."""

from collections.abc import Callable
from typing import Any, TypeVar

from torch._C._dynamo.eval_frame import _FrameAction, _FrameExecStrategy, set_code_exec_strategy

Function = TypeVar("Function", bound=Callable[..., Any])


def untraced(function: Function) -> Function:
    """Dynamo neither inlines it, nor compiles it or what it calls as frames of their own."""
    vars(function)["_torchdynamo_disable"] = True
    skip = _FrameAction.SKIP
    set_code_exec_strategy(function.__code__, _FrameExecStrategy(skip, skip))
    return function


def only_inlined(function: Callable[..., Any]) -> None:
    """Dynamo does not compile it as a frame of its own, though it does what it calls."""
    strategy = _FrameExecStrategy(_FrameAction.SKIP, _FrameAction.DEFAULT)
    set_code_exec_strategy(function.__code__, strategy)
