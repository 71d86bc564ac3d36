"""Each device's random state: one integer, which advances as ops are recorded."""

import contextlib
from collections.abc import Iterator

import torch

from torch_xla import _lazuli
from torch_xla._internal import place
from torch_xla._internal.devices import DeviceLike, resolve


def generator(device: DeviceLike = None) -> torch.Generator:
    """The generator that ops on the device use unless they are given one."""
    return _lazuli.default_generator(resolve(device).index)


def manual_seed(seed: int, device: DeviceLike = None) -> None:
    """Seeds a device, by default the current one, and leaves the CPU's generator alone."""
    generator(device).manual_seed(int(seed))


def manual_seed_all(seed: int) -> None:
    """Seeds every device. A thread that is a replica seeds only its own, as a process would."""
    if here := place.of_thread():
        manual_seed(seed, here.device)
    else:
        _lazuli.seed_all(int(seed))


def get_rng_state(device: DeviceLike = None) -> int:
    """An int64 from which `set_rng_state` repeats the draws that follow."""
    return int(generator(device).get_state().view(torch.int64)[0])


def set_rng_state(seed: int, device: DeviceLike = None) -> None:
    """Restores what `get_rng_state` gave. Any other integer serves as a seed."""
    manual_seed(seed, device)


@contextlib.contextmanager
def fork_rng(device: DeviceLike = None, enabled: bool = True) -> Iterator[None]:
    """Restores the device's random state on leaving."""
    state = generator(device).get_state()
    try:
        yield
    finally:
        if enabled:
            generator(device).set_state(state)
