"""Loops in float64 and in integers, and the functions that loops take from a library."""

import operator

import pytest
import torch
from helpers import (
    assert_alike,
    assert_identical,
    assert_same_when_fused,
    using_settings,
    using_threads,
)
from lowering.tables import EDGES, INTEGERS, pairs

import torch_xla

INTEGER_TYPES = [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8]


@pytest.fixture(autouse=True)
def _threads():
    with using_threads(3):
        yield


def loops_of(function, *inputs, compare=assert_identical):
    return assert_same_when_fused(function, *inputs, compare=compare)[0]


def within_roundings(count):
    def compare(got, want):
        torch_xla.sync()
        info = torch.finfo(want[0].dtype)
        tolerance = {"rtol": count * info.eps, "atol": info.tiny}
        torch.testing.assert_close(got[0].cpu(), want[0], equal_nan=True, **tolerance)

    return compare


def whole_range(dtype):
    low, high = (-44, 38.5) if dtype == torch.float32 else (-320, 308)
    sizes = [torch.logspace(low, high, 9000, dtype=dtype), torch.linspace(0, 30, 9001, dtype=dtype)]
    near_one = 1 + torch.linspace(-1e-3, 1e-3, 999, dtype=dtype)
    x = torch.cat([*sizes, near_one, torch.arange(0.5, 9, dtype=dtype)])
    return torch.cat([x, -x, EDGES.to(dtype)])


def extremes(dtype):
    info = torch.iinfo(dtype)
    edges = torch.tensor([info.min, info.min + 1, info.max - 1, info.max, info.bits, info.bits - 1])
    return torch.cat([INTEGERS, edges, torch.randint(-(2**62), 2**62, (41,))]).to(dtype)


CIRCULAR = ["sin", "cos", "tan", "asin", "acos", "atan", "erfc"]
COMMON = ["exp", "expm1", "log", "log1p", "tanh", "erf", "sqrt", "rsqrt", "sigmoid"]


@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, torch.float32) for name in CIRCULAR] + [(n, torch.float64) for n in CIRCULAR + COMMON],
)
def test_functions_are_precise_over_their_whole_range(name, dtype):
    assert loops_of(getattr(torch, name), whole_range(dtype), compare=within_roundings(4)) == 1


@pytest.mark.parametrize("function", [torch.atan2, torch.pow])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_functions_of_two_numbers(function, dtype):
    x = torch.cat([EDGES.to(dtype), torch.randn(300, dtype=dtype) * 4])
    assert loops_of(function, *pairs(x), compare=within_roundings(4)) == 1


@pytest.mark.parametrize("name", ["floor", "ceil", "round", "trunc", "frac"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_rounding_is_exact(name, dtype):
    assert loops_of(getattr(torch, name), whole_range(dtype)) == 1


@pytest.mark.parametrize(
    "function",
    [
        *(torch.add, torch.sub, torch.mul, torch.div, torch.maximum, torch.minimum, torch.le),
        *(torch.fmod, torch.remainder),
        lambda a, b: torch.where((a > 0) ^ ~(b < 1) | a.isnan() & b.isinf(), -a, b.abs()),
        lambda a, b: (a * 0.1 + b).float() * 0.1 + b,
    ],
)
def test_arithmetic_in_float64_is_exact(function):
    x = torch.cat([EDGES.double(), torch.randn(300, dtype=torch.float64) * 9])
    assert loops_of(function, *pairs(x)) >= 1


def test_a_step_of_particles_in_float64_and_its_gradient():
    def energy(position, mass):
        offsets = position[:, None] - position
        distance = (offsets.square().sum(-1) + 0.01).sqrt()
        return (mass * distance.cos() / distance).sum(-1)

    def closely(got, want):
        assert_alike(got, want)
        torch.testing.assert_close(got[0].cpu(), want[0], rtol=1e-12, atol=1e-12)
        torch.testing.assert_close([x.cpu() for x in got[2]], want[2], rtol=1e-11, atol=1e-11)

    inputs = [torch.randn(shape).double().requires_grad_() for shape in [(201, 3), 201]]
    assert loops_of(energy, *inputs, compare=closely) >= 2


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: (a + b, a - b, a * b, -a * b, a.abs() + b, a.add(b, alpha=3)),
        lambda a, b: ((a + b) > a, (a * b).maximum(b), (a - b).clamp(1, 99), (a + b).sign()),
        lambda a, b: (a & b, a | b, a ^ ~b, torch.where(a < b, a, b), (a + b).logical_and(b)),
        lambda a, b: (a << b, a >> b, (a + b) << 3, (a + b) >> 1),
        lambda a, b: ((a * b).double(), (a + b).float(), (a - b).to(torch.int8), (a * b).bool()),
    ],
    ids=["arithmetic", "order", "bits", "shifts", "conversions"],
)
@pytest.mark.parametrize("dtype", INTEGER_TYPES)
def test_integers_wrap_around(function, dtype):
    assert loops_of(function, *pairs(extremes(dtype))) >= 1


def truncated(a, b):
    return torch.div(a, b, rounding_mode="trunc")


@pytest.mark.parametrize("divide", [operator.floordiv, operator.mod, torch.fmod, truncated])
@pytest.mark.parametrize("divisor", [1, 2, 7, -3, -8, 2**40 + 1, -(2**63)])
def test_division_of_integers_by_a_number(divide, divisor):
    x = torch.cat([extremes(torch.int64), torch.arange(-50, 50)])
    assert loops_of(lambda x: divide(x, divisor), x) == 1


@pytest.mark.parametrize("divide", [operator.floordiv, operator.mod, torch.fmod, truncated])
def test_a_divisor_that_comes_to_be_zero_raises(divide, device):
    x = torch.arange(-500, 500)
    on_device = x.to(device)
    for divisor in [3] * 8 + [5, -7, -1, 2] * 3:
        assert_identical(divide(on_device + 1, divisor), divide(x + 1, divisor))
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        divide(on_device + 1, 0).cpu()


def test_a_hash_of_positions_is_one_loop():
    def hashed(position):
        cell = (position * 512).floor().long()
        index = torch.arange(cell.numel(), device=cell.device).view_as(cell)
        return (cell * 2654435761 ^ index * 805459861 ^ cell >> 3) % 524287

    with using_settings(LAZULI_DISABLE="regions"):
        assert loops_of(hashed, torch.randn(300, 401)) == 1


def test_types_mix_as_in_eager():
    def mixed(single, double, long, byte, flag):
        return single * long + double, long / 3, byte + flag, flag * double, (byte - 7) * single

    shape = 257, 130
    inputs = torch.randn(shape), torch.randn(130).double(), torch.randint(-(2**40), 2**40, shape)
    assert loops_of(mixed, *inputs, torch.randint(256, (257, 1)).byte(), inputs[0] > 0) >= 1


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("shift", "dim"), [(1, 0), (-1, 1), (200, -1), (70, 1)])
def test_a_roll_joins_its_loop(shift, dim, dtype):
    x = torch.randn(90, 70, 33, dtype=dtype)
    x[0, 0, :4] = torch.tensor([0.0, -0.0, torch.inf, torch.nan])
    # The reciprocal tells the zeros apart.
    assert assert_same_when_fused(lambda x: x.roll(shift, dim).reciprocal(), x) == (1, 0)
