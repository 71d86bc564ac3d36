"""A step that Python waits for begins to run while it is recorded, on a guess that may be wrong."""

import pytest
import torch
from helpers import assert_close, executions

import torch_xla.debug.metrics as met


def head_starts():
    return met.counter_value("HeadStarts") or 0


def step(x, weight, state, *, scale=0.5, row=0, turn_at=None):
    state.add_(1)
    for i in range(12):
        x = (x @ weight * scale + state[row]).tanh() if i != turn_at else x.cos()
    return x


@pytest.fixture
def sides(device):
    """The step is too large to run on the calling thread, where it would need no head start."""
    tensors = torch.randn(128, 64), torch.randn(64, 64) / 8, torch.zeros(3, 64)
    on_device = [x.to(device) for x in tensors]

    def both(**options):
        got, want = step(*on_device, **options).cpu(), step(*tensors, **options)
        assert_close((got, on_device), (want, tensors))

    for _ in range(20):
        both()
    return both, tensors, on_device


def test_a_repeated_step_gets_one(sides):
    before = head_starts(), executions()
    sides[0]()
    assert (head_starts(), executions()) == (before[0] + 1, before[1] + 1)


@pytest.mark.parametrize("options", [{"turn_at": 5}, {"turn_at": 11}, {"scale": 2.0}, {"row": 2}])
def test_a_step_that_turns_out_otherwise_is_right(options, sides):
    for now in [options, {}, {}, {}, options, options]:
        sides[0](**now)


def test_a_step_that_is_given_up_leaves_no_trace(sides):
    both, tensors, on_device = sides
    step(*on_device), step(*tensors)
    assert_close(on_device, tensors)
    both()


def test_an_error_in_it_is_raised_as_ever(device):
    table, count = torch.randn(5, 50_000).to(device), torch.zeros(()).to(device)

    def look_up(index):
        x = table[torch.tensor([index]).to(device) + 0]
        count.add_(1)
        for _ in range(30):
            x = x.sin()
        return x.cpu()

    for _ in range(20):
        look_up(1)
    assert head_starts() > 0
    with pytest.raises(IndexError):
        look_up(5)
    assert count.item() == 20
