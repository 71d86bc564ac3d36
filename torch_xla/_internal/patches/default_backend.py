"""Keeps the CPU's tensors on Gloo in a process group whose backend was not named.

PyTorch gives such a group the accelerator's backend alone. Once that is "xla", a program that
counted on Gloo would lose it.
"""

import functools
from typing import Any

import torch.distributed as dist
from torch.distributed.distributed_c10d import BackendConfig

from torch_xla._internal import place, spmd_mode
from torch_xla._internal.backend_names import BOTH

_stock_init = BackendConfig.__init__


def install() -> None:
    BackendConfig.__init__ = _init  # type: ignore[method-assign]


@functools.wraps(_stock_init)
def _init(self: Any, backend: Any) -> None:
    _stock_init(self, backend)
    if backend == dist.Backend.UNDEFINED and "xla" in self.device_backend_map:
        if spmd_mode.is_spmd() or place.of_thread():  # There is no "xla" group then.
            self.device_backend_map = {"cpu": dist.Backend.GLOO}
        else:
            self.device_backend_map = {"cpu": BOTH, "xla": BOTH}
