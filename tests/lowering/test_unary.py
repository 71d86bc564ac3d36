"""Rounding, elementary and special functions, and activations."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F

from lowering.tables import EDGES, INTEGERS, assert_precise, cases, pairs, randn

FUNCTIONS = [
    "reciprocal",
    "sqrt",
    "rsqrt",
    "exp",
    "exp2",
    "expm1",
    "log",
    "log1p",
    "log2",
    "log10",
    "sin",
    "cos",
    "tan",
    "asin",
    "acos",
    "atan",
    "sinh",
    "cosh",
    "tanh",
    "asinh",
    "acosh",
    "atanh",
    "erf",
    "erfc",
    "erfinv",
    "gammaln",
    "sinc",
    "entr",
    "logit",
    "sigmoid",
    "angle",
]
ACTIVATIONS = [
    "relu",
    "relu6",
    "leaky_relu",
    "elu",
    "selu",
    "celu",
    "hardtanh",
    "hardsigmoid",
    "hardswish",
    "hardshrink",
    "softshrink",
    "logsigmoid",
    "silu",
    "softplus",
    "mish",
]
# None is so near 1 or -1 that the rounding of `x * x` decides the gradient of atanh.
NORMAL = torch.randn(16, generator=torch.Generator().manual_seed(17)).requires_grad_()
WIDE = torch.linspace(-6.1, 6.3, 64).requires_grad_()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function(name):
    function = getattr(torch, name, None) or getattr(torch.special, name)
    assert_precise(
        lambda x, edges: (function(x.sigmoid() if name == "erfinv" else x), function(edges)),
        NORMAL,
        EDGES,
    )


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation(name):
    function = getattr(F, name)
    assert_precise(lambda x, edges: (function(x), function(edges)), WIDE, EDGES)


def second_derivative(function, x):
    return torch.autograd.grad(function(x).sum(), x, create_graph=True)


@cases(
    gelu=(F.gelu, WIDE.detach().double().requires_grad_()),
    gelu_tanh=(partial(F.gelu, approximate="tanh"), WIDE),
    gelu_bfloat16=(F.gelu, randn(64, dtype=torch.bfloat16)),
    threshold=(lambda x: F.threshold(x, 0.5, -2), WIDE),
    elu_in_place=(lambda x: F.elu_(x * 1, 0.7), WIDE),
    softplus=(partial(F.softplus, beta=2, threshold=3), WIDE),
    prelu=(F.prelu, randn(2, 3, 4), randn(3)),
    glu=(partial(F.glu, dim=0), randn(4, 3)),
    logit_clamped=(partial(torch.logit, eps=0.2), randn(32)),
    softplus_twice=(partial(second_derivative, F.softplus), WIDE),
    tanh_twice=(partial(second_derivative, torch.tanh), WIDE),
    of_integers=(lambda x: (x.sqrt(), x.sigmoid(), x.relu(), x.floor(), x.sign()), INTEGERS),
    digamma=(torch.digamma, EDGES),
    bessel=(lambda x: (torch.special.i1(x), torch.special.i1e(x)), EDGES),
    atan2=(torch.atan2, *pairs(EDGES)),
    hypot=(torch.hypot, *pairs(EDGES)),
    logaddexp=(lambda a, b: (a.logaddexp(b), a.logaddexp2(b)), *pairs(EDGES)),
    xlogy=(lambda a, b: (a.xlogy(b), torch.special.xlog1py(a, b)), *pairs(EDGES)),
)
def test_values_and_gradients(case):
    assert_precise(*case)


@cases(
    rounding=(lambda x: (x.floor(), x.ceil(), x.trunc(), x.round(), x.frac()), EDGES),
    decimals=(lambda x: (x.round(decimals=2), (x * 100).round(decimals=-1)), randn(64).detach()),
    signs=(lambda x: (x.abs(), x.sign(), x.sgn(), x.signbit(), x.relu(), x.clamp(min=0)), EDGES),
    copysign=(torch.copysign, *pairs(EDGES)),
    nextafter=(torch.nextafter, *pairs(EDGES[2:], EDGES)),
    nan_to_num=(lambda x: (x.nan_to_num(), x.half().nan_to_num(), x.nan_to_num(1, 2, 3)), EDGES),
    log2_of_powers=(torch.log2, 2.0 ** torch.arange(-60, 60)),
    log10_of_powers=(torch.log10, 10.0 ** torch.arange(10)),
    lgamma_zeros=(torch.lgamma, torch.tensor([1.0, 2.0])),
    exp2_of_integers=(torch.exp2, torch.arange(-60, 60)),
)
def test_exact_results(case):
    assert_precise(*case, exact=True)
