"""Loops under `torch.compile`."""

import copy

import pytest
import torch
from helpers import assert_close, counted, executions, using_plan
from torch import nn

import torch_xla
from torch_xla import stablehlo
from torch_xla.experimental.fori_loop import fori_loop, while_loop
from torch_xla.experimental.scan import scan
from torch_xla.experimental.scan_layers import scan_layers


@pytest.fixture(params=["inductor", "openxla"])
def backend(request):
    torch.compiler.reset()
    return request.param


class Block(nn.Linear):
    def forward(self, x):
        return x + super().forward(x).tanh()


class Deep(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(Block(4, 4) for _ in range(4))

    def forward(self, x):
        return scan(lambda h, row: (torch.sin(h * row), h + 1), x[0], scan_layers(self.layers, x))


def gradients(model, x):
    last, ys = model(x)
    return last, ys, torch.autograd.grad(last.sum() + ys.square().sum(), [x, *model.parameters()])


def test_scans_stay_loops(device, backend):
    model, x = Deep(), torch.randn(6, 4, requires_grad=True)
    compiled = torch.compile(copy.deepcopy(model).to(device), backend=backend, fullgraph=True)
    with using_plan("wait"):
        for _ in range(2):
            assert_close(
                gradients(compiled, x.detach().to(device).requires_grad_()), gradients(model, x)
            )
    assert counted("RolledLoops") == 4


def test_a_graph_may_break_inside_a_scan(device):
    def step(h, x):
        h = torch.sin(h * x)
        torch._dynamo.graph_break()
        return h + 1, None

    xs = torch.randn(12, 3)
    with using_plan("wait"):
        last, _ = torch.compile(lambda xs: scan(step, xs[0], xs))(xs.to(device))
        assert_close(last, scan(step, xs[0], xs)[0])
    assert counted("RolledLoops") == 1
    assert counted("DynamoExtractCompiledGraph") <= 4


def test_a_strict_export_keeps_its_scans():
    model, x = Deep(), torch.randn(6, 4)
    program = stablehlo.exported_program_to_stablehlo(torch.export.export(model, (x,), strict=True))
    assert program.get_stablehlo_text().count("stablehlo.while") == 2
    assert_close(program(x), model(x))


def test_a_while_loop_with_a_gradient_is_one_graph_that_reads_nothing(device, backend):
    def solve(x, weight):
        def body(i, x):
            return i + 1, x + torch.sigmoid(x * weight) / x.shape[0]

        zero = torch.zeros((), dtype=torch.int64, device=x.device)
        return while_loop(lambda _, x: x.mean() < 2, body, (zero, x.sin()))[1].cos()

    def run(solve, weight):
        """Two forward passes come before the backward pass."""
        x = torch.linspace(0, 1, 3, device=weight.device)
        y = solve(x, weight) * solve(x - 1, weight * 2)
        return y, torch.autograd.grad(y.sum(), weight)

    weight = torch.rand(3, requires_grad=True)
    compiled = torch.compile(solve, backend=backend, fullgraph=True, dynamic=True)
    got = run(compiled, weight.detach().to(device).requires_grad_())
    assert (counted("WhileLoopsOnHost"), executions()) == (0, 0)
    assert_close(got, run(solve, weight))


def test_a_while_loop_repeats_its_dropout_for_the_gradient(device, backend):
    def run(x, count):
        return fori_loop(0, count, lambda x: torch.dropout(x, 0.5, True), x)[1]

    x, count = torch.ones(64, device=device, requires_grad=True), torch.tensor(2).to(device)
    results = []
    for function in (run, torch.compile(run, backend=backend, fullgraph=True)):
        torch_xla.manual_seed(1)
        y = function(x, count)
        results += [y, *torch.autograd.grad(y.sum(), x)]
    assert all(torch.equal(each, results[0]) for each in results)


def test_a_body_may_change_the_strides(device):
    def turn_thrice(x):
        start = torch.zeros((), device=x.device), x
        return while_loop(lambda i, _: i < 3, lambda i, x: (i + 1, x.t().sin()), start)[1]

    x = torch.randn(4, 4)
    got = torch.compile(turn_thrice, backend="openxla", fullgraph=True)(x.to(device))
    assert_close(got, x.t().sin().sin().sin())


def test_a_pure_scan_stays_in_one_graph(device):
    def total(xs):
        return scan(lambda h, x: (torch.add(h, x), None), xs[0] * 0, xs, is_fn_pure=True)[0]

    xs = torch.randn(3, 2)
    assert_close(torch.compile(total, backend="openxla", fullgraph=True)(xs.to(device)), xs.sum(0))
