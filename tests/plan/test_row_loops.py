"""Reductions along rows, which join the elementwise work around them in one loop."""

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_alike, assert_identical, assert_same_when_fused, using_threads


@pytest.fixture(autouse=True)
def _threads():
    with using_threads(3):
        yield


def rms_norm(x, weight):
    return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * weight


def layer_norm(x, weight):
    centred = x - x.mean(-1, keepdim=True)
    return centred / (centred.square().mean(-1, keepdim=True) + 1e-5).sqrt() * weight


def softmax(x, weight):
    scores = x * weight
    powers = (scores - scores.detach().amax(-1, keepdim=True)).exp()
    return powers / powers.sum(-1, keepdim=True)


def soft_cross_entropy(x, weight):
    return -((x - x.logsumexp(-1, keepdim=True)) * weight).mean(-1)


def cosine(x, weight):
    return (x * weight).sum(-1) / x.norm(dim=-1)


def scaled_softmax(x, weight):
    return (x * 0.5 + weight).softmax(-1) * 2


LAYERS = [rms_norm, layer_norm, softmax, soft_cross_entropy, cosine, scaled_softmax]


def with_gradient(layer):
    """The gradient is for a seed that is made in the step, so that nothing comes between."""

    def run(x, weight):
        x = x.detach().requires_grad_()
        y = layer(x, weight)
        return y.detach(), torch.autograd.grad(y, x, y.detach() * 0.5)

    return run


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("shape", [(2, 64, 768), (3001, 17), (9, 4099), (700, 3), (1, 129)])
def test_a_layer_and_its_gradient_are_one_loop(layer, shape):
    inputs = torch.randn(shape), torch.rand(shape[-1])
    assert assert_same_when_fused(with_gradient(layer), *inputs, compare=assert_alike) == (1, 0)


@pytest.mark.parametrize("layer", LAYERS)
def test_the_gradient_of_a_weight_is_summed_over_the_rows(layer):
    x, weight = (torch.randn(shape).double().requires_grad_() for shape in [(4, 50, 577), 577])
    assert assert_same_when_fused(layer, x, weight, compare=assert_alike)[0] >= 1


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("length", [5, 333])
def test_a_nan_or_an_infinity_stays_in_its_row(layer, length):
    x = torch.randn(400, length)
    x[1, 0], x[3, -1], x[5, 2], x[7], x[9] = torch.nan, torch.inf, -torch.inf, -torch.inf, 0
    x[-1, -1] = torch.nan
    inputs = x, torch.rand(length) + 0.5
    assert assert_same_when_fused(with_gradient(layer), *inputs, compare=assert_alike) == (1, 0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int64, torch.int32])
@pytest.mark.parametrize(
    ("view", "dims"),
    [
        (lambda x: x, -1),
        (lambda x: x, (1, 2)),
        (lambda x: x[:, 1:, 2:-1], -1),
        (lambda x: x[..., ::2], -1),
        (lambda x: x.permute(2, 0, 1), 0),
    ],
)
def test_exact_reductions(view, dims, dtype):
    def reductions(x):
        y = view(x) * 3
        spread = y.amax(dims, keepdim=True) - y.amin(dims, keepdim=True)
        return y - spread, y.sum(dims), (y > 290).any(dims), (y > -290).all(dims)

    x = torch.randint(-100, 101, (60, 21, 67)).to(dtype)
    loops, kernels = assert_same_when_fused(reductions, x, compare=assert_identical)
    assert (1 <= loops <= 2, kernels) == (True, 0)


@pytest.mark.parametrize(
    "reduce",
    [
        *(torch.var, torch.std, torch.var_mean, torch.std_mean, torch.logsumexp, torch.norm),
        *(torch.log_softmax, torch.count_nonzero),
        lambda x, dim: torch.linalg.vector_norm(x, torch.inf, dim),
        lambda x, dim: torch.linalg.vector_norm(x, 1, dim),
    ],
)
def test_statistics_of_rows(reduce):
    x = torch.randn(300, 259) + 100
    x[0, 7], x[1, -1], x[2] = torch.nan, torch.inf, 0
    assert assert_same_when_fused(lambda x: reduce(x * 2, dim=1), x, compare=assert_alike) == (1, 0)


@pytest.mark.parametrize("loss", [F.mse_loss, F.smooth_l1_loss, F.huber_loss])
def test_a_loss_and_its_gradient(loss):
    function = with_gradient(lambda x, target: loss(x.tanh(), target))
    inputs = torch.randn(256, 301), torch.randn(256, 301)
    assert 1 <= assert_same_when_fused(function, *inputs, compare=assert_alike)[0] <= 3


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x - x.amax(0) - x.amax(1, keepdim=True),
        lambda x: x - x.sum(1),
        lambda x: x - x.sum(1, keepdim=True).flip(0),
        lambda x: x.view(-1, 50).sum(1, keepdim=True) + (x - x.amin(1, keepdim=True)).view(-1, 50),
        lambda x: x.sub_(x.amax(1, keepdim=True)).sum(1),
        lambda x: x.sub_(x[:, :1].clone()).mul_(x.amax(1, keepdim=True)),
        lambda x: x.view(2, -1) - x.view(2, -1).amax(1, keepdim=True),
    ],
    ids=["columns", "across", "flipped", "other rows", "in place", "twice in place", "long rows"],
)
def test_a_result_that_is_not_for_the_row_at_hand(function):
    x = torch.randint(-9, 10, (300, 300)).float()
    assert assert_same_when_fused(function, x, compare=assert_identical)[0] >= 1
