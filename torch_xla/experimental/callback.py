"""Tells another thread when a tensor has been computed."""

import contextlib
import threading
from collections.abc import Callable

import torch

from torch_xla import _lazuli
from torch_xla._internal import devices, steps


def on_ready_callback(tensor: torch.Tensor, callback: Callable[[torch.Tensor], object]) -> None:
    """Launches the tensor's step, and has a new thread call `callback(tensor)` when that is over.

    It is called even if the step failed, and reading the tensor then raises.
    """
    if tensor.device.type != "xla":
        raise ValueError(f'on_ready_callback needs a tensor on "xla", not on "{tensor.device}".')
    steps.compute([tensor], wait=False)

    def wait_and_call() -> None:
        with contextlib.suppress(Exception):
            _lazuli.compute(tensor)
        callback(tensor)

    threading.Thread(target=devices.on_behalf(wait_and_call), name="on-ready").start()


def on_ready_event(tensor: torch.Tensor) -> threading.Event:
    """An event that is set at that moment."""
    event = threading.Event()
    on_ready_callback(tensor, lambda _: event.set())
    return event
