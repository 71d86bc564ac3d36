"""Lets SparseAdam and Adagrad apply a sparse gradient without ending the step.

PyTorch's updates coalesce the gradient, and the size of that depends on its indices. These keep an
entry for each index, and give each the sum of all that name its row. Entries of one row then
compute the same new row, so it does not matter which of them is stored last.
"""

import importlib
import math
from typing import Any

import torch
from torch import Tensor

# `torch.optim` deletes these modules from its namespace.
_functional: Any = importlib.import_module("torch.optim._functional")
_adagrad: Any = importlib.import_module("torch.optim.adagrad")

_stock_sparse_adam = _functional.sparse_adam
_stock_adagrad = _adagrad._single_tensor_adagrad


def install() -> None:
    _functional.sparse_adam = _sparse_adam
    _adagrad._single_tensor_adagrad = _single_tensor_adagrad


def _has_repeating_rows(grad: Tensor) -> bool:
    """Whether it is a sparse gradient of whole rows on the device, and may name one twice."""
    return (
        grad.is_xla
        and grad.is_sparse
        and grad.sparse_dim() == 1
        and grad.is_floating_point()
        and not grad.is_coalesced()
        and grad._nnz() > 0
    )


def _rows_and_sums(grad: Tensor) -> tuple[Tensor, Tensor]:
    rows, order = grad._indices()[0].sort(stable=True)
    groups = (rows.diff(prepend=rows[:1]) != 0).cumsum(0)
    values = grad._values().index_select(0, order)
    return rows, torch.zeros_like(values).index_add_(0, groups, values).index_select(0, groups)


def _sparse_adam(
    params: list[Tensor],
    grads: list[Tensor],
    exp_avgs: list[Tensor],
    exp_avg_sqs: list[Tensor],
    state_steps: list[int],
    **options: Any,
) -> None:
    for arguments in zip(params, grads, exp_avgs, exp_avg_sqs, state_steps, strict=True):
        if _has_repeating_rows(arguments[1]):
            _adam_on_rows(*arguments, **options)
        else:
            _stock_sparse_adam(*([x] for x in arguments), **options)


def _adam_on_rows(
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
    rows, sums = _rows_and_sums(-grad if maximize else grad)
    weight, mean, square = (x.index_select(0, rows) for x in (param, means, squares))
    mean = mean + (sums - mean) * (1 - beta1)
    square = square + (sums * sums - square) * (1 - beta2)
    step_size = lr * math.sqrt(1 - beta2**step) / (1 - beta1**step)
    weight = weight - step_size * (mean / (square.sqrt() + eps))
    for table, part in (param, weight), (means, mean), (squares, square):
        table.index_copy_(0, rows, part)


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
        # PyTorch refuses weight decay with a sparse gradient.
        if _has_repeating_rows(grad) and options["weight_decay"] == 0:
            rows, grads[i] = _rows_and_sums(grad)
            for tables in params, state_sums:
                table, tables[i] = tables[i], tables[i].index_select(0, rows)
                taken.append((table, rows, tables[i]))
    _stock_adagrad(params, grads, state_sums, state_steps, **options)
    for table, rows, part in taken:
        table.index_copy_(0, rows, part)
