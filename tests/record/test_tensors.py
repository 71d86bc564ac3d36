"""Strides, aliasing and copies, which behave as on the CPU."""

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_close, assert_same_as_cpu, executions, fallbacks, using_plan
from torch import nn

VIEWS = {
    "transposed": lambda x: x.permute(2, 0, 1),
    "sliced": lambda x: x[1:, :, 2:5],
    "stepped": lambda x: x[::2, 1::3, ::4],
    "selected": lambda x: x[2, :, 3],
    "one_element": lambda x: x[1, 2, 3],
    "empty": lambda x: x[:, 2:2],
    "diagonal": lambda x: x.diagonal(1, 1, 2),
    "across_rows": lambda x: x.view(-1)[3:53].view(5, 10)[:, 4:],
    "as_integers": lambda x: x.view(torch.int32)[1],
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_reading_and_writing_through_a_view(view, plan):
    def edit(x):
        before = view(x) * 1
        view(x).neg_()
        return before, view(x) + 0, view(x).stride(), view(x).storage_offset()

    assert_same_as_cpu(edit, torch.rand(4, 5, 6) + 1)
    assert fallbacks() == []


def test_views_that_overlap_themselves(plan):
    assert_same_as_cpu(
        lambda x: (x.unfold(1, 3, 1) * 2, x[:, :1].expand(4, 7) * 2),
        torch.randn(4, 5, requires_grad=True),
    )


@pytest.mark.parametrize("size", [2, 40])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.exp(),
        lambda x: x.transpose(1, 3) + 1,
        lambda x: x[:, ::2, :, 1:].clone(),
        lambda x: x.sum(1, keepdim=True),
        lambda x: x.double(),
        lambda x: F.conv2d(x, x[:2, :, :2, :2]),
        lambda x: F.group_norm(x, 2),
        lambda x: F.batch_norm(x, None, None, training=True),
        lambda x: F.pad(x, (1, 1, 1, 1), mode="reflect"),
    ],
)
def test_results_have_eagers_strides(function, size, device):
    x = torch.randn(3, 4, size, size + 1).contiguous(memory_format=torch.channels_last)
    assert function(x.to(device)).stride() == function(x).stride()
    assert executions() == 0


def test_resizing_keeps_the_data_and_the_aliases(plan):
    def grow(x):
        y = x * 2
        alias = y.view(-1)
        y.resize_(3, 4)[2].fill_(1)
        y[0, 0] = 9
        return y[0], y[2], alias, torch.add(x, 1, out=x.new_empty(0))

    assert_same_as_cpu(grow, torch.randn(2, 3))


def test_copies_do_not_share_memory_with_the_host(device):
    host = torch.ones(4)
    x = host.to(device)
    host.zero_()
    x.cpu().zero_()
    x[1:3] = torch.tensor([2, 3])
    assert x.tolist() == [1, 2, 3, 1]
    assert repr(x) == "tensor([1., 2., 3., 1.], device='xla:0')"


def test_moving_a_module_keeps_its_parameters(device):
    model = nn.Linear(2, 2)
    weight, optimizer = model.weight, torch.optim.SGD(model.parameters(), lr=1)
    before = weight.detach().clone()
    model.to(device)(torch.ones(2, device=device)).sum().backward()
    optimizer.step()
    assert model.cpu().weight is weight
    assert_close(weight, before - 1)


def test_inference_mode(plan, device):
    model, x = nn.MultiheadAttention(8, 2).eval(), torch.randn(5, 2, 8)
    with torch.inference_mode():
        want = model(x, x, x, need_weights=False)[0]
    model.to(device)
    with torch.inference_mode():
        x = x.to(device)
        assert_close(model(x, x, x, need_weights=False)[0], want)


@torch.library.custom_op("lazuli_tests::add_into", mutates_args=["total"], device_types="cpu")
def add_into(x: torch.Tensor, total: torch.Tensor) -> torch.Tensor:
    total += torch.from_numpy(x.numpy() * 2)
    return x + 1


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(context, gradient):
        return 3 * context.saved_tensors[0] ** 2 * gradient


def test_a_custom_autograd_function(plan):
    assert_same_as_cpu(Cube.apply, torch.randn(3, requires_grad=True))


def test_a_custom_op_runs_its_cpu_kernel(device):
    with using_plan("xla"):
        assert_same_as_cpu(lambda x, total: add_into(x[0].exp(), total[1]), *torch.randn(2, 2, 2))
