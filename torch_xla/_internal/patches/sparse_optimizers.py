"""Lets SparseAdam and Adagrad apply a sparse gradient without ending the step.

PyTorch's updates coalesce the gradient, and the size of that depends on its indices. These keep an
entry for each index, and give each the sum of all that name its row. Entries of one row then
compute the same new row, so it does not matter which of them is stored last.
"""

import importlib
import math
from typing import Any

from torch import Tensor

# `torch.optim` deletes these modules from its namespace.
_functional: Any = importlib.import_module("torch.optim._functional")
_adagrad: Any = importlib.import_module("torch.optim.adagrad")

_stock_sparse_adam = _functional.sparse_adam
_stock_adagrad = _adagrad._single_tensor_adagrad


def install() -> None:
    _functional.sparse_adam = _sparse_adam
    _adagrad._single_tensor_adagrad = _single_tensor_adagrad
    # `torch.distributed.optim` compiles Adagrad with TorchScript, which gets PyTorch's own.
    vars(_single_tensor_adagrad)["__prepare_scriptable__"] = lambda: _stock_adagrad


def _places_and_sums(grad: Tensor) -> tuple[tuple[Tensor, ...], Tensor]:
    if grad.is_coalesced() or grad.sparse_dim() != 1:
        grad = grad.coalesce()
        return grad._indices().unbind(), grad._values()
    rows, order = grad._indices()[0].sort(stable=True)
    groups = (rows.diff(prepend=rows[:1]) != 0).cumsum(0)
    values = grad._values().index_select(0, order)
    sums = values.new_zeros(values.shape).index_add_(0, groups, values)
    return (rows,), sums.index_select(0, groups)


def _sparse_adam(
    params: list[Tensor],
    grads: list[Tensor],
    exp_avgs: list[Tensor],
    exp_avg_sqs: list[Tensor],
    state_steps: list[int],
    **options: Any,
) -> None:
    for arguments in zip(params, grads, exp_avgs, exp_avg_sqs, state_steps, strict=True):
        if arguments[1].device.type == "xla":
            _adam_on_entries(*arguments, **options)
        else:
            _stock_sparse_adam(*([x] for x in arguments), **options)


def _adam_on_entries(
    param: Tensor,
    grad: Tensor,
    means: Tensor,
    squares: Tensor,
    step: int,
    *,
    eps: float,
    beta1: float,
    beta2: float,
    lr: float,
    maximize: bool,
) -> None:
    if grad._nnz() == 0:
        return
    places, sums = _places_and_sums(-grad if maximize else grad)
    weight, mean, square = param[places], means[places], squares[places]
    mean = mean + (sums - mean) * (1 - beta1)
    square = square + (sums * sums - square) * (1 - beta2)
    step_size = lr * math.sqrt(1 - beta2**step) / (1 - beta1**step)
    weight = weight - step_size * (mean / (square.sqrt() + eps))
    param[places], means[places], squares[places] = weight, mean, square


def _single_tensor_adagrad(
    params: list[Tensor],
    grads: list[Tensor],
    state_sums: list[Tensor],
    state_steps: list[Tensor],
    **options: Any,
) -> None:
    """Runs PyTorch's dense update on the rows that a sparse gradient names."""
    params, grads, state_sums = list(params), list(grads), list(state_sums)
    taken = []
    for i, grad in enumerate(grads):
        # PyTorch's update refuses weight decay, and records a coalesced gradient as it is.
        is_uncoalesced = grad.device.type == "xla" and grad.is_sparse and not grad.is_coalesced()
        if is_uncoalesced and grad.is_floating_point() and options["weight_decay"] == 0:
            places, grads[i] = _places_and_sums(grad)
            for tables in params, state_sums:
                table, tables[i] = tables[i], tables[i][places]
                taken.append((table, places, tables[i]))
    _stock_adagrad(params, grads, state_sums, state_steps, **options)
    for table, places, part in taken:
        table[places] = part
