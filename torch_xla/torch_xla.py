"""The package's functions, where PyTorch/XLA defines them."""

from torch_xla._internal.compile_options import set_custom_compile_options
from torch_xla._internal.devices import device, device_count, devices, real_devices
from torch_xla._internal.rng import manual_seed
from torch_xla._internal.steps import compile, step, sync
from torch_xla.distributed.xla_multiprocessing import launch

__all__ = [
    "compile",
    "device",
    "device_count",
    "devices",
    "launch",
    "manual_seed",
    "real_devices",
    "set_custom_compile_options",
    "step",
    "sync",
]
