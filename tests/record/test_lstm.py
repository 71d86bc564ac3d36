"""`nn.LSTM`, whose recurrence is one op."""

import copy

import pytest
import torch
from helpers import assert_close, assert_same_as_cpu, fallbacks, using_plan, using_settings
from record.recurrent import as_function, inputs_of
from torch import nn

import torch_xla


@pytest.mark.parametrize(
    ("options", "steps", "batch"),
    [
        ({"hidden_size": 5}, 1, 1),
        ({"hidden_size": 70, "bias": False, "batch_first": True}, 6, 19),
        ({"hidden_size": 32, "num_layers": 2, "bidirectional": True}, 9, 4),
    ],
)
@pytest.mark.parametrize("plan_name", ["auto", "aten"])
def test_values_and_gradients(options, steps, batch, plan_name):
    model = nn.LSTM(7, **options)
    with using_plan(plan_name):
        assert_same_as_cpu(as_function(model), *inputs_of(model, steps, batch))
    assert fallbacks() == []


def test_the_ops_that_define_it_agree_with_its_kernel():
    model = nn.LSTM(7, 20, 2)
    for variable in ("LAZULI_VERIFY", "LAZULI_CHECK_NANS"):
        with using_settings(**{variable: "1"}):
            assert_same_as_cpu(as_function(model), *inputs_of(model, 5, 3))


def test_the_gradient_of_a_gradient():
    model = nn.LSTM(3, 4)

    def penalty(x, *rest):
        y, (_, c) = as_function(model)(x, *rest)
        return torch.autograd.grad(y.sum() + c.square().sum(), x, create_graph=True)

    assert_same_as_cpu(penalty, *inputs_of(model, 4, 2))


def test_a_longer_sequence_is_no_more_ops(device):
    model = nn.LSTM(3, 4)
    on_device = copy.deepcopy(model).to(device)

    def ops(steps):
        x = torch.randn(steps, 2, 3)
        y = on_device(x.to(device))
        count = torch_xla._lazuli.graph_text([y[0]]).count("\n")
        assert_close(y, model(x))
        return count

    assert ops(3) == ops(300)
