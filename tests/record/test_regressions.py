"""Programs on which the fuzzer once found a difference from eager, cut down to their cause."""

import pytest
import torch
import torch.nn.functional as F
from fuzz.interpreter import Program, assert_runs_as_on_cpu
from helpers import assert_alike, assert_same_as_cpu, assert_same_when_fused, executions, fallbacks

import torch_xla.debug.metrics as met

PROGRAMS = {
    "a padded sliding window lies as in eager": """
        x = data([8], torch.float32, 1).as_strided([2, 1, 3], [2, 3, 2], 1)
        y = torch.nn.functional.pad(x, [-1, 0])
        z = torch.nn.functional.pad(data([40], torch.float32, 1).unfold(0, 30, 1), [-25, 0])
    """,
    "a copy of a view with gaps keeps its order": """
        x = data([4, 6], torch.float32, 1).t()[:, ::2]
        y = torch.zeros_like(x)
        z = x.double()
        w = x.cpu().to(device, copy=True)
    """,
    "set_ grows a storage only for a new shape": """
        x, y = data([3], torch.int32, 1), data([3], torch.int32, 2)
        x.set_(y.untyped_storage(), 2, [3], [1])
    """,
    "out is the very tensor that is read": """
        x = data([4, 6], torch.float32, 1)[:0]
        torch.cat([x, x], out=x)
        y = data([1], torch.float32, 1)
        torch.add(y, data([3], torch.float32, 2), out=y)
        z = data([3, 0], torch.float32, 1)
        torch.sum(z, 0, out=z)
    """,
    "an index into empty slices is checked": """
        x, index = data([2, 0], torch.int64, 1), torch.ones(1, device=device).long() + step
        x.index_select(0, index); sync(wait=True)
    """,
    "new_empty_strided keeps gaps": """
        x = data([2], torch.float32, 1).new_empty_strided([2, 2], [8, 2]).fill_(1)
    """,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name, plan):
    lines = [line.strip() for line in PROGRAMS[name].strip().splitlines()]
    assert_runs_as_on_cpu(Program([(step, line) for step in range(2) for line in lines]))


def test_changing_strides_in_place_runs_nothing(device):
    x = torch.ones(2, 3, device=device) + 1
    met.clear_all()
    x.t_().unsqueeze_(0)
    assert (x.stride()[1:], executions(), fallbacks()) == ((1, 3), 0, [])


@pytest.mark.parametrize(
    "write",
    [
        lambda x, i: x[0].add_(x[0][i].sum()),
        lambda x, i: x[0].copy_(x[0].flip(0) * 2 + x[0]),
        lambda x, i: x[0, 1:].copy_(x[0, :-1] + 0),
        lambda x, i: x[1:].copy_(x[:-1] * 2),
        lambda x, i: x.view(-1).index_copy_(0, torch.cat([i, i + 1]), x[0, 1:3] * 2),
        lambda x, i: x.view(-1).unfold(0, 1, 5).copy_(x.view(-1, 1)[[10, 0, 5]] + 1),
    ],
)
def test_a_write_that_is_computed_from_what_it_overwrites(write, plan):
    """XLA's in-place update read elements that it had written already."""

    def function(x, i):
        y = x.neg()
        write(y, i + 1)
        return y

    assert_same_as_cpu(function, torch.arange(12.0).view(3, 4), torch.tensor([1]))


@pytest.mark.parametrize("requires_grad", [False, True])
def test_max_pool1d_lies_as_on_the_cpu(requires_grad):
    x = torch.randn(2, 12, 4, requires_grad=requires_grad)
    assert_same_as_cpu(lambda x: F.max_pool1d(x.transpose(1, 2), 2), x, compare=assert_alike)


def test_a_dilated_convolution_that_onednn_cannot_take_with_the_channels_last():
    def step(x, w):
        return F.conv2d(x, w, stride=2, padding=(1, 3), dilation=(1, 2), groups=2).relu().sum()

    assert_same_when_fused(step, torch.randn(1, 6, 7, 1), torch.randn(2, 3, 2, 1))


def test_the_variance_of_the_largest_doubles():
    assert_same_when_fused(
        lambda x: (x * 1).var(1), torch.full((9, 2), 1.7e308, dtype=torch.float64)
    )
