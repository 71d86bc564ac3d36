"""Elementwise work and sums, joined into loops."""

import random

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_same_when_fused
from lowering.tables import EDGES, pairs
from torch.utils._pytree import tree_map

import torch_xla


def loops_of(function, *inputs, **options):
    return assert_same_when_fused(function, *inputs, **options)[0]


def within(**tolerance):
    def compare(got, want):
        torch_xla.sync()
        torch.testing.assert_close(got[0].cpu(), want[0], equal_nan=True, **tolerance)

    return compare


@pytest.mark.parametrize(
    "name", ["exp", "expm1", "log", "log1p", "tanh", "erf", "sqrt", "rsqrt", "sigmoid"]
)
def test_functions_are_precise_over_their_whole_range(name):
    sizes = torch.cat([torch.logspace(-44, 38.5, 20_000), torch.linspace(0, 110, 50_000)])
    x = torch.cat([sizes, -sizes, EDGES, 1 + torch.linspace(-1e-3, 1e-3, 999)])
    assert loops_of(getattr(torch, name), x, compare=within(rtol=5e-7, atol=1e-38)) == 1


@pytest.mark.parametrize(
    "function",
    [
        *(torch.add, torch.sub, torch.mul, torch.div, torch.maximum, torch.minimum, torch.fmax),
        *(torch.eq, torch.ne, torch.lt, torch.le, torch.gt, torch.ge, torch.clamp_min),
        lambda a, b: torch.where((a > 0) ^ ~(b < 1) | a.isnan() & b.isinf(), -a, b.abs()),
        lambda a, b: a.sign() * (b > 0),
    ],
)
def test_arithmetic_is_exact(function):
    assert loops_of(function, *pairs(EDGES), compare=within(rtol=0, atol=0)) >= 1


@pytest.mark.parametrize(
    "function",
    [
        *(F.relu, F.relu6, F.gelu, F.silu, F.mish, F.elu, F.softplus, F.hardswish, F.leaky_relu),
        *(F.logsigmoid, F.glu, torch.square, torch.reciprocal),
        lambda x: F.gelu(x, approximate="tanh"),
        lambda x: F.glu(x, 0),
    ],
)
def test_activations_and_their_gradients(function):
    assert loops_of(function, (torch.randn(6, 5, 70) * 4).requires_grad_()) >= 1


def test_a_chain_is_one_loop_across_reshapes_and_broadcasts():
    def chain(x, row, column):
        y = (x * row + column).relu_().view(6, 50, 192).tanh()
        return y + y.square(), y.sum((0, 1)), y.mean(-1)

    assert loops_of(chain, torch.randn(300, 192), torch.randn(192), torch.randn(300, 1)) == 1


def test_a_read_at_another_index_waits_for_the_next_loop():
    def shifted(x):
        y = x.exp()
        return y + y.T, y[1:] - y[:-1]

    assert loops_of(shifted, torch.randn(70, 70)) == 3


def test_parts_are_computed_where_they_are_joined():
    def gates(x):
        a, b = x.chunk(2, 1)
        return torch.cat([a.sigmoid(), b.tanh()], 1), torch.stack([a, b], 2)

    assert loops_of(gates, torch.randn(9, 80)) == 2


@pytest.mark.parametrize("shape", [(3, 40, 700), (2000, 5, 33), (40, 64, 64), (1, 1, 100_000)])
@pytest.mark.parametrize("dims", [(0,), (2,), (0, 1), (0, 2), (1, 2), None])
def test_sums(shape, dims):
    def sums(x):
        return (x * 2).sum(dims), x.mT.mean(dims, keepdim=True)

    assert loops_of(sums, torch.randint(-4, 5, shape).float()) >= 1


def test_a_long_sum_keeps_its_digits():
    x = torch.rand(3_000_000)
    assert loops_of(torch.sum, x, compare=within(rtol=3e-7, atol=0)) == 1


def test_an_old_value_is_read_before_it_is_overwritten():
    def swap(x, y):
        before = x.clone()
        x.add_(y)
        y.copy_(before - x)
        x[1:].mul_(x[:-1].clone())
        return before, x[:, :64].add_(1) * 2

    assert loops_of(swap, torch.randn(5, 128), torch.randn(5, 128)) >= 1


@pytest.mark.parametrize("optimizer", ["SGD", "Adam", "AdamW", "RMSprop", "Adagrad", "Adamax"])
def test_an_optimizer_makes_one_pass_per_tensor(optimizer):
    def update(weight, gradient, *state):
        weight.grad = gradient
        stepper = getattr(torch.optim, optimizer)([weight], lr=0.1, weight_decay=0.1)
        stepper.step()
        return weight

    assert loops_of(update, torch.randn(300, 70), torch.randn(300, 70)) <= 2


def random_program(seed):
    """Views, broadcasts, writes and sums of small integers, which no order of work can round."""

    def run(*inputs):
        pick = random.Random(seed).choice
        known = list(inputs)

        def view(x):
            return pick([x, x, x, x.flip(0), x[:1], x[:, :1], x[..., :1], x.mT.contiguous().mT])

        for _ in range(14):
            x, y = pick(known), view(pick(known))
            part = pick([x, x, x[1:], x[..., ::2], x[:, -1]])
            step = pick(
                [
                    lambda: x - y,
                    lambda: (x * y).clamp_(-5, 5),
                    lambda: torch.where(y > 0, x, 1),
                    lambda: x - y.sum(pick([0, 1, 2]), keepdim=True).sign(),
                    lambda: x.view(-1).neg().view_as(x) if x.is_contiguous() else x.abs(),
                    lambda: x.add_(y.sign()),
                    lambda: x.copy_(y + 1),
                    lambda: (part.mul_(-1), x)[1],
                    lambda: (part.fill_(2), x)[1],
                    lambda: torch.cat([x, x + 1], 2)[..., 3 : 3 + x.shape[2]].clone(),
                    lambda: x.clone(),
                ]
            )
            known.append(step())
        return [pick(known) for _ in range(3)], known[-1]

    return run


@pytest.mark.parametrize("seed", range(60))
def test_random_programs(seed):
    shape = [(2, 3, 5), (4, 33, 64), (3, 40, 200), (2, 2, 1024)][seed % 4]
    inputs = [torch.randint(-3, 4, shape).float() for _ in range(3)]
    assert loops_of(random_program(seed), *inputs) >= 1


def exactly(got, want):
    torch.testing.assert_close(tree_map(lambda x: x.cpu(), got), want, rtol=0, atol=0)


@pytest.mark.parametrize("seed", range(30))
def test_padding_is_done_as_a_loop_loads(seed):
    choice = random.Random(seed)
    shape = [choice.choice([1, 2, 5, 17, 64, 130]) for _ in range(choice.randint(1, 3))]
    order = choice.sample(range(len(shape)), len(shape))
    amounts = [choice.choice([0, 0, 1, 3, 40, -(size // 3)]) for size in shape[::-1] for _ in "lh"]
    value = choice.choice([0, -torch.inf, 2.5])

    def function(x):
        y = F.pad(x.permute(order), amounts, value=value)
        return y.view(-1) * 2 if y.is_contiguous() else y * 2, F.pad(x.permute(order) > 0, amounts)

    x = torch.randn(shape).permute([order.index(d) for d in range(len(shape))]).contiguous()
    assert loops_of(function, x, compare=exactly) >= 1


@pytest.mark.parametrize(
    "slices",
    [
        lambda x: x[:, :-2, 1:-1] + x[:, 2:, 1:-1] + x[:, 1:-1, :-2] * x[:, 1:-1, 2:],
        lambda x: x[1, :, 3] * x[2, :, 5] + x[0, 7, :40],
        lambda x: x[:, None, 3:4].sum(-1) + x[..., 1:2, 9:10],
    ],
)
def test_the_gradients_of_slices_are_never_stored(slices):
    def gradient(x):
        return torch.autograd.grad(y := slices(x), x, torch.ones_like(y))

    x = torch.randint(9, (3, 40, 70)).float().requires_grad_()
    assert loops_of(gradient, x, compare=exactly) <= 6


def test_a_copy_into_zeros_that_is_no_box_stays_one():
    def scattered(x):
        results = [torch.zeros(12, 20, device=x.device) for _ in range(4)]
        results[0][::2, :6] = x
        results[1].view(-1)[15:51].view(6, 6).copy_(x)
        results[2].diagonal()[:6] = x[0]
        results[3].t()[3:9, 2:8] = x
        return results

    assert loops_of(scattered, torch.randn(6, 6), compare=exactly) >= 1
