"""`nn.GRU`, whose recurrence is one op."""

import copy

import pytest
import torch
from helpers import (
    assert_alike,
    assert_close,
    assert_same_as_cpu,
    counted,
    fallbacks,
    kernels_run,
    using_plan,
    using_settings,
    using_threads,
)
from record.recurrent import as_function, inputs_of
from torch import nn

import torch_xla


@pytest.mark.parametrize(
    ("options", "steps", "batch"),
    [
        ({"hidden_size": 5}, 1, 1),
        ({"hidden_size": 70, "bias": False, "batch_first": True}, 6, 19),
        ({"hidden_size": 32, "num_layers": 2, "bidirectional": True}, 9, 4),
        ({"hidden_size": 256}, 12, 3),
        ({"hidden_size": 128, "num_layers": 2, "batch_first": True}, 5, 32),
    ],
)
@pytest.mark.parametrize(("plan_name", "threads"), [("auto", 1), ("auto", 3), ("aten", 2)])
def test_values_and_gradients(options, steps, batch, plan_name, threads):
    model = nn.GRU(7, **options)
    with using_plan(plan_name), using_threads(threads):
        inputs = inputs_of(model, steps, batch)
        assert_same_as_cpu(as_function(model), *inputs, compare=assert_alike)
    assert fallbacks() == []
    assert (kernels_run() >= {"gru_steps", "gru_steps_backward"}) == (plan_name == "auto")


def test_a_nan_stays_in_its_sequence():
    model = nn.GRU(7, 33).requires_grad_(False)
    x, *rest = inputs_of(model, 6, 5)
    x.data[2, 1, 0], x.data[3, 3, 0], x.data[1, 4] = torch.nan, torch.inf, 1e4
    assert_same_as_cpu(as_function(model), x, *rest)
    assert "gru_steps_backward" in kernels_run()


def test_the_ops_that_define_it_agree_with_its_kernel():
    model = nn.GRU(7, 20, 2)
    for variable in ("LAZULI_VERIFY", "LAZULI_CHECK_NANS"):
        with using_settings(**{variable: "1"}):
            assert_same_as_cpu(as_function(model), *inputs_of(model, 5, 3))
    assert counted("VerifiedValues") > 0


def test_the_gradient_of_a_gradient():
    model = nn.GRU(3, 4)

    def penalty(x, *rest):
        y, h = as_function(model)(x, *rest)
        return torch.autograd.grad(y.sum() + h.square().sum(), x, create_graph=True)

    assert_same_as_cpu(penalty, *inputs_of(model, 4, 2))
    assert "gru_steps" in kernels_run()


def test_its_result_may_be_written():
    model = nn.GRU(3, 4)
    assert_same_as_cpu(
        lambda *inputs: as_function(model)(*inputs)[0].relu_(), *inputs_of(model, 4, 2)
    )
    assert "gru_steps_backward" in kernels_run()


def test_dropout_between_layers():
    model = nn.GRU(3, 16, 3, dropout=1.0)
    assert_same_as_cpu(as_function(model), *inputs_of(model, 4, 2))
    assert "gru_steps" in kernels_run()


@pytest.mark.parametrize("state", [(1, 3, 4), (1, 2, 5), (2, 2, 4)])
def test_a_state_of_the_wrong_size_raises_as_in_eager(state):
    for device in ("cpu", "xla"):
        weights = list(nn.GRU(3, 4).to(device).parameters())
        x, h = torch.ones(5, 2, 3, device=device), torch.ones(state, device=device)
        with pytest.raises(RuntimeError):
            torch.gru(x, h, weights, True, 1, 0.0, False, False, False)[0].cpu()


def test_a_longer_sequence_is_no_more_ops_and_no_full_probe(device):
    model = nn.GRU(3, 4)
    on_device = copy.deepcopy(model).to(device)

    def ops(steps):
        x = torch.randn(steps, 2, 3)
        y = on_device(x.to(device))
        count = torch_xla._lazuli.graph_text([y[0]]).count("\n")
        assert_close(y, model(x))
        return count, counted("FullProbes")

    assert ops(3) == ops(300)
