"""Collectives that autograd can differentiate, usually imported as `xf`."""

import torch

from torch_xla._internal import collectives, unsupported

__getattr__ = unsupported.placeholders(__name__, "SyncBatchNorm", "distributed_mm")


def all_gather(value: torch.Tensor, dim: int = 0) -> torch.Tensor:
    """Concatenates the replicas' tensors along `dim`. The gradient is this replica's slice."""
    return collectives.all_gather(value, dim)


def all_reduce(
    reduce_type: str, value: torch.Tensor, scale: float = 1.0, groups: collectives.Groups = None
) -> torch.Tensor:
    """Reduces a tensor over the replicas. The gradient passes through."""
    return collectives.all_reduce(reduce_type, value, scale, groups)
