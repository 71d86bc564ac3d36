"""Lets transformers' `generate` ask whether to stop one token late, as it does on Apple's GPUs.

Python then prepares a token while the one before is computed. transformers starts a copy of the
flag to the host, and waits for an event before it looks. Our copies to the host always wait, so its
buffers and events are replaced by some that keep to that protocol.
"""

from collections import deque
from types import ModuleType
from typing import Any

import torch

from torch_xla import _lazuli
from torch_xla._internal.patches import on_import


class _Event:
    """The copies that were started before it was recorded."""

    def __init__(self) -> None:
        self.copies: list[tuple[torch.Tensor, torch.Tensor]] = []

    def record(self) -> None:
        _lazuli.launch()

    def synchronize(self) -> None:
        while self.copies:
            target, source = self.copies.pop()
            torch.Tensor.copy_(target, _lazuli.read_launched(source))


class _Buffer(torch.Tensor):
    """A tensor on the host, in which a copy arrives when its event is waited for."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
    event: _Event

    def copy_(self, other: torch.Tensor, non_blocking: bool = False) -> torch.Tensor:
        self.event.copies.append((self, other.clone()))
        return self


def install() -> None:
    on_import.apply("transformers.generation.utils", _admit_device)


def _admit_device(module: ModuleType) -> None:
    check = getattr(module, "DeferredStopCheck", None)
    if check is None:
        return
    is_supported, initialize = check.is_supported, check.__init__

    def is_supported_here(device: torch.device, *args: Any, **options: Any) -> Any:
        return is_supported(
            torch.device("mps") if device.type == "xla" else device, *args, **options
        )

    def initialize_here(self: Any, input_ids: torch.Tensor, *args: Any, **options: Any) -> None:
        initialize(self, input_ids, *args, **options)
        if input_ids.device.type == "xla":
            self.slots = deque(_slot_of(buffers) for *buffers, _ in self.slots)

    check.is_supported, check.__init__ = staticmethod(is_supported_here), initialize_here


def _slot_of(tensors: list[torch.Tensor]) -> tuple[_Buffer | _Event, ...]:
    event, buffers = _Event(), [x.as_subclass(_Buffer) for x in tensors]
    for buffer in buffers:
        buffer.event = event
    return *buffers, event
