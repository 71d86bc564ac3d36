"""Tuning changes rounding and nothing else: not what is finite, nor what a zero or subnormal does.

Under the default plan that holds without exception. `LIBERTIES` lists what XLA takes regardless,
and `docs/ops.md` has a row for each.
"""

import math

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_same_as_cpu, using_plan

import torch_xla
import torch_xla.debug.metrics as met
import torch_xla.runtime as xr

NAN, INF = math.nan, math.inf
CASES = {
    "a mask hides no NaN": ("x * (y > 0)", NAN, 0.0),
    "nor does a mask of floats": ("x * (y > 0).to(x.dtype)", INF, 0.0),
    "two divisions stay two": ("x / y / y", 0.0, "tiny"),
    "a quotient by a quotient": ("x / (x / y)", "tiny", "tiny"),
    "a division by an exponential": ("x / y.exp()", 0.0, 800.0),
    "the logarithm of a power": ("x.pow(y).log()", 1.0, INF),
    "the logarithm of an even power": ("x.pow(y).log()", -3.0, 2.0),
    "an exponential overflows": ("x.exp().log() + y", 800.0, 0.0),
    "two exponentials overflow": ("x.exp() / y.exp()", 800.0, 800.0),
    "a product of exponentials": ("x.exp() * y.exp()", 800.0, -800.0),
    "a square overflows under its root": ("(x * x).sqrt() + y", "huge", 0.0),
    "a product is rounded before a sum": ("(y - x * x).sqrt()", 1.3, "square"),
    "and so is a square": ("(y - x**2).sqrt()", 1.7, "square"),
    "a quotient is exact": ("(x * 41 / 41).floor() + (x * y / y).floor()", 1.0, 47.0),
    "a root is exact": ("(x * x).sqrt().floor() + y", 41.0, 0.0),
    "a cast there and back rounds": ("(x - x.bfloat16().to(x.dtype)).sign() + y", 1.001, 0.0),
    "and overflows": ("(x * y).half().to(x.dtype)", 1e3, 1e3),
    "erf reaches 1": ("F.gelu(x) + y", -1e9, 0.0),
    "tanh reaches 1": ("F.gelu(x, approximate='tanh') + y", -1e9, 0.0),
    "a subnormal operand": ("x * (x + y).log()", 0.0, "subnormal"),
    "a subnormal result": ("(x * y).log()", "tiniest", 0.125),
    "a subnormal is not zero": ("(y > x).to(x.dtype)", 0.0, "subnormal"),
    "a sum with zero has no sign": ("1 / (torch.zeros_like(y) + x)", -0.0, 0.0),
}
# By platform, the cases that fail where XLA computes floats.
LIBERTIES = {
    "CPU": ["a subnormal operand", "a subnormal result", "a subnormal is not zero"],
    "CUDA": [],
}


def operands(dtype, *values):
    info = torch.finfo(dtype)
    named = {"tiny": info.tiny**0.75, "tiniest": info.tiny, "subnormal": info.tiny / 4}
    named |= {"huge": info.max / 2, "square": 0}
    x, y = (torch.full((16384,), named.get(value, value), dtype=dtype) for value in values)
    return x, x * x if values[1] == "square" else y


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("name", CASES)
def test_only_rounding_changes(name, dtype, plan, request):
    platform = xr.device_type()
    if (plan in ("xla", "device") or platform != "CPU") and name in LIBERTIES[platform]:
        request.applymarker(pytest.mark.xfail(plan != "aten", reason="XLA", strict=True))
    text, *values = CASES[name]
    function, inputs = eval("lambda x, y: " + text), operands(dtype, *values)
    for step in range(3):
        got = function(*(x.to("xla") for x in inputs)).cpu()
        torch.testing.assert_close(got, function(*inputs), equal_nan=True)
        if step == 1:
            torch_xla.lazuli.wait_for_compiles()


@pytest.mark.parametrize(
    "function", [F.softplus, F.logsigmoid, F.hardswish, F.silu, F.elu, torch.sigmoid, torch.expm1]
)
def test_a_loop_vanishes_and_overflows_where_eager_does(function):
    sizes = torch.tensor([0, 1e-40, 1e-20, 1, 30, 80, 88.5, 89, 95, 110, 1e20, 3e38, INF, NAN])
    x = torch.cat([sizes, -sizes]).repeat(64).requires_grad_()

    def kinds(x):
        y = function(x)
        results = torch.stack([y, *torch.autograd.grad(y, x, torch.ones_like(y))]).detach().cpu()
        return torch.stack([results == 0, results.isinf(), results.isnan()])

    with using_plan("wait"):
        assert torch.equal(kinds(x.to("xla")), kinds(x))
    assert met.counter_value("LoopsExecuted") > 0


@pytest.mark.parametrize(
    ("text", "low", "high"),
    [("1 - x.tanh() ** 2", 8, 9), ("1 + (-x).erf()", 3.5, 3.92), ("-F.gelu(-x)", 5, 5.5)],
)
def test_a_loop_saturates_no_sooner_than_eager(text, low, high):
    function, x = eval(f"lambda x: ({text}).log()"), torch.linspace(low, high, 65536)
    # Where the gelu of oneDNN vanishes depends on the CPU.
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        assert function(x).isfinite().all()
    with using_plan("wait"):
        assert function(x.to("xla")).cpu().isfinite().all()
    assert met.counter_value("LoopsExecuted") > 0


@pytest.mark.parametrize(
    ("function", "place", "value"),
    [
        (F.scaled_dot_product_attention, 1, INF),
        (lambda *x: F.scaled_dot_product_attention(*x, is_causal=True), 2, NAN),
        (lambda x, y, z: F.layer_norm(x + y * z, [32]), 0, 1e30),
    ],
)
def test_a_kernel_spreads_an_overflow_as_eager_does(function, place, value):
    inputs = torch.randn(3, 1, 2, 200, 32)
    inputs[place, 0, 0, 70, 5] = value

    def results(x):
        y = function(*x.requires_grad_())
        return y.detach().cpu(), torch.autograd.grad(y, x, torch.ones_like(y))[0].cpu()

    with using_plan("wait"):
        got = results(inputs.to("xla"))
    torch.testing.assert_close(got, results(inputs), equal_nan=True, rtol=1e-4, atol=1e-4)
    assert met.counter_value("KernelsExecuted") > 0


@pytest.mark.parametrize(
    "function",
    [lambda x, p: x.norm(p), lambda x, p: F.normalize(x, p), lambda x, p: x.renorm(p, 0, 1)],
)
def test_an_order_that_changes_is_never_taken_for_an_earlier_one(function):
    x = torch.randn(40, 70)
    for order in [2.0] * 10 + [1.0, 3.0, 1.5, 2.0, 4.0, 1.25] * 5:
        assert_same_as_cpu(function, x, order)
