"""The hardware questions that Lightning and older scripts ask. No server is queried."""

import os

from torch_xla._internal import plugin
from torch_xla._internal.hardware import tpu
from torch_xla._internal.hardware.tpu import TpuPlugin as TpuPlugin


def num_available_chips() -> int:
    """The number of TPU chips on this host's PCI bus."""
    return len(tpu.chips())


def num_available_devices() -> int:
    """How many replicas `spawn` starts if `PJRT_DEVICE` is set and its hardware is there, or 0.

    Any positive answer makes Lightning's `accelerator="auto"` choose XLA, even over CUDA.
    """
    try:
        return plugin.default_replica_count() if plugin.is_asked_for() else 0
    except RuntimeError:  # Lightning asks even if it is to train on the CPU.
        return 0


def get_tpu_env() -> dict[str, str]:
    """What is known about the accelerator."""
    kind = os.environ.get("TPU_ACCELERATOR_TYPE") or plugin.device_type()
    return {"ACCELERATOR_TYPE": kind or ""}


def version() -> int:
    """The generation of this host's TPUs. Without one it raises OSError, as PyTorch/XLA does."""
    if chips := tpu.chips():
        return chips[0]
    raise OSError("There is no TPU on this machine's PCI bus.")
