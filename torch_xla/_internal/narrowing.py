"""`XLA_USE_BF16` and `XLA_DOWNCAST_BF16`, which round the values on the device."""

import torch

from torch_xla import _lazuli
from torch_xla._internal.environment import is_on


def follow_variables() -> None:
    """Called at the device's first use and at each sync: Lightning sets and unsets them per run."""
    if is_on("XLA_USE_BF16"):
        _lazuli.set_narrowing(torch.bfloat16, torch.bfloat16)
    elif is_on("XLA_DOWNCAST_BF16"):
        _lazuli.set_narrowing(torch.bfloat16, torch.float32)
    else:
        _lazuli.set_narrowing(torch.float32, torch.float64)
