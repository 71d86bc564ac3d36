"""How steps run: what makes a new graph, when it is compiled, and what memory it uses."""

import pytest
import torch
import torch.nn.functional as F
from helpers import (
    assert_close,
    compiles,
    executions,
    fallbacks,
    new_graphs,
    regions_executed,
    using_plan,
    using_settings,
)
from torch import nn

import torch_xla
import torch_xla.debug.metrics as met


def memory_used():
    torch_xla._lazuli.wait()
    return torch_xla._lazuli.memory_info()[0]


def trainer(device):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 4)).to(device)
    optimizer = torch.optim.AdamW(model.parameters())

    def step(batch=8):
        x, y = torch.randn(batch, 16).to(device), torch.randint(4, (batch,)).to(device)
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return model, step


def repeat(function, times):
    for _ in range(times):
        function()
        torch_xla.sync()


def hasher(device, size=20_000):
    """A long chain of integer ops, which XLA runs faster than ATen."""
    state = torch.arange(size).to(device)

    def step():
        for i in range(12):
            state.mul_(31).add_(i).bitwise_and_(0xFFFF)

    return step


def test_a_graph_runs_as_aten_calls_until_it_is_compiled(device):
    step = hasher(device)
    repeat(step, 4)
    assert (compiles(), regions_executed()) == (0, 0)
    torch_xla.lazuli.wait_for_compiles()
    repeat(step, 1)
    assert (regions_executed(), new_graphs()) == (1, 1)


def test_the_compiled_form_takes_over_at_the_same_step_in_every_run(device):
    def steps_until_compiled():
        torch_xla._lazuli.reload_settings()
        met.clear_all()
        step = hasher(device)
        for count in range(5000):
            repeat(step, 1)
            if regions_executed():
                return count
        pytest.fail("it was never compiled")

    assert steps_until_compiled() == steps_until_compiled()


@pytest.mark.parametrize(
    ("make", "regions"),
    [(hasher, 1), (lambda d: hasher(d, size=1), 0), (lambda d: trainer(d)[1], 0)],
    ids=["integers", "few integers", "floats"],
)
def test_waiting_changes_when_a_plan_arrives_and_never_which(make, regions, device):
    def steady_step(plan, steps, then=lambda: None):
        with using_plan(plan):
            repeat(step := make(device), steps)
            then()
            torch_xla.sync(wait=True)
            met.clear_all()
            repeat(step, 1)
            assert regions_executed() == regions
            return [met.counter_value(name) for name in ("LoopsExecuted", "KernelsExecuted")]

    asked = steady_step("auto", 4, torch_xla.lazuli.wait_for_compiles)
    assert steady_step("auto", 1000) == steady_step("wait", 4) == asked


def test_a_region_that_would_lose_to_its_calls_is_not_made(device):
    with using_plan("wait"):
        assert (torch.arange(8).to(device) + 1).tolist() == list(range(1, 9))
        assert (compiles(), regions_executed()) == (0, 0)


def test_the_aten_plan_never_compiles(device):
    with using_plan("aten"):
        repeat(trainer(device)[1], 4)
        torch_xla.lazuli.wait_for_compiles()
        assert (compiles(), regions_executed()) == (0, 0)


def test_the_xla_plan_makes_a_step_one_region(device):
    with using_plan("xla"):
        repeat(trainer(device)[1], 4)
        assert (executions(), regions_executed(), fallbacks()) == (4, 4, [])
        assert met.counter_value("CopiedResults") is None


def test_an_op_without_a_lowering_does_not_cut_the_step(plan, device):
    x = torch.randn(3, 3)
    assert_close(torch.linalg.qr(x.to(device) * 2).R + 1, torch.linalg.qr(x * 2).R + 1)
    assert (executions(), fallbacks()) == (1, ["aten::linalg_qr"])


def test_numbers_are_run_time_inputs(plan, device):
    x = torch.rand(4).to(device)
    for number in [0.5, 0, 1, -2.5, 1e9]:
        assert_close((x * number).clamp(max=number), (x.cpu() * number).clamp(max=number))
    assert new_graphs() == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: x.pow(i + 2),
        lambda x, i: x.add(x, alpha=i + 1),
        lambda x, i: x[i : i + 2] + 1,
        lambda x, i: x[:, i] + 1,
        lambda x, i: x.clone().select(1, i).zero_()._base,
        lambda x, i: x * torch.arange(i, i + 8, device=x.device),
    ],
)
def test_what_was_compiled_in_becomes_an_input_once_it_changes(function, plan, device):
    x = torch.rand(8, 8)
    on_device = x.to(device)
    for i in range(6):
        assert_close(function(on_device, i), function(x, i))
    assert new_graphs() <= 2


def test_the_gradient_of_a_moving_slice_is_one_graph(plan, device):
    x = torch.rand(8, 3, device=device, requires_grad=True)
    torch_xla.sync()
    for i in range(6):
        (gradient,) = torch.autograd.grad(x[i : i + 2].sum(), x)
        assert gradient.cpu().sum(1).nonzero().flatten().tolist() == [i, i + 1]
    assert new_graphs() <= 3


@pytest.mark.parametrize(("plan_name", "graphs"), [("auto", 0), ("aten", 1)])
def test_a_short_last_batch_costs_one_graph_at_most(plan_name, graphs, device):
    with using_plan(plan_name):
        _, step = trainer(device)
        repeat(step, 3)
        before = new_graphs()
        for _ in range(3):
            repeat(lambda: step(batch=5), 1)
            repeat(step, 2)
        assert new_graphs() == before + graphs


@pytest.mark.parametrize(("capacity", "graphs"), [(2, 4), (3, 3)])
def test_the_cache_of_graphs_is_bounded(capacity, graphs, device):
    with using_settings(XLA_COMPILATION_CACHE_SIZE=str(capacity)):
        for rank in [1, 2, 3, 1]:
            torch.ones([2] * rank, device=device).cpu()
        assert new_graphs() == graphs


def test_a_read_in_mid_step_computes_nothing_twice(device):
    x = torch.rand(4, device=device).exp()
    y = x + 1
    x.sum().item()
    assert "aten::exp" not in torch_xla._lazuli.graph_text([y * x])
    y.cpu()
    assert executions() == 1


def test_an_update_is_in_place_unless_the_old_value_is_still_needed(plan, device):
    x = torch.zeros(1 << 22).to(device)
    used = memory_used()
    peak = torch_xla._lazuli.memory_info()[1]
    repeat(lambda: x.add_(1).mul_(2), 2)
    assert memory_used() == used
    assert torch_xla._lazuli.memory_info()[1] <= max(peak, used + 4096)
    before = x[:2] + 0
    x.add_(1)
    assert (before.tolist(), x[:2].tolist()) == ([6, 6], [7, 7])


def test_training_without_a_barrier_is_cut_at_each_step(device):
    _, step = trainer(device)
    _, eager_step = trainer("cpu")
    torch.manual_seed(1)
    losses = [step() for _ in range(20)]
    assert executions() == 19
    assert new_graphs() <= 3
    torch.manual_seed(1)
    assert_close(losses, [eager_step() for _ in range(20)])


@pytest.mark.parametrize("grad", [False, True])
def test_validation_without_a_barrier_stays_bounded(grad, device):
    model, _ = trainer(device)
    total = torch.zeros((), device=device)

    def validate(batches):
        with torch.set_grad_enabled(grad):
            for _ in range(batches):
                total.add_(model(torch.ones(4096, 16).to(device)).sum().detach())
        return new_graphs(), memory_used()

    graphs, used = validate(256)
    more_graphs, more_used = validate(2560)
    assert more_graphs == graphs
    assert more_used <= used + (1 << 20)


def test_an_unrolled_cell_is_one_step(device):
    cell, h = nn.Linear(4, 4).to(device), torch.ones(2, 4, device=device)
    for _ in range(100):
        h = cell(h).tanh()
    h.sum().backward()
    assert executions() == 0


def test_memory_is_flat_over_a_long_run(device):
    _, step = trainer(device)
    repeat(step, 200)
    used = memory_used()
    repeat(step, 1800)
    assert memory_used() == used


def test_a_very_long_step(device):
    x = torch.zeros(2, device=device)
    with using_plan("auto"):
        for _ in range(100_000):
            x = x + 1
        assert x.tolist() == [100_000, 100_000]
        assert new_graphs() <= 4


def test_a_first_step_is_not_cut_for_the_size_of_its_weights(device):
    weights = [torch.ones(1 << 24).to(device) for _ in range(5)]
    total = sum(weight[0] for weight in weights)
    assert (executions(), total.item()) == (0, 5)
    total = sum(torch.ones(1 << 24).to(device)[0] for _ in range(6))
    assert executions() > 1
    assert total.item() == 6
