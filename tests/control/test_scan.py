"""Loops of a known length: what is rolled, and that it gives the answers of a Python loop."""

import copy

import pytest
import torch
from functorch.compile import default_partition
from helpers import (
    assert_close,
    assert_same_as_cpu,
    counted,
    cpu_only,
    executions,
    using_plan,
    using_settings,
)
from torch import nn
from torch._higher_order_ops.scan import scan as torch_scan
from torch.utils.checkpoint import checkpoint

import torch_xla
from torch_xla import _lazuli
from torch_xla.experimental.gradient_accumulation import gradient_accumulation
from torch_xla.experimental.scan import scan
from torch_xla.experimental.scan_layers import scan_layers


@pytest.fixture(params=["wait", "device"])
def tuned(request):
    """The two paths that roll loops: bodies that are planned on the host, and StableHLO."""
    with using_plan(request.param):
        yield request.param


def one_by_one(layers, x):
    for layer in layers:
        x = layer(x)
    return x


def train(layers, x, apply, steps=2):
    optimizer = torch.optim.SGD(layers.parameters(), lr=0.1)
    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = apply(layers, x.detach().requires_grad_() * 1).square().mean()
        loss.backward()
        losses.append(loss.detach())
        optimizer.step()
        torch_xla.sync()
    return losses, layers.state_dict()


def assert_trains_as_cpu(layers, x, apply=scan_layers):
    got = train(copy.deepcopy(layers).to("xla"), x.to("xla"), apply)
    assert_close(got, train(layers, x, one_by_one))


def stack_of(make, count=4):
    return nn.ModuleList(make() for _ in range(count))


def mlp(activation=nn.Tanh):
    return nn.Sequential(nn.Linear(8, 8), activation())


def test_transformer_layers_make_one_loop_for_each_pass(tuned):
    layers = stack_of(lambda: nn.TransformerEncoderLayer(16, 2, 32, 0.0, batch_first=True))
    assert_trains_as_cpu(layers, torch.randn(2, 5, 16))
    assert (counted("RolledLoops"), counted("UnrolledIterations")) == (2, 0)
    assert counted("BodiesExecuted") == (16 if tuned == "wait" else 0)


def test_batch_norm_updates_each_layers_statistics(tuned):
    layers = stack_of(lambda: nn.Sequential(nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4)))
    assert_trains_as_cpu(layers, torch.randn(3, 4, 5, 5))
    assert (counted("RolledLoops"), counted("UnrolledIterations")) == (2, 0)


def test_dropout_draws_what_a_python_loop_does(tuned):
    layers = stack_of(lambda: nn.Sequential(mlp(), nn.Dropout(0.3)))
    layers[2][1].p = 0.6
    x = torch.randn(6, 8).to("xla").requires_grad_()
    results = []
    for apply in (scan_layers, one_by_one):
        torch_xla.manual_seed(3)
        losses, state = train(copy.deepcopy(layers).to("xla"), x, apply)
        results.append([each.cpu() for each in (*losses, *state.values())])
    assert_close(*results)
    assert (counted("RolledLoops"), counted("UnrolledIterations")) == (2, 0)


def test_layers_that_differ_are_left_out_of_the_loops(tuned):
    layers = nn.ModuleList([*stack_of(mlp, 3), mlp(nn.GELU), *stack_of(mlp, 3), nn.Linear(8, 3)])
    assert_trains_as_cpu(layers, torch.randn(5, 8))
    assert (counted("RolledLoops"), counted("UnrolledIterations")) == (4, 4)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointed_layers(tuned, reentrant):
    def apply(layers, x):
        wrapped = [lambda x, f=f: checkpoint(f, x, use_reentrant=reentrant) for f in layers]
        return scan_layers(wrapped, x)

    assert_trains_as_cpu(stack_of(mlp), torch.randn(5, 8), apply)
    assert (counted("RolledLoops"), counted("UnrolledIterations")) == (2, 0)


def test_a_recurrence_gives_its_closure_a_gradient(tuned):
    def run(weight, h, xs):
        doubled = weight * 0.2

        def step(h, x):
            h = torch.tanh(h @ doubled + x["x"])
            return h, [h.sum(1), None]

        return scan(step, h, {"x": xs})

    inputs = torch.randn(8, 8), torch.randn(3, 8), torch.randn(12, 3, 8)
    assert_same_as_cpu(run, *(x.requires_grad_() for x in inputs))
    assert counted("RolledLoops") == 2
    assert counted("UnrolledIterations") <= 2  # The first gradient of the weight adds to none.


@pytest.mark.parametrize(
    "step",
    [
        lambda c, x: ((c[1], c[0] + c[1] * x), c[0]),
        lambda c, x: ((c[0], c[1] + x), x),
        lambda c, x: ((c[0].add_(x), c[1]), x.mul_(2)),
        lambda c, x: ((c[0].t() + x, c[1]), (c[0] > 0, x.double()[1:])),
        lambda c, x: ((torch.cat([c[0], x]), c[1]), c[0].sum()),
    ],
    ids=["swaps", "passes_on", "writes", "transposes", "grows"],
)
def test_ways_to_pass_values_on(tuned, step):
    def run(a, b, xs):
        return scan(step, (a, b), xs.transpose(0, 1)), scan(step, (a + 1, b), xs)

    assert_same_as_cpu(run, torch.randn(5, 5), torch.randn(5, 5), torch.randn(5, 5, 5))


def test_side_effects_happen_in_each_iteration(tuned):
    def run(h, xs):
        seen, total = [], torch.zeros_like(h)

        def step(h, x):
            seen.append(torch.sin(h * (len(seen) + 2)))
            total.add_(x.detach())
            return seen[-1] + x, None

        return scan(step, h, xs)[0] + seen[2], total

    assert_same_as_cpu(run, torch.randn(4, requires_grad=True), torch.randn(6, 4))
    assert counted("RolledLoops") == 3  # The gradient of `seen[2]` parts the backward pass.


def test_a_number_that_is_compiled_in_may_differ_between_iterations(tuned):
    def run(h, xs):
        orders = iter([2, 3, 4, 5])
        return scan(lambda h, x: (x + torch.linalg.vector_norm(h, next(orders)), None), h, xs)

    assert_same_as_cpu(run, torch.randn(4), torch.randn(4, 4))


def test_numbers_may_change_between_steps(tuned):
    def run(h, xs, powers, start):
        powers = iter(powers)
        return scan(lambda h, x: (h.abs().pow(next(powers)).tanh() + x, h), h, xs[start:][:3])

    for powers, start in [((2.0, 2.0, 2.0), 0), ((2.0, 3.0, 2.0), 0), ((3.0, 3.0, 3.0), 2)]:
        assert_same_as_cpu(run, torch.randn(4), torch.randn(6, 4), powers, start)


@cpu_only
def test_sizes_may_change_between_steps():
    layers = stack_of(mlp)
    moved = copy.deepcopy(layers).to("xla")
    with torch.no_grad():
        for rows in [3] * 12 + list(range(4, 24)):
            x = torch.randn(rows, 8)
            assert_close(scan_layers(moved, x.to("xla")), one_by_one(layers, x))
    assert counted("BodiesExecuted") > 0
    assert counted("Sizings") > 8


def test_an_op_with_no_lowering_unrolls_only_on_a_device(tuned):
    def run(h, xs):
        return scan(lambda h, x: (torch.linalg.matrix_exp(h / 9) + x, None), h, xs)

    assert_same_as_cpu(run, torch.randn(3, 3), torch.randn(4, 3, 3))
    assert counted("UnrolledIterations") == (4 if tuned == "device" else 0)


def test_a_read_in_the_body_unrolls(tuned):
    def run(h, xs):
        return scan(lambda h, x: (h + x if h.sum() > 0 else h - x, None), h, xs)

    assert_same_as_cpu(run, torch.randn(3), torch.randn(4, 3))
    assert counted("RolledLoops") == 0
    assert counted("UnrolledIterations") > 0


def test_a_bad_index_in_one_iteration_loses_nothing(tuned):
    table, total = torch.randn(4, 3).to("xla"), torch.zeros(3).to("xla")
    indices = torch.tensor([[0], [1], [8], [2]]).to("xla") + 1
    scan(lambda total, i: (total.add_(table.index_select(0, i)[0]), None), total, indices)
    with pytest.raises((IndexError, RuntimeError), match="index_select"):
        total.cpu()
    assert_close(total, table[1:3].sum(0).cpu())
    assert counted("RolledLoops") == 1


def test_second_derivatives(tuned):
    def run(h, xs, is_pure):
        last, _ = scan(lambda h, x: (torch.sin(h * x), None), h, xs, is_fn_pure=is_pure)
        return torch.autograd.grad(last.sum(), (h, xs), create_graph=True)

    for is_pure in (False, True):
        inputs = torch.randn(3, requires_grad=True), torch.randn(4, 3, requires_grad=True)
        assert_same_as_cpu(run, *inputs, is_pure)


def test_the_text_does_not_grow_with_the_length(device):
    def lines(length):
        h = torch.zeros(4, device=device, requires_grad=True)
        xs = torch.randn(length, 4).to(device).requires_grad_()
        _, ys = scan(lambda h, x: (torch.tanh(h * x), h * 2), h, xs)
        ys.square().sum().backward()
        text = _lazuli.stablehlo_text([h.grad, xs.grad])
        assert text.count("stablehlo.while") == 2
        return text.count("\n")

    assert lines(8) == lines(1500)
    assert executions() == 0  # Though that is more ops than a step may otherwise have.
    torch_xla.sync()


def test_rolling_can_be_turned_off(tuned):
    with using_settings(LAZULI_DISABLE="rolling"):
        assert_same_as_cpu(lambda xs: scan(lambda h, x: (h * x, h), xs[0], xs), torch.randn(4, 3))
    assert counted("RolledLoops") == 0


@cpu_only
def test_weights_are_packed_inside_a_loop():
    layers = stack_of(lambda: nn.Linear(128, 128), 3)
    moved, x = copy.deepcopy(layers).to("xla"), torch.randn(16, 128)
    with using_plan("wait"), torch.no_grad():
        for _ in range(4):
            assert_close(scan_layers(moved, x.to("xla")), one_by_one(layers, x))
    assert_close(moved.state_dict(), layers.state_dict())
    assert (counted("BodiesExecuted"), counted("WeightsPacked")) == (12, 3)


def test_a_tuple_is_unpacked_only_for_a_layer_that_takes_several(device):
    class Several(nn.Module):
        def forward(self, a, b):
            return a + b, b

    class One(nn.Module):
        def forward(self, pair, scale=2):
            return pair[0] * scale, pair[1]

    pair = torch.ones(2, device=device), torch.ones(2, device=device)
    assert scan_layers([Several(), One(), Several()], pair)[0].tolist() == [5, 5]


def test_a_pure_function_is_traced_once(device):
    calls = []

    def step(h, x):
        calls.append(None)
        return (torch.tanh(h[0] * x), h[1] + 1), {"y": h[0].t(), "none": None}

    def run(h, xs):
        return scan(step, (h, torch.tensor(0).to(h.device)), xs, default_partition, True)

    inputs = torch.randn(2, 3), torch.randn(9, 2, 3, requires_grad=True)
    assert_same_as_cpu(run, *inputs)
    calls.clear()
    run(inputs[0].to(device), inputs[1].to(device))
    assert not calls


def test_a_function_that_is_not_as_pure_as_it_says(device):
    def run(weight, xs):
        return scan(lambda h, x: (h * weight + x, None), xs[0], xs, default_partition, True)

    assert_same_as_cpu(run, torch.randn(3, requires_grad=True), torch.randn(4, 3))


def test_a_pure_function_may_name_a_variable_that_has_no_value_yet(device):
    def step(h, x):
        return h + x if x.dim() == 1 else later, None

    xs = torch.ones(4, 3, device=device, requires_grad=True)
    later, _ = scan(step, xs[0], xs, is_fn_pure=True)
    assert later.tolist() == [5] * 3


def test_a_function_that_changes_gets_no_wrong_second_derivative(device):
    h, scale = torch.ones(3, device=device, requires_grad=True), 2
    last, _ = scan(lambda h, x: (h * x * scale, None), h, h.new_ones(2, 3), default_partition, True)
    scale = 5
    with pytest.raises(RuntimeError, match="Do not declare it pure"):
        torch.autograd.grad(last.sum(), h, create_graph=True)
    assert torch.autograd.grad(last.sum(), h)[0].tolist() == [4] * 3


def test_a_partition_function_chooses_what_is_kept(device):
    from functorch.compile import default_partition, min_cut_rematerialization_partition

    class Waves(nn.Linear):
        def forward(self, x):
            return super().forward(x).sin().sin().sin()

    def count_sines(partition):
        def apply(layers, x):
            return scan_layers(layers, x, partition, is_layer_pure=True)

        layers = stack_of(lambda: Waves(8, 8))
        assert_trains_as_cpu(layers, torch.randn(2, 8), apply)
        loss = apply(layers.to(device), torch.randn(2, 8).to(device)).square().sum()
        torch_xla.sync()
        loss.backward()
        return _lazuli.stablehlo_text([layers[0].weight.grad]).count("stablehlo.sine")

    assert count_sines(default_partition) == 0
    assert count_sines(min_cut_rematerialization_partition) > 0


def test_pytorchs_scan(tuned):
    def run(weight, h, xs):
        def step(h, x):
            h = torch.tanh(h @ weight + x)
            return h, h * 2

        if h.is_xla:
            return torch_scan(step, h, xs, reverse=True)
        last, ys = scan(step, h, xs.flip(0))
        return last, ys.flip(0)

    inputs = torch.randn(4, 4) / 2, torch.randn(2, 4), torch.randn(7, 2, 4)
    assert_same_as_cpu(run, *(x.requires_grad_() for x in inputs))
    assert counted("RolledLoops") == 2


def test_gradient_accumulation_around_scanned_layers(tuned):
    model = nn.ModuleDict({"first": mlp(), "layers": stack_of(mlp), "unused": mlp()})
    moved, batches = copy.deepcopy(model).to("xla"), torch.randn(3, 5, 8)

    def loss_of(model, x):
        return scan_layers(model["layers"], model["first"](x)).square().mean()

    got = gradient_accumulation(
        lambda x, seen: (loss_of(moved, x), seen + len(x)),
        (batches.to("xla"),),
        moved,
        torch.tensor(0).to("xla"),
    )
    want = loss_of(model, batches.flatten(0, 1))
    want.backward()
    assert_close(got, (want, torch.tensor(15)))
    assert_close(*([p.grad for p in each.parameters()] for each in (moved, model)))
    assert (counted("RolledLoops"), counted("UnrolledIterations")) == (3, 0)


def test_bad_arguments(device):
    model, xs = mlp().to(device), torch.ones(2, 8, device=device)
    with pytest.raises(ValueError, match="callable"):
        scan(3, xs, xs)
    with pytest.raises(ValueError, match="one tensor or more"):
        gradient_accumulation(model, [], model)
    with pytest.raises(ValueError, match="first dimension"):
        gradient_accumulation(model, [xs, xs[:1]], model)
    with pytest.raises(AssertionError, match="written"):
        gradient_accumulation(lambda x, n: (model(x).sum(), n.add_(1)), [xs], model, xs.sum())
    assert all(p.grad is None for p in model.parameters())


def test_a_function_that_is_called_pure_sees_a_changed_variable(device):
    def step(h, x):
        return h * rate + x, None

    xs = torch.ones(3, 2, device=device, requires_grad=True)
    for rate in (1, 2):
        last, _ = scan(step, torch.zeros(2, device=device), xs, is_fn_pure=True)
        assert last.tolist() == [1 + rate + rate**2] * 2
