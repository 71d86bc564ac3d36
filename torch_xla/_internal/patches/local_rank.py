"""Where PyTorch checks a device's index itself, a replica's local rank must first become 0."""

import functools
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.utils

from torch_xla._internal import plugin
from torch_xla._internal.devices import resolve

_stock_init = dist.init_process_group
_stock_move = torch.distributed.utils._recursive_to


def install() -> None:
    for module in dist, dist.distributed_c10d:
        vars(module)["init_process_group"] = _init
    vars(torch.distributed.utils)["_recursive_to"] = _move


@functools.wraps(_stock_init)
def _init(*args: Any, **kwargs: Any) -> None:
    device = kwargs.get("device_id")
    if plugin.is_asked_for() and (isinstance(device, int) or getattr(device, "type", "") == "xla"):
        kwargs["device_id"] = resolve(device)
    _stock_init(*args, **kwargs)


@functools.wraps(_stock_move)
def _move(inputs: Any, device: torch.device, *args: Any, **kwargs: Any) -> Any:
    """`DistributedDataParallel` moves its inputs to `device_ids` with this."""
    return _stock_move(inputs, resolve(device) if device.type == "xla" else device, *args, **kwargs)
