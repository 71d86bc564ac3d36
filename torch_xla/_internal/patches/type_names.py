"""Lets `Tensor.type` take back the names that it gives, such as "torch.xla.FloatTensor"."""

import functools
from typing import Any

import torch

_PREFIX = "torch.xla."
_stock_type: Any = torch.Tensor.type


def install() -> None:
    torch.Tensor.type = _type  # type: ignore[method-assign, assignment]


@functools.wraps(_stock_type)
def _type(self: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    name = args[0] if args else kwargs.get("dtype")
    if isinstance(name, str) and name.startswith(_PREFIX):
        return self.to(self.device if self.device.type == "xla" else "xla", _dtype_named(name))
    if name is None and self.is_sparse and self.device.type == "xla":  # PyTorch names none.
        return _PREFIX + "sparse." + _stock_type(self._values()).removeprefix(_PREFIX)
    return _stock_type(self, *args, **kwargs)


def _dtype_named(name: str) -> torch.dtype:
    on_cpu = "torch." + name.removeprefix(_PREFIX).removeprefix("sparse.")
    dtype: torch.dtype = _stock_type(torch.empty(0, device="cpu"), on_cpu).dtype
    return dtype
