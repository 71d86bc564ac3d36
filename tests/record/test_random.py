"""Distributions, seeding, and the promise that draws depend on neither cuts nor plans."""

import math

import pytest
import torch
import torch.nn.functional as F
from helpers import fallbacks, new_graphs, run_python, using_plan

import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.runtime as xr

N = 100_000
FLOATS = [torch.float32, torch.float64, torch.bfloat16, torch.float16]


def exact_draws(device):
    ones = torch.ones(7, 33, device=device)
    return [
        *(torch.empty(3000, dtype=t, device=device).uniform_(-0.3, 1.7) for t in FLOATS),
        torch.empty(33, 7, device=device).t().uniform_(),
        torch.zeros(9, 9, device=device)[1:, ::2].bernoulli_(0.3),
        torch.bernoulli(ones * 0.7),
        F.dropout(ones, 0.1),
        torch.randint(-5, 2**40, (300,), device=device),
        torch.empty(300, dtype=torch.int64, device=device).random_(-(2**63), None),
        torch.empty(300, dtype=torch.int8, device=device).random_(),
        torch.randperm(300, device=device),
    ]


def rounded_draws(device):
    return [
        torch.randn(300, device=device),
        torch.randn(300, dtype=torch.float64, device=device),
        torch.normal(1.0, torch.full((300,), 2.0, device=device)),
        torch.empty(300, device=device).exponential_(3),
    ]


def drawn(draws, device, plan):
    with using_plan(plan):
        torch.manual_seed(0)
        tensors = draws(device)
        torch_xla.sync()
        return [tensor.cpu() for tensor in tensors]


@pytest.mark.parametrize("other", ["xla", "wait"])
def test_masks_uniforms_and_integers_have_the_same_bits_under_every_plan(device, other):
    got, want = drawn(exact_draws, device, other), drawn(exact_draws, device, "aten")
    torch.testing.assert_close(got, want, rtol=0, atol=0)


def test_normals_agree_to_rounding_in_xla_and_exactly_in_a_mixed_program(device):
    want = drawn(rounded_draws, device, "aten")
    torch.testing.assert_close(drawn(rounded_draws, device, "xla"), want)
    if xr.device_type() == "CPU":  # Nothing is mixed on an accelerator.
        torch.testing.assert_close(drawn(rounded_draws, device, "wait"), want, rtol=0, atol=0)


def test_common_distributions_do_not_fall_back(device):
    with using_plan("xla"):
        before = fallbacks()
        tensors = exact_draws(device) + rounded_draws(device)
        torch_xla.sync(wait=True)
        assert tensors and fallbacks() == before


@pytest.mark.parametrize(
    ("draw", "cdf"),
    [
        (lambda x: x.uniform_(-2, 6), lambda x: (x + 2) / 8),
        (lambda x: x.normal_(3, 2), lambda x: torch.special.ndtr((x - 3) / 2)),
        (lambda x: x.exponential_(4), lambda x: -torch.expm1(-4 * x)),
        (lambda x: x.random_(10**6), lambda x: x / 10**6),
        (lambda x: x.cauchy_(), lambda x: x.atan() / math.pi + 0.5),
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_kolmogorov_smirnov_and_independence(device, draw, cdf, dtype):
    torch.manual_seed(0)
    u, v = (cdf(draw(torch.empty(N, dtype=dtype, device=device)).cpu().double()) for _ in range(2))
    assert (u.sort().values - torch.linspace(0, 1, N)).abs().max() < 1.95 / N**0.5
    correlations = torch.stack([u, v, u.roll(1), u.roll(256)]).corrcoef()[0, 1:]
    assert correlations.abs().max() < 4 / N**0.5


def test_ranges_are_half_open_and_certain_events_happen(device):
    assert torch.rand(N, dtype=torch.bfloat16, device=device).max() < 1
    assert torch.randint(3, 6, (N,), device=device).unique().tolist() == [3, 4, 5]
    assert torch.empty(N, device=device).bernoulli_(1).all()
    assert not torch.empty(N, device=device).bernoulli_(0).any()
    assert torch.randperm(50, device=device).sort().values.tolist() == list(range(50))


@pytest.mark.parametrize(("count", "replacement"), [(1, False), (3, False), (3, True)])
def test_multinomial_follows_its_weights(device, plan, count, replacement):
    torch.manual_seed(0)
    weights = torch.tensor([1.0, 0.0, 2.0, 5.0, 0.0])
    samples = torch.multinomial(weights.to(device).expand(N, 5), count, replacement).cpu()
    shares = samples[:, 0].bincount(minlength=5) / N
    torch.testing.assert_close(shares, weights / 8, rtol=0.03, atol=0)
    assert samples.sort().values.diff().all() == (not replacement)


@pytest.mark.parametrize("inplace", [False, True])
def test_dropout_backpropagates_through_its_mask(device, plan, inplace):
    torch.manual_seed(0)
    x = torch.ones(N, device=device, requires_grad=True)
    y = F.dropout(x * 1, 0.2, inplace=inplace)
    y.sum().backward()
    assert torch.equal(x.grad.cpu(), y.cpu())
    assert y.cpu().unique().tolist() == [0, 1.25]
    assert (y.cpu() == 0).float().mean().item() == pytest.approx(0.2, abs=0.005)


def test_new_draws_and_new_parameters_need_no_new_graph(device):
    x = torch.ones(8, device=device)
    seen, results = [], []
    for step in range(6):
        y = F.dropout(x, 0.1 + step / 10) + torch.randn_like(x) + torch.randint_like(x, step + 2)
        results.append(tuple(y.tolist()))
        seen.append(new_graphs())
    assert seen[-1] == seen[1]
    assert len(set(results)) == len(results)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x.uniform_(1, 0),
        lambda x: x.long().uniform_(),
        lambda x: x.long().normal_(),
        lambda x: x.normal_(0, -1),
        lambda x: x[:1].expand(3).uniform_(),
        lambda x: x.exponential_(0),
        lambda x: x.bernoulli_(1.5),
        lambda x: x.byte().random_(300),
        lambda x: torch.bernoulli(x + 1),
        lambda x: torch.normal(x, -x),
        lambda x: torch.randperm(-1, device=x.device),
        lambda x: torch.dropout(x, 2, True),
        lambda x: F.dropout(x.long()),
        lambda x: torch.multinomial(-x, 1),
        lambda x: torch.multinomial(x * 0, 1),
        lambda x: torch.multinomial(x, 4),
    ],
)
def test_mistakes_raise_as_in_eager(device, plan, mistake):
    with pytest.raises(RuntimeError) as eager:
        mistake(torch.ones(3))
    with pytest.raises(eager.type):
        mistake(torch.ones(3, device=device)).cpu()


def test_the_state_is_one_integer(device):
    xm.set_rng_state(-7)
    assert xm.get_rng_state() == -7
    torch.rand(3, device=device)
    state = torch.tensor(xm.get_rng_state())
    with xm.fork_rng():
        first = torch.rand(9, device=device)
    with torch.random.fork_rng(device_type="xla"):
        second = torch.rand(9, device=device)
    torch.rand(3, device=device)
    xm.set_rng_state(state.item())
    assert first.tolist() == second.tolist() == torch.rand(9, device=device).tolist()


@pytest.mark.parametrize("where", ["xla", "cpu"])
def test_a_generator_of_ones_own_is_independent_of_the_default(device, where):
    state = xm.get_rng_state()
    generator = torch.Generator(where).manual_seed(3)
    saved = generator.get_state()

    def draw():
        x = torch.randn(9, device=device, generator=generator)
        return x.tolist() + x.log_normal_(generator=generator).tolist()

    first, second = draw(), draw()
    generator.set_state(saved)
    assert draw() == first != second
    assert (xm.get_rng_state(), generator.initial_seed()) == (state, 3)


@pytest.mark.parametrize("draw", [torch.Tensor.uniform_, torch.Tensor.cauchy_])
def test_a_device_generator_is_refused_for_cpu_tensors(draw):
    with pytest.raises(RuntimeError, match="device"):
        draw(torch.empty(3), generator=torch.Generator("xla"))


def test_a_seed_set_before_the_import_counts():
    run_python("""
import torch
from torch import manual_seed
manual_seed(5)
import torch_xla
first = torch.rand(4, device="xla").tolist()
manual_seed(5)
assert torch.rand(4, device="xla").tolist() == first
torch.seed()
assert torch.rand(4, device="xla").tolist() != first
""")
