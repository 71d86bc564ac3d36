"""LAZULI_CHECK_NANS names the op that makes a NaN, and its line."""

import math

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_same_as_cpu, using_settings

import torch_xla


@pytest.fixture(autouse=True)
def _checking():
    with using_settings(LAZULI_CHECK_NANS="1"):
        yield


def place(function, offset=1):
    return f"{__file__}:{function.__code__.co_firstlineno + offset}"


def blame(function, *values):
    with pytest.raises(RuntimeError, match="LAZULI_CHECK_NANS") as caught:
        function(torch.tensor(values).to("xla")).cpu()
    return str(caught.value)


def test_the_first_op_is_named(plan):
    def compute(x):
        y = x.log()
        return (y * 2).sqrt().sum()

    expected = f"aten::log, called at {place(compute)}, made a NaN from finite inputs."
    assert expected in blame(compute, 1.0, -1.0)


def test_an_op_in_place_is_judged_by_what_it_overwrote():
    assert "aten::sqrt_" in blame(torch.Tensor.sqrt_, -1.0)


def test_an_op_of_the_backward_pass_has_its_forward_line_and_spares_the_weights():
    weight = torch.zeros(2, device="xla", requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=1)

    def step(x):
        root = weight.sqrt()
        (root * x).sum().backward()
        optimizer.step()
        return weight.grad

    message = blame(step, 0.0, 1.0)
    assert f"{place(step)}, in the backward pass (SqrtBackward0), made a NaN from finite" in message
    assert weight.tolist() == [0, 0]


def test_a_nan_from_an_overflow_names_both_ops():
    def softmax(x):
        e = x.exp()
        return e / e.sum()

    message = blame(softmax, 1000.0, 1.0)
    assert f"aten::div, called at {place(softmax, 2)}" in message
    assert f"came from aten::exp, called at {place(softmax)}" in message


def test_a_custom_op_is_checked():
    @torch.library.custom_op("nan_finder::root", mutates_args=(), device_types="cpu")
    def root(x: torch.Tensor) -> torch.Tensor:
        return x.sqrt()

    assert "nan_finder::root" in blame(root, -1.0)


def test_nans_and_infinities_that_the_user_asks_for_pass():
    def compute(x, missing):
        masked = x.masked_fill(x < 0, -math.inf).softmax(0)
        return masked, (missing * 2).nansum(), torch.full_like(x, math.nan), x * math.nan

    assert_same_as_cpu(compute, torch.tensor([1.0, -1.0]), torch.tensor([1.0, math.nan]))


def test_a_healthy_step_is_unchanged():
    def compute(x, weight):
        y = F.batch_norm(F.conv2d(x, weight), None, None, training=True)
        return F.max_pool2d(y.relu(), 2).flatten(1).log_softmax(1)

    assert_same_as_cpu(compute, torch.randn(2, 3, 8, 8), torch.randn(4, 3, 3, 3).requires_grad_())
    torch_xla.sync(wait=True)
