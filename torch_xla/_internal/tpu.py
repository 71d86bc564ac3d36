"""The hardware questions that Lightning asks. Lazuli drives no TPU, and queries no server."""

import os

from torch_xla._internal import environment, plugin


def num_available_chips() -> int:
    """The number of TPU chips that Lazuli can use."""
    return 0


def num_available_devices() -> int:
    """How many replicas `spawn` starts if the user has set `PJRT_DEVICE`, and otherwise 0.

    Any positive answer makes Lightning's `accelerator="auto"` choose XLA, even over CUDA.
    """
    return environment.count("CPU_NUM_DEVICES") if os.environ.get("PJRT_DEVICE") else 0


def get_tpu_env() -> dict[str, str]:
    """What is known about the accelerator."""
    return {"ACCELERATOR_TYPE": plugin.device_type() or ""}


def version() -> int:
    """Raises OSError, as PyTorch/XLA does on a machine without a TPU."""
    raise OSError("There is no TPU version: Lazuli runs on XLA's CPU plugin only.")
