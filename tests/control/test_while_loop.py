"""Loops and branches that depend on data."""

import pytest
import torch
from helpers import assert_close, assert_same_as_cpu, counted, executions, using_plan
from torch._higher_order_ops.cond import cond_op
from torch._higher_order_ops.scan import scan_op
from torch._higher_order_ops.while_loop import while_loop as torch_while_loop
from torch._higher_order_ops.while_loop import while_loop_op
from torch.utils.checkpoint import checkpoint

import torch_xla
from torch_xla import _lazuli, stablehlo
from torch_xla._internal.control import while_loop as loops
from torch_xla._internal.control.branch import cond
from torch_xla.experimental.fori_loop import fori_loop, while_loop
from torch_xla.experimental.scan import scan
from torch_xla.experimental.scan_layers import scan_layers


def on_host():
    return counted("WhileLoopsOnHost") + counted("BranchesOnHost")


def assert_same_without_reads(function, *inputs):
    """On the CPU, our `while_loop` and `cond` are Python's own."""

    def checked(*inputs):
        before = on_host(), executions()
        results = function(*inputs)
        assert not inputs[0].is_xla or (on_host(), executions()) == before
        return results

    assert_same_as_cpu(checked, *inputs)


def collatz(n):
    def step(n, steps):
        return *cond(n % 2 == 0, lambda: (n // 2,), lambda: (3 * n + 1,), ()), steps + 1

    return while_loop(lambda n, _: n != 1, step, (n, torch.zeros_like(n)))


@pytest.mark.parametrize("start", [1, 27])
def test_a_branch_in_a_loop(plan, start):
    assert_same_without_reads(collatz, torch.tensor(start))


def test_pytorchs_while_loop_and_cond_with_gradients(plan):
    def run(x, weight):
        def body(i, x):
            return i + 1, torch.tanh(x @ weight) + 1

        zero = torch.zeros((), dtype=torch.int64, device=x.device)
        loop, branch = (torch_while_loop, torch.cond) if x.is_xla else (while_loop, cond)
        steps, x = loop(lambda i, x: (i < 5) & (x.sum() < 99), body, (zero, x))
        y = branch(x.sum() > 0, lambda x: x.sin() @ weight, lambda x: x.log(), (x,))
        return steps, y, torch.autograd.grad(y.sum(), weight)

    def without_roots(x, weight):
        steps, y, grads = run(x, weight)
        return steps, y.detach(), grads

    assert_same_without_reads(without_roots, torch.randn(2, 3), torch.randn(3, 3).requires_grad_())


@pytest.mark.parametrize(("path", "count"), [("wait", 0), ("wait", 1), ("wait", 8), ("device", 21)])
def test_the_gradient_of_more_iterations_than_states_are_kept(monkeypatch, path, count):
    monkeypatch.setattr(loops, "_MOST_KEPT", 8)

    def run(x, weight, count):
        def body(left, x):
            return left - 1, x + torch.sin(x * weight) / 4

        left, y = loops.while_loop(lambda left, _: left > 0, body, (count, x))
        return left, y + weight

    inputs = torch.randn(4, requires_grad=True), torch.randn(4, requires_grad=True)
    with using_plan(path):
        assert_same_without_reads(run, *inputs, torch.tensor(count))
    assert counted("WhileLoopsOnHost") == 1  # That was the CPU's.


def test_the_side_that_is_not_taken_neither_fails_nor_spoils_the_gradient(plan):
    def run(x, index):
        return cond(index[0] < 3, lambda: x.index_select(0, index).log(), lambda: x[:1] * 2, ())

    assert_same_without_reads(run, torch.zeros(3, requires_grad=True), torch.tensor([7]))


def test_a_bad_index_ends_the_loop_and_loses_nothing(plan):
    table, kept = torch.ones(4).to("xla"), torch.zeros(1).to("xla")
    start = torch.zeros(1, dtype=torch.int64).to("xla"), kept
    _, total = while_loop(
        lambda i, _: i[0] >= 0, lambda i, total: (i + 1, total + table.index_select(0, i)), start
    )
    kept.add_(total)
    with pytest.raises((IndexError, RuntimeError), match="index_select"):
        kept.cpu()
    assert kept.tolist() == [0]


def test_each_iteration_draws_its_own_numbers():
    def draws():
        torch_xla.manual_seed(1)

        def row(i, rows):
            drawn = fori_loop(0, 2, lambda x: torch.cat([x[4:], torch.rand_like(x[4:])]), rows[0])
            return i + 1, rows.index_copy(0, i, drawn[1][None])

        start = torch.zeros(1, dtype=torch.int64, device="xla"), torch.zeros(5, 8, device="xla")
        return fori_loop(0, 5, row, *start)[2].cpu()

    results = []
    for path in ("aten", "wait", "device"):
        with using_plan(path):
            results.append(draws())
    assert all(torch.equal(each, results[0]) for each in results)
    assert len(results[0].unique()) == 40
    assert on_host() == 0


def test_a_branch_repeats_its_dropout_for_the_gradient(device):
    x = torch.ones(64, device=device, requires_grad=True)
    y = cond(x.sum() > 0, lambda x: torch.dropout(x, 0.5, True), torch.sin, (x,))
    y.sum().backward()
    assert_close(x.grad, y.cpu())
    assert on_host() == 0


def test_a_loop_repeats_each_iterations_draws_for_the_gradient(plan, monkeypatch):
    monkeypatch.setattr(loops, "_MOST_KEPT", 4)

    def body(x):
        x = cond(x.sum() > 0, lambda x: x * (torch.rand_like(x) + 0.5), torch.sin, (x,))
        return (
            fori_loop(0, count - 9, lambda x: x * (torch.rand_like(x) + 0.5), x)[1].square().sqrt()
        )

    x, count = torch.ones(8, device="xla", requires_grad=True), torch.tensor(11).to("xla")
    _, y = fori_loop(0, count, body, x)
    y.sum().backward()
    assert (on_host(), executions()) == (0, 0)
    assert_close(x.grad, y.cpu())


@pytest.mark.parametrize("count", [2, torch.tensor(2)])
def test_a_checkpoint_draws_the_same_in_both_passes(device, count):
    def run(weight):
        root = weight.sqrt()
        return fori_loop(0, count, lambda x: torch.dropout(x * root, 0.2, True), x)[1]

    x, weight = torch.ones(64, device=device), torch.ones(64, device=device, requires_grad=True)
    y = checkpoint(run, weight, use_reentrant=True)
    y.sum().backward()
    assert_close(weight.grad, y.cpu())


def test_a_scan_in_a_loop_in_a_scan(plan):
    def run(h, xs):
        def inner(h):
            return scan(lambda h, x: (torch.tanh(h + x), None), h, xs)[0]

        return scan(lambda h, x: (fori_loop(0, (x > 0).sum(), inner, h)[1] * x, h), h, xs)

    assert_same_without_reads(run, torch.randn(3), torch.randn(4, 3))


def test_numbers_and_tensors_of_a_body_may_change_without_a_compile():
    with using_plan("device"):
        for scale in (1.5, 2.5, 3.5):
            bias = torch.randn(3)

            def run(x, bias, scale=scale):
                return while_loop(lambda x: x.sum() < 99, lambda x: (x * scale + bias.abs(),), (x,))

            assert_same_without_reads(run, torch.ones(3), bias)
        assert counted("UncachedCompile") == 1


def test_an_op_with_no_lowering_runs_without_a_read(plan):
    def run(x):
        return fori_loop(0, 3, lambda x: torch.linalg.matrix_exp(x / 9), x)

    assert_same_without_reads(run, torch.randn(3, 3))


@pytest.mark.parametrize(
    "body",
    [
        lambda x, outer: x + x.sum().item(),
        lambda x, outer: torch.cat([x, x]),
        lambda x, outer: x + outer.add_(1),
        lambda x, outer: x + outer.copy_(torch.ones(3)),
        lambda x, outer: x.mul_(2),
    ],
    ids=["reads", "grows", "writes_outside", "uploads_outside", "writes_carried"],
)
def test_what_no_body_can_hold_runs_on_the_host(body):
    def run(x, outer):
        return fori_loop(0, 3, lambda x: body(x, outer), x)

    assert_same_as_cpu(run, torch.randn(3), torch.randn(3))
    assert counted("WhileLoopsOnHost") == 2  # One was the CPU's.


def repeat_by_fori_loop(function, x, _):
    return fori_loop(0, 2, function, x)[1]


def repeat_by_while_loop(function, x, count):
    return fori_loop(0, count, function, x)[1]


def repeat_by_while_loop_op(function, x, count):
    return while_loop_op(lambda i, _: i > 0, lambda i, x: (i - 1, function(x)), (count, x), ())[1]


def repeat_by_cond_op(function, x, count):
    return cond_op(count == 2, lambda x: (function(function(x)),), lambda x: (x.cos(),), (x,))[0]


def repeat_by_scan_op(function, x, _):
    return scan_op(lambda x, _: (function(x), x.sum()), [x], [x.new_zeros(2)], ())[0]


REPEATS = [repeat_by_while_loop, repeat_by_while_loop_op, repeat_by_cond_op]


def assert_repeats_as_python(repeat, run, *inputs):
    """PyTorch's own ops are no oracle: on the CPU they differentiate a changed closure."""

    def apply(count, *inputs):
        if count.is_xla:
            return run(lambda function, x: repeat(function, x, count), *inputs)
        return run(lambda function, x: function(function(x)), *inputs)

    assert_same_as_cpu(apply, torch.tensor(2), *inputs)


@pytest.mark.parametrize("repeat", [*REPEATS, repeat_by_fori_loop, repeat_by_scan_op])
def test_a_closure_may_change_before_the_backward_pass(repeat):
    def run(twice, x, weights):
        shift = torch.ones_like(x)
        for scale, (weight, wave) in enumerate(zip(weights, [torch.sin, torch.cos], strict=True)):
            x = twice(lambda x: wave(x * weight + shift) * (scale + 2), x)  # noqa: B023
            shift.add_(1)
        assert executions() == 0 or not x.is_xla
        return x

    weights = [torch.randn(3, requires_grad=True) for _ in range(2)]
    assert_repeats_as_python(repeat, run, torch.randn(3), weights)
    assert on_host() == (2 if repeat is repeat_by_fori_loop else 0)


class Rounding(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.round())
    backward = staticmethod(lambda _, grad: grad * 3)


@pytest.mark.parametrize("repeat", REPEATS)
def test_a_body_keeps_its_own_rules_for_gradients(repeat):
    def run(twice, x, weight, unused):
        doubled = weight * 2

        def body(x):
            with torch.no_grad():
                scale = (x * unused).cos()
            y = Rounding.apply(x * doubled) + checkpoint(torch.sin, x, use_reentrant=False)
            y.register_hook(lambda grad: grad / 2)
            y[1:] *= weight[:2]
            return y * scale

        return checkpoint(lambda x: twice(body, x.sin()).sin(), x, use_reentrant=False)

    assert_repeats_as_python(repeat, run, *(torch.randn(3, requires_grad=True) for _ in range(3)))
    assert on_host() == 0


def test_only_what_depends_on_a_gradient_gets_one(plan):
    def run(weight, z):
        def body(time, a, b, z):
            return time + 0.5, a * weight, b + a, (z * z.conj() + z).conj()

        start = weight.new_zeros(()), *weight.new_ones(2, 3), z.conj()
        results = while_loop(lambda time, *_: time < 1.2, body, start)
        assert [x.requires_grad for x in results] == [False, True, True, True]
        return results

    inputs = torch.randn(3), torch.randn(2, dtype=torch.complex64) / 3
    assert_same_without_reads(run, *(x.requires_grad_() for x in inputs))


def test_the_backward_pass_calls_no_function_and_lets_go_of_the_weights(device):
    weight, calls = torch.ones(3, device=device, requires_grad=True), []

    def body(x):
        calls.append(None)
        return (x * weight * 2,)

    (y,) = while_loop(lambda x: x.sum() < 20, body, (weight,))
    y.sum().backward(retain_graph=True)
    (grad,) = torch.autograd.grad(y.sum(), weight, create_graph=True)
    assert grad.tolist() == [32] * 3
    y.sum().backward()
    assert (len(calls), weight.grad.tolist()) == (1, [64] * 3)
    assert not hasattr(y.grad_fn, "differentiate")
    with pytest.raises(RuntimeError, match="second time"):
        y.sum().backward()


def test_a_scan_stays_rolled_in_the_gradient_of_a_loop(device):
    x = torch.ones(3, device=device, requires_grad=True)

    def lines(length):
        torch_xla.sync()
        rows = torch.ones(length, 3).to(device)
        _, y = fori_loop(0, x.sum(), lambda h: scan(lambda h, x: (h.sin() + x, h), h, rows)[0], x)
        return _lazuli.stablehlo_text(list(torch.autograd.grad(y.sum(), x))).count("\n")

    assert lines(6) == lines(20)


@pytest.mark.parametrize(
    "body",
    [
        lambda x, table: x + torch.embedding(table, x.argmax(), sparse=True),
        lambda x, table: x.mul_(2) + table[0],
    ],
    ids=["sparse", "writes_carried"],
)
def test_a_gradient_that_no_body_can_hold_is_the_hosts(body):
    def run(x, table):
        (y,) = while_loop(lambda x: x.sum() < 9, lambda x: (body(x, table),), (x * 1,))
        return [grad.to_dense() for grad in torch.autograd.grad(y.sum(), (x, table))]

    inputs = torch.rand(3), torch.rand(3, 3) + 1
    assert_same_as_cpu(run, *(x.requires_grad_() for x in inputs))
    assert counted("WhileLoopsOnHost") == 2


def test_a_loop_of_a_known_length_with_a_gradient_reads_nothing(device):
    x = torch.ones(3, device=device, requires_grad=True)
    fori_loop(0, 5, lambda x: x * 2, x)[1].sum().backward()
    assert executions() == 0
    assert "stablehlo.while" in _lazuli.stablehlo_text([x.grad])
    assert x.grad.tolist() == [32] * 3


def test_a_condition_of_several_values_is_refused(device):
    with pytest.raises(RuntimeError, match=r"one value, but its shape is \[3\]"):
        while_loop(lambda x: x < 3, lambda x: (x + 1,), (torch.ones(3, device=device),))


def test_a_tensor_that_leaks_from_a_body_says_so(device):
    leaked = []
    fori_loop(0, 2, lambda x: leaked.append(x + 1) or leaked[0], torch.ones(2, device=device))
    with pytest.raises(RuntimeError, match="inside a while_loop"):
        leaked[0].cpu()
    with pytest.raises(ValueError, match="carries 2 values"):
        fori_loop(0, 2, lambda x: (x, x), torch.ones(2, device=device))


def test_autocast(device):
    layer, x = torch.nn.Linear(4, 4).to(device), torch.randn(2, 4).to(device)
    with torch.autocast("xla", torch.bfloat16):
        start = x.new_zeros(()), x
        _, y = loops.while_loop(lambda i, _: i < 2, lambda i, x: (i + 1, layer(x).float()), start)
        z = torch.cond(x.sum() < 99, lambda x: layer(x) + 0, lambda x: layer(x) * 2, (x,))
        want = layer(layer(x))
    (grad,), (wanted,) = (torch.autograd.grad(each.sum(), layer.bias) for each in (y, want))
    assert_close((y, z.dtype), (want.float().cpu(), torch.bfloat16))
    # The Python loop casts the bias once, and so sums its gradients in 16 bits.
    assert_close(grad.bfloat16(), wanted.bfloat16().cpu())
    assert on_host() == 0


def test_the_text_has_a_while_and_a_case(device):
    text = _lazuli.stablehlo_text(list(collatz(torch.tensor(6).to(device))))
    assert (text.count("stablehlo.while"), text.count("stablehlo.case")) == (1, 1)


class Solver(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(3, 3)

    def forward(self, x, xs):
        from torch._higher_order_ops.scan import scan as torch_scan

        (x,) = torch_while_loop(lambda x: x.sum() < 20, lambda x: (x + self.layer(x).abs(),), (x,))
        x = torch.cond(xs.sum() > 0, torch.sin, lambda x: self.layer(x), (x,))
        return torch_scan(lambda h, x: (torch.tanh(h * x), h + 1), x, xs)


def test_export(tmp_path):
    model, x, xs = Solver().requires_grad_(False), torch.rand(3), torch.rand(6, 3)
    program = stablehlo.exported_program_to_stablehlo(torch.export.export(model, (x, xs)))
    text = program.get_stablehlo_text()
    assert (text.count("stablehlo.while"), text.count("stablehlo.case")) == (2, 1)
    program.save(tmp_path)
    loaded = stablehlo.StableHLOGraphModule.load(tmp_path)
    for inputs in [(x, xs), (x + 30, -xs)]:
        assert_close(loaded(*inputs), model(*inputs))


def test_export_of_pytorch_xlas_loops():
    class Deep(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.ModuleList(torch.nn.Linear(3, 3) for _ in range(5))

        def forward(self, x, count):
            x, sums = scan(lambda total, row: (total + row, total * 2), x[0], x)
            return fori_loop(0, count, torch.cos, scan_layers(self.layers, x))[1], sums

    model, x = Deep(), torch.rand(6, 3)
    program = stablehlo.exported_program_to_stablehlo(
        torch.export.export(model, (x, torch.tensor(2)))
    )
    text = program.get_stablehlo_text()
    assert (text.count("stablehlo.while"), text.count("stablehlo.dot_general")) == (3, 1)
    assert_close(program(x, torch.tensor(5)), model(x, torch.tensor(5)))
