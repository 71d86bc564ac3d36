"""Barriers, step closures, torch_xla.compile and eager mode."""

import threading

import pytest
import torch
from helpers import executions, new_graphs, using_plan

import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.debug.metrics as met
from torch_xla import experimental


def steps():
    return met.counter_value("MarkStep") or 0


@pytest.fixture
def x(device):
    """An input that is already on the device, with nothing pending."""
    tensor = torch.arange(4.0).to(device)
    torch_xla.sync(wait=True)
    met.clear_all()
    return tensor


def test_sync_launches_and_waiting_does_not(x):
    y = x * 2 + 1
    assert executions() == 0
    xm.mark_step()
    assert (executions(), steps()) == (1, 1)
    assert y.tolist() == [1, 3, 5, 7]
    assert executions() == 1


@pytest.mark.parametrize("compute", [xm.unlazy, torch_xla._XLAC._xla_sync_multi])
def test_computing_tensors_is_not_a_step(x, compute):
    y = x + 1
    compute([y])
    assert (executions(), steps()) == (1, 0)


@pytest.mark.parametrize("barrier", [False, True])
def test_optimizer_step(x, barrier):
    weight = x.clone().requires_grad_()
    optimizer = torch.optim.SGD([weight], lr=0.5)

    def closure():
        loss = (2 * weight).sum()
        loss.backward()
        return loss

    loss = xm.optimizer_step(optimizer, barrier, optimizer_args={"closure": closure})
    assert steps() == barrier
    assert (loss.item(), weight.tolist()) == (12, [-1, 0, 1, 2])


def test_closures_run_once_in_order_after_the_launch(x):
    seen = []
    for scale in (1, 2, 3):
        xm.add_step_closure(lambda t: seen.append(t.item()), args=(x.sum() * scale,))
    assert seen == []
    torch_xla.sync()
    torch_xla.sync()
    assert seen == [6, 12, 18]
    assert executions() == 1


def test_a_closure_may_sync_and_add_closures(x):
    seen = []
    xm.add_step_closure(torch_xla.sync)
    xm.add_step_closure(xm.add_step_closure, (seen.append, ["later"]))
    torch_xla.sync()
    torch_xla.sync()
    assert seen == ["later"]


def test_a_closure_added_in_backward_runs(x):
    seen = []
    weight = x.clone().requires_grad_()
    weight.register_hook(lambda grad: xm.add_step_closure(seen.append, (grad,)))
    (3 * weight).sum().backward()
    torch_xla.sync()
    assert [grad.tolist() for grad in seen] == [[3, 3, 3, 3]]


def test_a_failing_closure_raises_and_loses_no_other(x):
    seen = []
    xm.add_step_closure(lambda: 1 / 0)
    xm.add_step_closure(seen.append, ("next",))
    with pytest.raises(ZeroDivisionError):
        torch_xla.sync()
    torch_xla.sync()
    assert seen == ["next"]


def finish_async_closures():
    done = threading.Event()
    xm.add_step_closure(done.set, run_async=True)
    torch_xla.sync()
    assert done.wait(60)


def test_async_closures_do_not_block_the_step(x):
    release, seen = threading.Event(), []
    xm.add_step_closure(release.wait, (60,), run_async=True)
    for scale in (1, 2):
        xm.add_step_closure(lambda t: seen.append(t.item()), (x.sum() * scale,), run_async=True)
        torch_xla.sync()
    assert seen == []
    release.set()
    finish_async_closures()
    assert seen == [6, 12]


def test_a_later_sync_raises_the_error_of_an_async_closure(x):
    xm.add_step_closure(lambda: 1 / 0, run_async=True)
    with pytest.raises(ZeroDivisionError):
        finish_async_closures()
        torch_xla.sync()
    finish_async_closures()


def test_compile_tunes_at_first_sight(device):
    @torch_xla.compile
    def chain(x, scale):
        """Pointwise ops, which make one loop."""
        return ((x * scale).tanh() + x).exp() * 0.375

    x = torch.linspace(-1, 1, 4099)
    with using_plan("auto"):
        on_device = x.to(device)
        torch_xla.sync()
        met.clear_all()
        for call, scale in enumerate((2.0, 3.0, 4.0, 5.0), start=1):
            torch.testing.assert_close(chain(on_device, scale).cpu(), chain.__wrapped__(x, scale))
            assert met.counter_value("LoopsExecuted") == call
            assert new_graphs() <= 2  # The second learns that the scale changes.
    assert chain.__name__ == "chain"


def test_a_step_syncs_on_entry_and_on_exit_even_after_an_exception(x):
    before = x + 1
    with pytest.raises(KeyError), torch_xla.step():
        assert executions() == 1
        inside = before * 2
        raise KeyError
    assert (executions(), steps()) == (2, 2)
    assert inside.tolist() == [2, 4, 6, 8]


@pytest.mark.parametrize("split", [lambda y: y.sum().item(), print, lambda y: torch_xla.sync()])
def test_full_graph_refuses_to_be_split(x, split):
    with pytest.raises(RuntimeError, match="my_step"):
        torch_xla.compile(lambda: split(x + 1), full_graph=True, name="my_step")()
    assert (x + 1).sum().item() == 10


def test_a_step_inside_a_full_graph_is_part_of_it(x):
    inner = torch_xla.compile(lambda t: t * 2)
    outer = torch_xla.compile(lambda t: inner(t + 1) - 1, full_graph=True)
    assert outer(x).tolist() == [1, 3, 5, 7]
    assert executions() == 1


def test_a_training_step_fits_in_a_full_graph(plan, device):
    def train(target, wrap):
        torch.manual_seed(0)
        model = torch.nn.Linear(4, 1).to(target)
        optimizer = torch.optim.Adam(model.parameters(), lr=0.1)

        @wrap
        def step(batch):
            optimizer.zero_grad()
            loss = model(batch).square().mean()
            loss.backward()
            optimizer.step()
            return loss

        return torch.tensor([step(torch.randn(8, 4).to(target)).item() for _ in range(3)])

    got = train(device, torch_xla.compile(full_graph=True))
    torch.testing.assert_close(got, train("cpu", lambda step: step))


def test_eager_mode_launches_each_op_except_inside_a_step(x):
    with experimental.eager_mode_context(True):
        assert experimental.is_eager_mode()
        y = (x + 1) * 2
        assert executions() == 2
        z = torch_xla.compile(lambda: (y + 1) * 2)()
        assert executions() == 3
    assert not experimental.is_eager_mode()
    assert z.tolist() == [6, 10, 14, 18]
