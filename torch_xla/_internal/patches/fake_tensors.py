"""Gives the stand-ins that `torch.compile` traces with a device index, as real tensors have.

Else a tensor made with `device="xla"` would seem to be on another device than one on "xla:0".
"""

from typing import Any

import torch
from torch._subclasses import FakeTensor

from torch_xla import _lazuli


def install() -> None:
    fake_type: Any = FakeTensor
    stock = fake_type.__new__

    def new(*args: Any, **kwargs: Any) -> Any:
        tensor = stock(*args, **kwargs)
        if (device := tensor.fake_device).type == "xla":
            tensor.fake_device = torch.device("xla", _lazuli.resolve_index(device.index))
        return tensor

    fake_type.__new__ = staticmethod(new)
