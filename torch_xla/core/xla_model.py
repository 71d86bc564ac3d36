"""PyTorch/XLA's classic API, usually imported as `xm`."""

from collections.abc import Sequence

import torch

from torch_xla import _lazuli
from torch_xla._internal.devices import resolve
from torch_xla._internal.rng import fork_rng, get_rng_state, set_rng_state  # noqa: F401
from torch_xla._internal.steps import sync as mark_step  # noqa: F401


def xla_device(n: int | None = None, devkind: str | None = None) -> torch.device:
    """The older name of `torch_xla.device`."""
    return resolve(n)


def wait_device_ops(devices: Sequence[str] = ()) -> None:
    """Waits for the work that has been launched. Launches nothing."""
    _lazuli.wait()
