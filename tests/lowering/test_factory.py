"""Ops that make a tensor from numbers. Their input only names the device."""

import torch

from lowering.tables import EDGES, assert_precise, cases


@cases(
    fill=lambda x: (x.new_full((2, 3), 0.1), x.new_full((2,), 2**53 + 1, dtype=torch.int64)),
    fill_from_tensor=lambda x: x.new_empty(3, dtype=torch.int32).fill_(x[6]),
    zero=lambda x: (x.new_zeros(2, 3), torch.ones_like(x, dtype=torch.bool), x.zero_()),
    eye=lambda x: (
        torch.eye(3, device=x.device),
        torch.eye(2, 4, dtype=torch.bool, device=x.device),
    ),
    arange=lambda x: (torch.arange(5, device=x.device), torch.arange(1, -2, -0.3, device=x.device)),
    arange_wide=lambda x: torch.arange(2**53, 2**53 + 5, device=x.device),
    linspace=lambda x: [torch.linspace(-1, 2.5, n, device=x.device) for n in (1, 2, 9)],
    linspace_integers=lambda x: torch.linspace(0.9, 10.9, 4, dtype=torch.int64, device=x.device),
    logspace=lambda x: torch.logspace(-2, 3, 7, base=3, device=x.device),
)
def test_values(case):
    assert_precise(case, EDGES)
