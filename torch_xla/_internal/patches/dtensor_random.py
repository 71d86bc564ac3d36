"""Gives each shard of a DTensor its own random numbers, and a shard's copies the same.

PyTorch does so by moving the offset in the bytes of a Philox generator's state. Ours has other
bytes, with which every shard and every op would get the same numbers.
"""

import contextlib
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import torch

from torch_xla._internal import rng
from torch_xla._internal.patches import on_import

# An offset counts keys, of which an op takes a few whatever its size.
_KEYS_PER_OP = 16
_KEYS_PER_SHARD = 1 << 40


def install() -> None:
    on_import.apply("torch.distributed.tensor._random", _patch_tracker)


def _patch_tracker(module: ModuleType) -> None:
    tracker = module.OffsetBasedRNGTracker
    stock_region, stock_state = tracker._distribute_region, tracker._get_device_state

    def _distribute_region(self: Any, spec: Any, generator: torch.Generator | None = None) -> Any:
        if self._device.type != "xla":
            return stock_region(self, spec, generator)
        if not self.distribute_region_enabled:
            return contextlib.nullcontext()
        return _drawing_for(_shard_index(spec), generator or rng.generator())

    def _get_device_state(self: Any) -> Any:
        """It is broadcast over the default group, which may serve only the CPU."""
        return rng.generator().get_state() if self._device.type == "xla" else stock_state(self)

    tracker._distribute_region, tracker._get_device_state = _distribute_region, _get_device_state


def _shard_index(spec: Any) -> int:
    index = 0
    for dim, placement in enumerate(spec.placements):
        if not placement.is_replicate() and not placement.is_partial():
            index = index * spec.mesh.size(dim) + spec.mesh.get_coordinate()[dim]
    return index


@contextlib.contextmanager
def _drawing_for(shard: int, source: torch.Generator) -> Iterator[None]:
    """The default generator draws for `source`, which advances alike on all replicas."""
    offset = source.get_offset()
    try:
        with rng.fork_rng():
            rng.generator().set_state(source.get_state())
            rng.generator().set_offset(offset + shard * _KEYS_PER_SHARD)
            yield
    finally:
        source.set_offset(offset + _KEYS_PER_OP)
