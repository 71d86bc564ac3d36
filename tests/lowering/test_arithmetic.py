"""Arithmetic, comparisons and bitwise ops."""

from functools import partial

import pytest
import torch

from lowering.tables import (
    EDGES,
    FLAGS,
    INF,
    INTEGERS,
    NAN,
    assert_precise,
    assert_raises_as_eager,
    cases,
    pairs,
    randn,
)

DIVISORS = INTEGERS[1:]
MODERATE = EDGES[EDGES != 1e20]
BRAIN = randn(256, dtype=torch.bfloat16).detach()
BYTES = torch.tensor([0, 1, 2, 44, 200, 255], dtype=torch.uint8)
COMPARISONS = [torch.eq, torch.ne, torch.lt, torch.le, torch.gt, torch.ge]


def compare(a, b):
    return [function(a, b) for function in COMPARISONS]


def divide(a, b):
    return a // b, a.div(b, rounding_mode="trunc"), a % b, a.fmod(b)


@cases(
    add=(lambda a, b: (a + b, a.add(b, alpha=0.3), a + 2), randn(3, 4), randn(4)),
    sub=(lambda a, b: (a - b, a.sub(b, alpha=2), 1 - a, -a), randn(3, 4), randn()),
    mul_div=(lambda a, b: (a * b, a / b, a / 3, 2 / a), randn(3, 4), randn(3, 1)),
    addcmul=(partial(torch.addcmul, value=0.1), randn(3, 4), randn(4), randn(3, 1)),
    addcdiv=(partial(torch.addcdiv, value=-0.1), randn(3, 4), randn(4), randn(3, 1)),
    lerp=(
        lambda a, b, w: (a.lerp(b, w), a.lerp(b, 0.1), a.lerp(b, 0.9)),
        randn(5),
        randn(2, 5),
        randn(1, 5),
    ),
    pow=(lambda a, b: (a.abs() ** b, 2**b, a**2, a**3), randn(3, 4), randn(4)),
    pow_edges=(torch.pow, *pairs(EDGES)),
    pow_numbers=(lambda x: [x**e for e in (0, 1, 2, 3, 0.5, -0.5, -1, -2, 1.75)], EDGES),
    true_division_of_integers=(lambda a, b: (a / b, a * 0.5), *pairs(INTEGERS)),
    extremes=(lambda a, b: (a.maximum(b), a.minimum(b), a.fmax(b), a.fmin(b)), *pairs(EDGES)),
    clamp=(
        lambda x, low: (x.clamp(-0.5, 0.5), x.clamp(min=low), x.clamp_max(0)),
        randn(3, 4),
        randn(4),
    ),
    clamp_edges=(lambda x, b: (x.clamp(b, b + 1), x.clamp(2, 1), x.clamp_min(NAN)), *pairs(EDGES)),
    where=(lambda a, b: (a.where(a > b, b), a.masked_fill(b > 0, -INF)), randn(3, 4), randn(4)),
)
def test_values_and_gradients(case):
    assert_precise(*case)


@cases(
    float_division=(divide, *pairs(MODERATE)),
    floor_agrees_with_remainder=(lambda x: (x // 0.1, x % 0.1), torch.arange(9.0).double()),
    integer_division=(divide, *pairs(INTEGERS, DIVISORS)),
    byte_division=(divide, *pairs(BYTES, BYTES[1:])),
    integer_power=(torch.pow, *pairs(INTEGERS)),
    byte_power=(lambda a, b: (a**b, a**5, 3**b), *pairs(BYTES)),
    wrapping=(lambda a, b: (a + b, a - b, a * b, -a, a.abs()), *pairs(INTEGERS)),
    shifts=(lambda a, b: (a << b, a >> b, a >> 3, b.clone().__ilshift__(2)), *pairs(INTEGERS)),
    bitwise=(lambda a, b: (a & b, a | b, a ^ b, ~a, a & 5), *pairs(INTEGERS)),
    bools=(lambda a, b: (a + b, a * b, a ^ b, ~a, a.maximum(b), compare(a, b)), *pairs(FLAGS)),
    logical=(
        lambda a, b: (a.logical_and(b), a.logical_or(b), a.logical_xor(b), a.logical_not()),
        *pairs(EDGES, BYTES),
    ),
    compare=(compare, *pairs(EDGES)),
    compare_wide_integers=(lambda x: compare(x, 2**53), INTEGERS),
    compare_promotes=(
        lambda x, y: (compare(x, 2.5), compare(x, y), x == 300),
        *pairs(BYTES, INTEGERS),
    ),
    compare_rounds_a_number=(lambda x: compare(x, 0.3), torch.tensor([0.3]).bfloat16()),
    classify=(lambda x: (x.isnan(), x.isinf(), x.isposinf(), x.isneginf()), EDGES),
    isin=(
        lambda x: (torch.isin(x, x[::3]), torch.isin(x, 1, invert=True), torch.isin(0, x)),
        EDGES,
    ),
    heaviside=(torch.heaviside, *pairs(EDGES)),
    sum_rounds_a_number=(lambda x: (x + 0.3337, 0.3337 - x), BRAIN),
    product_keeps_a_number=(lambda x: (x * 0.3337, x / 0.3337), BRAIN),
    in_place_computes_wide=(lambda a, b: a.sub_(b), torch.ones(2), torch.ones(2).double() + 1e-10),
    whole_quotients=(
        lambda x, y: (x.div(41, rounding_mode="trunc"), x / 41, x / y.expand(100), x.double() / 41),
        41 * torch.arange(1.0, 101),
        torch.tensor(41.0),
    ),
    out_computes_narrow=(lambda x: torch.add(x, x, out=x.long()), BYTES),
)
def test_exact_results(case):
    assert_precise(*case, exact=True)


@pytest.mark.parametrize("function", [torch.floor_divide, torch.remainder, torch.fmod])
def test_integer_division_by_zero_raises(function):
    assert_raises_as_eager(function, INTEGERS, INTEGERS)


def test_negative_power_of_integers_raises_after_a_valid_one():
    assert_precise(lambda x: x**5, INTEGERS)
    assert_raises_as_eager(lambda x: x**-5, INTEGERS)
