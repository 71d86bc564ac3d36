"""Where PyTorch/XLA 2.0 kept its questions about the hardware."""

from torch_xla._internal.tpu import get_tpu_env, num_available_chips, num_available_devices, version

__all__ = ["get_tpu_env", "num_available_chips", "num_available_devices", "version"]
