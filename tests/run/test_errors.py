"""Errors have eager's type, name the user's line, and lose nothing."""

import inspect

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_close, cpu_only, executions, using_settings
from torch import nn

import torch_xla
import torch_xla.debug.metrics as met


def next_line():
    return f"{__file__}:{inspect.currentframe().f_back.f_lineno + 1}"


def computed(values, device):
    """Indices whose values the recorder cannot know."""
    return torch.tensor(values).to(device) + 0


@pytest.mark.parametrize(
    ("mistake", "error"),
    [
        (lambda x: x @ x, RuntimeError),
        (lambda x: x + x.t(), RuntimeError),
        (lambda x: x @ x.t().double(), RuntimeError),
        (lambda x: x.long().mul_(0.5), RuntimeError),
        (lambda x: x[:1].expand_as(x).add_(x), RuntimeError),
        (lambda x: x[1:].add_(x[:-1]), RuntimeError),
        (lambda x: x.softmax(2), IndexError),
        (lambda x: x.to(torch.int8).fill_(1000), RuntimeError),
        (lambda x: x.long().pow(-1), RuntimeError),
    ],
)
@pytest.mark.parametrize("shape", [(3, 4), (300, 400)])
def test_what_shapes_can_tell_is_raised_at_the_call(mistake, error, shape, device):
    x = torch.ones(shape, device=device)
    x.to(torch.int8).fill_(1).long().pow(2)  # the same signatures, with numbers that are valid
    with pytest.raises(error) as eager:
        mistake(torch.ones(shape))
    with pytest.raises(error) as lazy:
        mistake(x)
    assert str(eager.value) in str(lazy.value)
    assert_close(x, torch.ones(shape))


def test_mixing_devices_says_what_to_move(device):
    x = torch.ones(3, device=device)
    with pytest.raises(RuntimeError, match=r"same device.*'other' of aten::add is on cpu"):
        x + torch.ones(3)
    with pytest.raises(RuntimeError, match="same device"):
        torch.tensor(1.0).add_(x.sum())
    assert_close(x + torch.tensor(2.0), torch.full((3,), 3.0))


def test_a_bad_index_from_the_host_is_raised_at_the_call(plan, device):
    table = torch.ones(5, 2, device=device)
    with pytest.raises(IndexError, match=next_line()):
        F.embedding(torch.tensor([1, 5]).to(device), table)


def test_a_bad_index_is_raised_by_the_next_read_of_anything(plan, device):
    other = torch.ones(2).to(device)
    line = next_line()
    rows = torch.ones(5, 2, device=device)[computed([1, 5], device)]
    with pytest.raises(IndexError, match=line):
        other.cpu()
    assert_close(other + 1, torch.full((2,), 2.0))
    for spoilt in (rows, rows * 2):
        with pytest.raises(IndexError, match=line):
            spoilt.cpu()


def test_an_integer_division_by_zero_is_raised(plan, device):
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        (computed([4], device) // computed([0], device)).cpu()


@pytest.mark.parametrize("steps_before_the_read", [1, 2])
def test_a_bad_label_skips_all_up_to_its_exception(steps_before_the_read, plan, device):
    def run(device):
        torch.manual_seed(1)
        model = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Linear(6, 3)).to(device)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=0.1)
        x = torch.randn(4, 4).to(device)

        def train(*labels):
            for label in labels:
                optimizer.zero_grad()
                loss = F.cross_entropy(model(x), computed([0, 1, 2, label], device))
                loss.backward()
                optimizer.step()
                torch_xla.sync()
            return loss.item()

        train(0, 1, 2)
        with pytest.raises(IndexError, match="Target 3 is out of bounds"):
            train(*[3, 0][:steps_before_the_read])
        return train(1), list(model.state_dict().values())

    assert_close(run(device), run("cpu"))


def test_a_loop_that_never_reads_still_hears_of_its_error(device):
    x = torch.ones(3, device=device)
    x[computed([3], device)]
    with pytest.raises(IndexError):
        for _ in range(4):
            x.add_(1)
            torch_xla.sync()
    assert_close(x, torch.ones(3))


def test_an_allocation_that_cannot_be_met(device):
    x = torch.ones(1 << 20, device=device)
    torch_xla.sync()
    with pytest.raises(torch.OutOfMemoryError):
        # An accelerator says so only when it runs: its compiler may fuse a tensor away.
        torch.zeros(1 << 44, device=device), torch_xla.sync(wait=True)
    with pytest.raises(torch.OutOfMemoryError):
        (x[:, None] * x).cpu()
    with pytest.raises(torch.OutOfMemoryError):
        x.repeat(1 << 24).cpu()
    assert x.sum().item() == 1 << 20


def test_verify_mode_accepts_a_training_step(device):
    with using_settings(LAZULI_VERIFY="1", LAZULI_PLAN="xla"):
        model = nn.Linear(4, 3).to(device)
        optimizer = torch.optim.Adam(model.parameters())
        model(torch.randn(5, 4, device=device)).relu().sum().backward()
        optimizer.step()
        torch_xla.sync()
        assert executions() == 1


@cpu_only
def test_verify_mode_names_the_first_op_that_differs(device):
    with using_settings(LAZULI_VERIFY="1", LAZULI_PLAN="xla"):
        denormal = torch.tensor([1e-40]).to(device)  # XLA takes it for zero
        line = next_line()
        y = denormal.log()
        with pytest.raises(RuntimeError, match=f"aten::log, called at {line}, differs in 1 of 1"):
            (y + 1).cpu()


@cpu_only
def test_verify_mode_checks_the_rewritten_and_fused_plan(device):
    layers = nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 16, 3), nn.ReLU()
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(16 * 144, 10), nn.ReLU()).to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    x, labels = torch.randn(8, 3, 16, 16).to(device), torch.randint(10, (8,)).to(device)
    with using_settings(LAZULI_VERIFY="1"):
        for _ in range(3):
            optimizer.zero_grad()
            F.cross_entropy(model(x), labels).backward()
            optimizer.step()
            torch_xla.sync(wait=True)
    for name in ("LoopsExecuted", "kernel::cross_entropy_backward", "kernel::winograd"):
        assert met.counter_value(name) >= 3
    assert met.counter_value("VerifiedValues") > 100


@cpu_only
def test_verify_mode_names_the_last_op_of_a_fused_kernel(device):
    """A sum of huge terms that cancel depends on its order, which our product has not from ATen."""
    a, b = torch.randn(64, 2000) * 1e6, torch.randn(2000, 64)
    a, b = torch.cat([a, -a.flip(1)], 1).to(device), torch.cat([b, b.flip(0)]).to(device)
    with using_settings(LAZULI_VERIFY="1"):
        line = next_line()
        y = (a @ b).relu()
        with pytest.raises(RuntimeError, match=f"aten::relu, called at {line}, differs in"):
            y.cpu()


@pytest.mark.parametrize(
    "make",
    [
        torch.optim.Adam,
        lambda parameters: torch.optim.AdamW(parameters, fused=True),
        lambda parameters: torch.optim.SGD(parameters, lr=0.1, momentum=0.9),
    ],
)
def test_an_optimizer_outlives_an_error_in_its_first_step(plan, make):
    def train(device):
        torch.manual_seed(0)
        model = torch.nn.Linear(8, 5).to(device)
        optimizer = make(model.parameters())

        def step(spacing):
            optimizer.zero_grad()
            labels = torch.arange(3, device=device) * spacing
            loss = torch.nn.functional.cross_entropy(model(torch.eye(3, 8, device=device)), labels)
            loss.backward()
            optimizer.step()
            return loss.item()

        with pytest.raises(IndexError):
            step(4)
        return [step(1) for _ in range(4)]

    assert train("xla") == pytest.approx(train("cpu"), rel=1e-5)
