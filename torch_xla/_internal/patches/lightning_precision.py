"""Gives Lightning's "bf16-true" and "bf16-mixed" the meaning that they have on other devices.

Its XLA strategies accept only `XLAPrecision`, which sets `XLA_USE_BF16` for the first and refuses
the second. So that class keeps its optimizer step, and leaves dtypes to Lightning's usual plugins.
"""

import functools
import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from torch_xla._internal.patches import on_import

_PACKAGES = ("lightning.pytorch", "lightning.fabric", "pytorch_lightning", "lightning_fabric")
_ABOUT_DTYPES = (
    "convert_module",
    "convert_input",
    "convert_output",
    "forward_context",
    "module_init_context",
    "tensor_init_context",
)


def install() -> None:
    for package in _PACKAGES:
        on_import.apply(f"{package}.plugins.precision.xla", _patch)


def _patch(module: ModuleType) -> None:
    kind = module.XLAPrecision
    stock = kind.__init__

    @functools.wraps(stock)
    def initialize(self: Any, precision: str = "32-true") -> None:
        if precision not in ("bf16-true", "bf16-mixed"):
            stock(self, precision)
            return
        stock(self, "32-true")
        usual = importlib.import_module(module.__name__.removesuffix(".xla"))
        self.precision = precision
        if precision == "bf16-true":
            self._dtypes, self._desired_dtype = usual.HalfPrecision(precision), torch.bfloat16
        else:
            self._dtypes = usual.MixedPrecision(precision, "xla")

    kind.__init__ = initialize
    for name in _ABOUT_DTYPES:
        setattr(kind, name, _delegated(getattr(kind, name)))


def _delegated(stock: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        if usual := getattr(self, "_dtypes", None):
            return getattr(usual, stock.__name__)(*args, **kwargs)
        return stock(self, *args, **kwargs)

    return method
