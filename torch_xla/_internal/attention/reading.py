"""Reads the small tensors that tell which work can be left out."""

import os

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake


def is_tracing() -> bool:
    return (
        torch.compiler.is_dynamo_compiling()
        or torch._C._is_tracing()
        or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None
    )


def try_read(*tensors: Tensor) -> list[Tensor] | None:
    """Copies on the CPU. None where there are no values, or where the step may not end for them.

    That is while PyTorch traces, in an export, in a dry run, and under `full_graph=True`.
    """
    if is_tracing() or any(map(is_fake, tensors)) or "LAZULI_DRY_RUN" in os.environ:
        return None
    try:
        return [x.cpu() for x in tensors]
    except RuntimeError as error:
        if isinstance(error, NotImplementedError) or "full_graph=True" in str(error):
            return None
        raise
