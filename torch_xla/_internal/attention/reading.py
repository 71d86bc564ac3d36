"""Reads the small tensors that tell which work can be left out."""

import os

import torch
from torch import Tensor


def try_read(*tensors: Tensor) -> list[Tensor] | None:
    """Copies on the CPU. None where there are no values, or where the step may not end for them.

    That is while PyTorch traces, in an export, in a dry run, and under `full_graph=True`.
    """
    if "LAZULI_DRY_RUN" in os.environ or any(type(x) is not torch.Tensor for x in tensors):
        return None
    if torch.fx.experimental.proxy_tensor.get_proxy_mode() is not None or torch.jit.is_tracing():
        return None
    try:
        return [x.cpu() for x in tensors]
    except RuntimeError as error:
        if isinstance(error, NotImplementedError) or "full_graph=True" in str(error):
            return None
        raise
