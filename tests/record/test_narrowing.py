"""XLA_USE_BF16 and XLA_DOWNCAST_BF16."""

import contextlib
import os
from unittest import mock

import pytest
import torch

import torch_xla


@contextlib.contextmanager
def switched_on(variable):
    with mock.patch.dict(os.environ, {variable: "1"}):
        torch_xla.sync()
        yield
    torch_xla.sync()


@pytest.mark.parametrize(
    ("variable", "dtype", "held_as"),
    [
        ("XLA_USE_BF16", torch.float32, torch.bfloat16),
        ("XLA_USE_BF16", torch.float64, torch.bfloat16),
        ("XLA_USE_BF16", torch.float16, torch.float16),
        ("XLA_DOWNCAST_BF16", torch.float32, torch.bfloat16),
        ("XLA_DOWNCAST_BF16", torch.float64, torch.float32),
    ],
)
def test_values_are_rounded_and_dtypes_kept(device, plan, variable, dtype, held_as):
    def rounded(x):
        return x.to(held_as).to(dtype)

    x = torch.randn(4, 5, dtype=dtype)
    with switched_on(variable):
        moved = x.to(device)
        in_place = moved.clone()
        in_place[1] *= moved[0]
        filled = moved.new_empty(1).expand(3).fill_(0.1)
        got = [each.cpu() for each in (moved, moved * moved, in_place[1], filled)]
    x = rounded(x)
    want = [x, rounded(x * x), rounded(x[1] * x[0]), rounded(x.new_full((3,), 0.1))]
    torch.testing.assert_close(got, want, rtol=0, atol=0)


def test_training_keeps_weights_narrow_until_the_variable_is_unset(device):
    with switched_on("XLA_USE_BF16"):
        model = torch.nn.Linear(4, 1).to(device)
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.1, fused=True)
        x = torch.randn(32, 4, device=device)
        for _ in range(60):
            optimizer.zero_grad()
            (model(x) - x.sum(1, keepdim=True)).square().mean().backward()
            optimizer.step()
        weight = model.weight.detach().cpu()
    assert weight.dtype == torch.float32 and torch.equal(weight, weight.bfloat16().float())
    assert (weight - 1).abs().max() < 0.2
    assert torch.tensor(1 + 2**-20).to(device).item() == 1 + 2**-20
