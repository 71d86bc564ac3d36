"""Lazuli: PyTorch on XLA. Importing registers device "xla"; its first use loads the plugin."""

from torch_xla._internal import torch_version

torch_version.check()  # Another torch's libraries can crash the extension as it loads.

from torch_xla import _XLAC, core, debug, experimental, lazuli, runtime
from torch_xla._internal import integration, lifecycle
from torch_xla._internal.devices import device, device_count, devices, real_devices
from torch_xla._internal.rng import manual_seed
from torch_xla._internal.steps import compile, step, sync
from torch_xla.core import xla_model  # noqa: F401
from torch_xla.distributed.xla_multiprocessing import launch

# The PyTorch/XLA release whose API this is. Libraries choose their code path by it.
__version__ = "2.9.0+lazuli"

__all__ = [
    "_XLAC",
    "compile",
    "core",
    "debug",
    "device",
    "device_count",
    "devices",
    "experimental",
    "launch",
    "lazuli",
    "manual_seed",
    "real_devices",
    "runtime",
    "step",
    "sync",
]

lifecycle.install()
integration.install()
