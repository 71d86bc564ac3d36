from functools import partial

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_same_as_cpu, fallbacks, using_plan

from lowering.tables import assert_close_in_norm, assert_lowered, cases, randint, randn
from torch_xla import _lazuli


def gradient_penalty(x, weight):
    score = F.conv2d(x, weight, stride=2, padding=1).tanh().sum()
    return torch.autograd.grad(score, x, create_graph=True)[0].square()


@cases(
    (partial(F.conv1d, stride=3, padding=4), randn(2, 3, 9), randn(4, 3, 2), randn(4)),
    (partial(F.conv2d, stride=(2, 1), dilation=(1, 2)), randn(2, 3, 8, 7), randn(4, 3, 3, 2)),
    (partial(F.conv2d, padding=1, groups=2), randn(3, 4, 5, 5), randn(6, 2, 3, 3), randn(6)),
    (partial(F.conv2d, stride=2, groups=3), randn(2, 3, 6, 6), randn(6, 1, 3, 3)),
    (partial(F.conv3d, stride=2, padding=1), randn(1, 2, 4, 5, 4), randn(3, 2, 2, 3, 1)),
    (F.conv2d, randn(1, 2, 4, 4, dtype=torch.float64), randn(3, 2, 2, 2, dtype=torch.float64)),
    (
        partial(F.conv2d, stride=(3, 2), padding=(2, 0), groups=2),
        randn(2, 4, 9, 8),
        randn(6, 2, 5, 1),
    ),
    (partial(F.conv1d, stride=4, padding=1, groups=2), randn(2, 4, 13), randn(2, 2, 3)),
    (gradient_penalty, randn(2, 2, 6, 6), randn(3, 2, 3, 3)),
)
def test_plain(case):
    assert_lowered(*case)


@cases(
    (partial(F.conv_transpose1d, dilation=3, output_padding=2), randn(2, 3, 4), randn(3, 2, 2)),
    (
        partial(F.conv_transpose2d, stride=2, groups=2),
        randn(2, 4, 3, 3),
        randn(4, 3, 3, 2),
        randn(6),
    ),
    (partial(F.conv_transpose2d, stride=3, padding=2), randn(1, 2, 4, 4), randn(2, 3, 2, 2)),
)
def test_transposed(case):
    assert_lowered(*case)


@pytest.mark.parametrize(("stride", "groups"), [(1, 1), (2, 1), (2, 32)])
def test_in_16_bits(stride, groups):
    shapes = (4, 32, 28, 28), (64, 32 // groups, 3, 3), (64,)
    inputs = [randn(*shape, dtype=torch.bfloat16) for shape in shapes]
    function = partial(F.conv2d, stride=stride, padding=1, groups=groups)
    assert_lowered(function, *inputs, compare=assert_close_in_norm)


def test_integers_go_to_the_host_of_an_accelerator():
    with using_plan("xla"):
        assert_same_as_cpu(F.conv1d, randint(9, 1, 2, 5), randint(9, 3, 2, 2))
    assert fallbacks() == ([] if _lazuli.platform() == "cpu" else ["aten::convolution"])
