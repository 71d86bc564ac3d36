"""Introduces the device to the Python half of PyTorch, which keeps its own lists of devices."""

import functools
import importlib
import sys
from types import ModuleType
from typing import Any

import torch

from torch_xla._internal import device_module, rng, serialization


def install() -> None:
    _register_device_module()
    _allow_fused_optimizers()
    rng.install()
    serialization.install()


def _register_device_module() -> None:
    """Scripts for PyTorch/XLA, which has none, register stand-ins. Ours takes their place."""
    vars(torch)["xla"] = sys.modules["torch.xla"] = device_module
    register: Any = torch._register_device_module

    @functools.wraps(register)
    def register_others(device_type: str, module: ModuleType) -> None:
        if torch.device(device_type).type != "xla":
            register(device_type, module)

    torch._register_device_module = register_others


def _allow_fused_optimizers() -> None:
    optimizer: Any = importlib.import_module("torch.optim.optimizer")
    stock_devices = optimizer._get_fused_kernels_supported_devices
    optimizer._get_fused_kernels_supported_devices = lambda: [*stock_devices(), "xla"]
