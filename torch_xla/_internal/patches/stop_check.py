"""Lets transformers' `generate` ask whether to stop one token late, as it does on Apple's GPUs.

Python then prepares a token while the one before is computed. transformers starts a copy of the
flag to the host, and waits for an event before it looks. Our copies to the host always wait, so its
buffers and events are replaced by some that keep to that protocol.

A late check runs one step past the end. Where that step could fail or leave a trace, the usual
check stays.
"""

import functools
from collections import deque
from contextvars import ContextVar
from types import ModuleType
from typing import Any

import torch

from torch_xla import _lazuli
from torch_xla._internal.patches import on_import

_rules_allow_extra_step = ContextVar("rules_allow_extra_step", default=False)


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
    sample = module.GenerationMixin._sample

    @functools.wraps(sample)
    def sample_here(
        self: Any,
        input_ids: torch.Tensor,
        logits_processor: Any,
        stopping_criteria: Any,
        *args: Any,
        **options: Any,
    ) -> Any:
        embeddings = options.get("inputs_embeds")  # A prompt that `max_length` may not count.
        uncounted = 0 if embeddings is None else max(embeddings.size(1) - input_ids.size(1), 0)
        rules = [*logits_processor, *stopping_criteria]
        token = _rules_allow_extra_step.set(all(_allows_extra_step(x, uncounted) for x in rules))
        try:
            return sample(self, input_ids, logits_processor, stopping_criteria, *args, **options)
        finally:
            _rules_allow_extra_step.reset(token)

    def is_supported_here(
        device: torch.device, cache: Any, cache_is_returned: bool, *args: Any, **options: Any
    ) -> Any:
        # RWKV and RecurrentGemma have a state but show no cache, so nothing would take the step
        # back. A static cache may have no room for the step, and keeps what it wrote.
        if (
            device.type == "xla"
            and _rules_allow_extra_step.get()
            and isinstance(cache, module.Cache)
            and not (cache_is_returned and cache.is_compileable)
        ):
            device = torch.device("mps")
        return is_supported(device, cache, cache_is_returned, *args, **options)

    def initialize_here(self: Any, input_ids: torch.Tensor, *args: Any, **options: Any) -> None:
        initialize(self, input_ids, *args, **options)
        if input_ids.device.type == "xla":
            self.slots = deque(_slot_of(buffers) for *buffers, _ in self.slots)

    check.is_supported, check.__init__ = staticmethod(is_supported_here), initialize_here
    module.GenerationMixin._sample = sample_here


def _allows_extra_step(rule: Any, uncounted_positions: int) -> bool:
    """Whether a logits processor or a stopping criterion may be asked past the end."""
    kind = type(rule)
    if kind.__name__ == "MaxLengthCriteria":
        limit = rule.max_position_embeddings
        return limit is None or rule.max_length + uncounted_positions <= limit
    # The user's own code may keep a state, or follow a grammar that has nothing after the end.
    return (
        kind.__module__.startswith("transformers.generation.")
        and kind.__name__ != "PrefixConstrainedLogitsProcessor"
    )


def _slot_of(tensors: list[torch.Tensor]) -> tuple[_Buffer | _Event, ...]:
    event, buffers = _Event(), [x.as_subclass(_Buffer) for x in tensors]
    for buffer in buffers:
        buffer.event = event
    return *buffers, event
