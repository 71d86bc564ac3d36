"""Lazuli: PyTorch on XLA. Importing registers device "xla"; its first use loads the plugin."""

from torch_xla._internal import distribution, torch_version

distribution.check()
torch_version.check()  # Another torch's libraries can crash the extension as it loads.

from torch_xla import _XLAC, backends, core, debug, experimental, lazuli, runtime
from torch_xla._internal import lifecycle, patches
from torch_xla._internal.compile_options import set_custom_compile_options
from torch_xla._internal.devices import device, device_count, devices, real_devices
from torch_xla._internal.rng import manual_seed
from torch_xla._internal.steps import compile, step, sync
from torch_xla.distributed import _default_group  # noqa: F401  (It registers a backend.)
from torch_xla.distributed.xla_multiprocessing import launch
from torch_xla.stablehlo import save_as_stablehlo, save_torch_model_as_stablehlo

# Scripts count on these being loaded, as they are by PyTorch/XLA.
# isort: split
import torch_xla.core.xla_env_vars
import torch_xla.core.xla_model as xm  # noqa: F401
import torch_xla.debug.profiler
import torch_xla.distributed.xla_backend
import torch_xla.experimental.dynamo_mark_sharding
import torch_xla.experimental.dynamo_set_buffer_donor
import torch_xla.utils.utils  # noqa: F401

__version__ = distribution.VERSION

__all__ = [
    "_XLAC",
    "backends",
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
    "save_as_stablehlo",
    "save_torch_model_as_stablehlo",
    "set_custom_compile_options",
    "step",
    "sync",
]

lifecycle.install()
patches.install()
