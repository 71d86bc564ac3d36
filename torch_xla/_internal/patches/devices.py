"""Introduces the device to PyTorch's Python code that keeps lists of devices."""

import functools
import importlib
import sys
from types import ModuleType
from typing import Any

import torch

from torch_xla._internal import device_module


def install() -> None:
    _register_device_module()
    # `torch.library.register_autocast` looks for it.
    keys: Any = torch._C.DispatchKey
    keys.AutocastXLA = torch._C._parse_dispatch_key("AutocastXLA")
    _add_to_devices("torch.optim.optimizer", "_get_fused_kernels_supported_devices")
    _add_to_devices("torch.utils._foreach_utils", "_get_foreach_kernels_supported_devices")


def _register_device_module() -> None:
    """Scripts for PyTorch/XLA, which has none, register stand-ins. Ours takes their place."""
    vars(torch)["xla"] = sys.modules["torch.xla"] = device_module
    device_module.__name__ = "torch.xla"  # Compiled code finds a device's module by its name.
    register: Any = torch._register_device_module

    @functools.wraps(register)
    def register_others(device_type: str, module: ModuleType) -> None:
        if torch.device(device_type).type != "xla":
            register(device_type, module)

    torch._register_device_module = register_others


def _add_to_devices(module_name: str, function_name: str) -> None:
    """Extends a list behind `fused=True` in optimizers or `foreach=True` in gradient clipping."""
    module = importlib.import_module(module_name)
    stock_devices = getattr(module, function_name)
    setattr(module, function_name, lambda: [*stock_devices(), "xla"])
