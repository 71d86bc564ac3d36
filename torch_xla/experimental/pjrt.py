"""Where PyTorch/XLA 2.0 kept what is now `torch_xla.runtime`."""

from torch_xla.core.xla_model import broadcast_master_param, rendezvous, xla_device  # noqa: F401
from torch_xla.runtime import *  # noqa: F403
