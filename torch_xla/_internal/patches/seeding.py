"""Makes `torch.manual_seed` and `torch.seed` reach the devices, past calls included."""

import functools

import torch

from torch_xla import _lazuli
from torch_xla._internal.rng import manual_seed_all


def install() -> None:
    seed_others = torch.random._seed_custom_device

    # Both look this up at each call, so it also serves a `manual_seed` that was imported by name.
    @functools.wraps(seed_others)
    def seed_devices(seed: int) -> None:
        seed_others(seed)
        manual_seed_all(seed)

    torch.random._seed_custom_device = seed_devices
    _lazuli.seed_all(torch.initial_seed())
