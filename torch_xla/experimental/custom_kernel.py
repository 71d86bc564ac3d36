"""PyTorch/XLA's Pallas kernels need JAX and a TPU. This is what their module has besides."""

import torch

from torch_xla._internal import unsupported

__getattr__ = unsupported.placeholders(__name__)


def repeat_with_fixed_output_size(
    input: torch.Tensor, repeats: torch.Tensor, total_repeat_length: int
) -> torch.Tensor:
    """`repeat_interleave` that needs no read: it is cut short, or filled with the last element."""
    if input.dim() != 1 or repeats.shape != input.shape:
        raise ValueError(
            "input and repeats must be vectors of one length, but have the shapes "
            f"{tuple(input.shape)} and {tuple(repeats.shape)}."
        )
    places = torch.arange(total_repeat_length, device=input.device)
    return input[torch.searchsorted(repeats.cumsum(0)[:-1], places, right=True)]
