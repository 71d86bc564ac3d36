"""Runs a function once per replica, usually imported as `xmp`. Lazuli runs one replica."""

import threading
from collections.abc import Callable, Iterable
from typing import TypeVar

import torch

from torch_xla import runtime
from torch_xla._internal import environment
from torch_xla._internal.unsupported import ONE_REPLICA, refuse

R = TypeVar("R")


def spawn(
    fn: Callable[..., object],
    args: Iterable[object] = (),
    nprocs: int | None = None,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> None:
    """Calls `fn(0, *args)` in this process. Refuses a request for more replicas."""
    if nprocs is None and (devices := environment.count("CPU_NUM_DEVICES")) > 1:
        refuse(f"CPU_NUM_DEVICES={devices}", ONE_REPLICA)
    if nprocs not in (None, 1):
        refuse(f"nprocs={nprocs}", ONE_REPLICA)
    fn(runtime.global_ordinal(), *args)


def launch(
    fn: Callable[..., object],
    args: Iterable[object] = (),
    start_method: str = "spawn",
    debug_single_process: bool = False,
) -> None:
    """Like `spawn`, for a script that `torchrun` may have started."""
    if (processes := environment.count("WORLD_SIZE")) > 1:
        refuse(f"WORLD_SIZE={processes}", ONE_REPLICA)
    spawn(fn, args, nprocs=1 if debug_single_process else None, start_method=start_method)


class MpModelWrapper:
    """Holds a model that was built before `spawn`, for each replica to move to its device."""

    def __init__(self, model: torch.nn.Module) -> None:
        self._model = model
        self._executor = MpSerialExecutor()

    def to(self, device: torch.device | str) -> torch.nn.Module:
        """Moves the model to `device`, and returns it."""
        return self._executor.run(lambda: self._model.to(device))


class MpSerialExecutor:
    """Runs functions one at a time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()

    def run(self, fn: Callable[[], R]) -> R:
        """Returns `fn()`, called once no other call is running."""
        with self._lock:
            return fn()
