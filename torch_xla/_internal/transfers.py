"""Whole batches and models, to and from the device."""

from typing import Any

import torch

from torch_xla._internal import nested
from torch_xla._internal.devices import DeviceLike, resolve
from torch_xla._internal.unsupported import ONE_REPLICA, refuse


def send_cpu_data_to_device(datas: Any, device: DeviceLike, input_sharding: None = None) -> Any:
    """Copies the CPU tensors in nested data. A lone tensor comes back as a list of one."""
    if input_sharding is not None:
        refuse("input_sharding", ONE_REPLICA)
    return nested.to_device([datas] if isinstance(datas, torch.Tensor) else datas, resolve(device))


def maybe_convert_to_cpu(data: Any, convert: bool = True) -> Any:
    """`data` with its XLA tensors copied to the CPU, or as it is without `convert`."""
    return nested.to_cpu(data) if convert else data
