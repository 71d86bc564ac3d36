"""Collectives that autograd can differentiate, usually imported as `xf`."""

import torch
from torch import nn

from torch_xla._internal import collectives
from torch_xla._internal.replicas import functional
from torch_xla._internal.replicas.group import Group, Groups
from torch_xla._internal.sharding import marks
from torch_xla._internal.unsupported import refuse


def all_gather(value: torch.Tensor, dim: int = 0) -> torch.Tensor:
    """Concatenates the replicas' tensors along `dim`. The gradient is this replica's slice."""
    return collectives.all_gather(value, dim)


def all_reduce(
    reduce_type: str, value: torch.Tensor, scale: float = 1.0, groups: Groups = None
) -> torch.Tensor:
    """Reduces a tensor over the replicas. The gradient passes through."""
    return collectives.all_reduce(reduce_type, value, scale, groups)


class AllGather:
    """`all_gather`, for code that calls it as an autograd function."""

    apply = staticmethod(all_gather)


class AllReduce:
    """`all_reduce`, for code that calls it as an autograd function."""

    @staticmethod
    def apply(value: torch.Tensor, reduce_type: str, scale: float, groups: Groups) -> torch.Tensor:
        return all_reduce(reduce_type, value, scale, groups)


class AllReduceSumLayer:
    """A sum over the replicas, whose gradient is summed too."""

    @staticmethod
    def apply(value: torch.Tensor) -> torch.Tensor:
        return functional.stack_shared(Group.among(), value).sum(0)


def distributed_mm(w: torch.Tensor, x: torch.Tensor, split: int = 1) -> torch.Tensor:
    """`W @ x`, where `w` holds this replica's columns of `W`. It takes `x` in `split` parts."""
    _refuse_manual("distributed_mm", w, x)
    group = Group.among()
    if x.size(0) != w.size(1) * group.size:
        raise ValueError(
            f"x has {x.size(0)} rows, but {group.size} replicas have {w.size(1)} columns each."
        )
    products = []
    for part in x.chunk(split, dim=1):
        rows = functional.all_to_all(group, part, 0, 1)
        products.append(functional.reduce_scatter(group, "sum", w @ rows, 1.0, dim=1))
    return torch.cat(products, dim=1)


class SyncBatchNorm(nn.Module):
    """Batch norm over the replicas' joined batch, which they need not share evenly."""

    running_mean: torch.Tensor
    running_var: torch.Tensor

    def __init__(self, num_features: int, eps: float = 1e-5, momentum: float = 0.1) -> None:
        super().__init__()
        self.num_features = num_features
        self.eps = eps
        self.momentum = momentum
        self.weight = nn.Parameter(torch.ones(num_features))
        self.bias = nn.Parameter(torch.zeros(num_features))
        self.register_buffer("running_mean", torch.zeros(num_features))
        self.register_buffer("running_var", torch.ones(num_features))

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        if batch.dim() < 2 or batch.size(1) != self.num_features:
            raise ValueError(
                f"Expected a batch of shape (N, {self.num_features}, ...), got {list(batch.shape)}."
            )
        _refuse_manual("SyncBatchNorm", batch)
        x = batch.to(torch.promote_types(batch.dtype, torch.float32))
        mean, variance = (
            self._observe(x) if self.training else (self.running_mean, self.running_var)
        )
        gain = self.weight * (variance + self.eps).rsqrt()
        y = (x - _per_channel(mean, x)) * _per_channel(gain, x) + _per_channel(self.bias, x)
        return y.to(batch.dtype)

    def extra_repr(self) -> str:
        return f"{self.num_features}, eps={self.eps}, momentum={self.momentum}"

    def _observe(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The joined batch's mean and variance, which also go into the running ones."""
        others, count = [0, *range(2, x.dim())], x.numel() // self.num_features
        own_mean = x.sum(others) / max(count, 1)
        own_squares = (x - _per_channel(own_mean, x)).square().sum(others)
        own = torch.stack([torch.full_like(own_mean, count), own_mean, own_squares])
        counts, means, squares = functional.stack_shared(Group.among(), own).unbind(1)
        total = counts.sum(0)
        mean = (counts * means).sum(0) / total
        spread = (squares + counts * (means - mean).square()).sum(0)
        with torch.no_grad():
            unbiased = spread / (total - 1).clamp(min=1)
            for running, seen in [(self.running_mean, mean), (self.running_var, unbiased)]:
                running.lerp_(seen.to(running.dtype), self.momentum)
        return mean, spread / total


def _refuse_manual(name: str, *tensors: torch.Tensor) -> None:
    if any(map(marks.is_manual, tensors)):
        refuse(f"{name} under manual sharding", "Write it with xm.all_reduce, or on whole tensors.")


def _per_channel(values: torch.Tensor, batch: torch.Tensor) -> torch.Tensor:
    return values.view(-1, *[1] * (batch.dim() - 2))
