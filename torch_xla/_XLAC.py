"""The private calls of PyTorch/XLA that other libraries and its own guides rely on."""

from collections.abc import Sequence

import torch

from torch_xla import _lazuli
from torch_xla._internal.devices import device
from torch_xla.debug.metrics import metrics_report

_PRECISIONS = ("default", "high", "highest")

_xla_get_tensor_id = _lazuli.tensor_id
_xla_increment_counter = _lazuli.increment_counter
_xla_metrics_report = metrics_report
_get_xla_tensors_text = _lazuli.graph_text
_get_xla_tensors_hlo = _lazuli.stablehlo_text
_init_computation_client = _lazuli.start


def _xla_get_default_device() -> str:
    return str(device())


def _xla_set_mat_mul_precision(precision: str) -> None:
    """Each precision is a lower bound, and products on the CPU always meet the highest."""
    if precision not in _PRECISIONS:
        raise ValueError(f"Unknown precision {precision!r}: use one of {_PRECISIONS}.")


def _xla_sync_multi(
    tensors: Sequence[torch.Tensor],
    devices: Sequence[str] = (),
    wait: bool = True,
    sync_xla_data: bool = True,
) -> None:
    """Launches all recorded work, and so that of `tensors`, without counting a step."""
    _lazuli.launch()
    if wait:
        _lazuli.wait()
