"""Gradients that are summed over several batches, in one loop."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from torch_xla._internal.control import iterations
from torch_xla._internal.sharding import marks


def gradient_accumulation(
    train_step: Callable[..., Any],
    iterable_tensors: Sequence[torch.Tensor],
    model: torch.nn.Module,
    *carried_tensors: torch.Tensor,
) -> torch.Tensor | tuple[torch.Tensor, ...]:
    """Adds the gradient of the mean loss to the model's, with one batch in memory at a time.

    Each of `iterable_tensors` has the batches along its first dimension. `train_step` takes a
    slice of each and then the carried tensors, to none of which it may write. It gives the loss,
    followed by the next carried tensors if there are any. So does this, with the mean loss.
    """
    count = _count_batches(iterable_tensors)

    def accumulate(state: Sequence[torch.Tensor], batch: Sequence[torch.Tensor]) -> Any:
        total, *carried = state
        inputs = [*batch, *carried]
        versions = [x._version for x in inputs]
        results = train_step(*inputs)
        if versions != [x._version for x in inputs]:
            raise AssertionError("`train_step` has written to one of its arguments.")
        loss, *following = results if carried else (results,)
        if len(following) != len(carried):
            raise ValueError(
                f"`train_step` must give the loss and {len(carried)} carried tensors, but it has "
                f"given {len(following)}."
            )
        loss = loss / count
        loss.backward()
        return [total + loss.detach(), *(x.detach() for x in following)], None

    # With a gradient to add to, the first iteration is like the others.
    fresh = [p for p in model.parameters() if p.requires_grad and p.grad is None]
    zeros = [_zeros_sharded_like(parameter) for parameter in fresh]
    for parameter, gradient in zip(fresh, zeros, strict=True):
        parameter.grad = gradient
    try:
        initial = [torch.zeros((), device=iterable_tensors[0].device), *carried_tensors]
        state, _ = iterations.scan(accumulate, initial, iterations.slices_of([*iterable_tensors]))
    finally:
        for parameter, gradient in zip(fresh, zeros, strict=True):
            if parameter.grad is gradient and gradient._version == 0:
                parameter.grad = None  # The loss does not depend on it.
    return tuple(state) if carried_tensors else state[0]


def _count_batches(tensors: Sequence[torch.Tensor]) -> int:
    if len(tensors) == 0 or not all(isinstance(x, torch.Tensor) for x in tensors):
        raise ValueError("`iterable_tensors` must hold one tensor or more, and nothing else.")
    shapes = [tuple(x.shape) for x in tensors]
    if not all(shape and 0 not in shape and shape[0] == shapes[0][0] for shape in shapes):
        raise ValueError(
            f"`iterable_tensors` must not be empty, and must agree in their first dimension, but "
            f"their shapes are {shapes}."
        )
    return shapes[0][0]


def _zeros_sharded_like(parameter: torch.Tensor) -> torch.Tensor:
    zeros = torch.zeros_like(parameter)
    if marks.is_marked(parameter) and (tiling := marks.tiling_of(parameter)):
        marks.mark(zeros, tiling)
    return zeros
