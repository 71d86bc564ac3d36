"""bfloat16 and float16 in loops and kernels."""

import os
import platform
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from helpers import (
    assert_identical,
    assert_same_when_fused,
    counted,
    kernels_run,
    layouts,
    using_plan,
    using_settings,
    using_threads,
)

import torch_xla.debug.metrics as met

FLASH = "_scaled_dot_product_flash_attention_for_cpu"


@pytest.fixture(params=[torch.bfloat16, torch.float16], ids=["bfloat16", "float16"])
def dtype(request):
    torch.manual_seed(0)
    with using_plan("wait"), using_settings(LAZULI_DISABLE="library_products"), using_threads(3):
        met.clear_all()
        yield request.param


def every_value(dtype):
    return torch.arange(-(1 << 15), 1 << 15, dtype=torch.int16).view(dtype)


def assert_as_exact_as_eager(kernels, function, *inputs, gradients=False):
    """Against float64, its results are off by at most twice as much as eager's."""

    def run(convert):
        moved = [convert(x).requires_grad_(gradients and x.is_floating_point()) for x in inputs]
        y = function(*moved)
        if not gradients:
            return [y]
        seed = (torch.arange(y.numel()).reshape(y.shape) % 7 - 3).to(y)
        return [y, *torch.autograd.grad(y, [x for x in moved if x.requires_grad], seed)]

    exact = run(lambda x: x.double() if x.is_floating_point() else x)
    eager, ours = run(torch.Tensor.detach), run(lambda x: x.to("xla"))
    assert layouts(ours) == layouts(eager)
    for got, theirs, want in zip(ours, eager, exact, strict=True):
        assert (got.cpu() - want).norm() <= 2 * (theirs - want).norm()
    assert set(kernels.split()) <= kernels_run()


def test_a_loop_rounds_after_each_op_as_eager_does(dtype):
    def function(x, y):
        return (x * y + x) / 3 - y, x.float() * 1.5, (x > y) * x, F.pad(x, (1, 2), value=0.1) * 3

    x = every_value(dtype)
    loops, _ = assert_same_when_fused(
        function, x, x[torch.randperm(len(x))], compare=assert_identical
    )
    assert 0 < loops <= 4


def test_float32_is_rounded_to_the_nearest_even(dtype):
    bits = every_value(dtype).float().view(torch.int32)
    half = 1 << (15 if dtype == torch.bfloat16 else 12)
    x = torch.cat([(bits + step).view(torch.float32) for step in (half - 1, half, half + 1)])
    x = torch.cat([x, (torch.arange(4096) + 0.5) * 2.0**-24])
    assert_identical(x.to("xla").to(dtype), x.to(dtype))
    assert_identical(x.to("xla").to(dtype).float() + 0, x.to(dtype).float())
    assert counted("LoopsExecuted") > 0


@pytest.mark.parametrize(
    "move",
    [
        torch.clone,
        lambda x: x.t().contiguous(),
        lambda x: x[:, 1::3].clone(),
        lambda x: torch.cat([x, x], 1),
        lambda x: torch.cat([x[:, :5], x], 1),
        lambda x: x.flip(1).repeat(2, 1),
        lambda x: x[torch.arange(255, 0, -2, device=x.device)],
    ],
)
def test_copies_keep_every_bit(dtype, move):
    x = every_value(dtype).reshape(256, 256)
    assert torch.equal(move(x.to("xla")).cpu().view(torch.int16), move(x.view(torch.int16)))
    assert counted("LoopsExecuted") + counted("KernelsExecuted") > 0


@pytest.mark.parametrize("dim", [0, 1, None])
def test_sums_are_made_in_float32(dtype, dim):
    assert_as_exact_as_eager("", lambda x: (x * x).mean(dim), torch.randn(700, 300).to(dtype))
    assert counted("LoopsExecuted") == 1


@pytest.mark.parametrize("rows", [1, 3, 5, 300])
@pytest.mark.parametrize(("depth", "width"), [(576, 1536), (333, 77), (7, 3)])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_products(dtype, rows, depth, width, is_transposed):
    def function(x, w, bias):
        return torch.addmm(bias, x, w.t() if is_transposed else w).relu() * 2

    shapes = (rows, depth), (width, depth) if is_transposed else (depth, width), (width,)
    x, w, bias = (torch.randint(-2, 3, shape).to(dtype) for shape in shapes)
    want = function(x.float(), w.float(), bias.float()).to(dtype)  # These sums are exact.
    assert_identical(function(x.to("xla"), w.to("xla"), bias.to("xla")), want)
    assert kernels_run() == {"addmm"}
    assert counted("Epilogues") == 1


@pytest.mark.parametrize("start", [(), (9, 1), (9, 40)])
@pytest.mark.parametrize(("alpha", "beta"), [(0.5, 2), (1, 0)])
def test_the_coefficients_of_a_product(dtype, start, alpha, beta):
    inputs = [torch.randn(shape).to(dtype) for shape in (start, (9, 50), (50, 40))]
    assert_as_exact_as_eager(
        "addmm", lambda *xs: torch.addmm(*xs, alpha=alpha, beta=beta), *inputs, gradients=True
    )


@pytest.mark.parametrize(
    ("kernels", "function", "shapes"),
    [
        ("bmm", torch.bmm, [(4, 33, 64), (4, 64, 50)]),
        ("winograd", lambda x, w: F.conv2d(x, w, padding=1), [(2, 32, 14, 14), (48, 32, 3, 3)]),
        ("patches", lambda x, w: F.conv2d(x, w, stride=2), [(2, 3, 33, 33), (16, 3, 5, 5)]),
        ("depthwise", lambda x, w: F.conv2d(x, w, groups=24), [(2, 24, 9, 9), (24, 1, 3, 3)]),
        ("native_layer_norm", lambda x, w: F.layer_norm(x, [96], w), [(50, 96), (96,)]),
        (
            f"{FLASH} {FLASH}_backward",
            lambda *xs: F.scaled_dot_product_attention(*xs, is_causal=True, enable_gqa=True),
            [(2, 6, 130, 64), (2, 2, 130, 64), (2, 2, 130, 64)],
        ),
    ],
)
def test_layers_and_their_gradients(dtype, kernels, function, shapes):
    inputs = [torch.randn(shape).to(dtype) for shape in shapes]
    assert_as_exact_as_eager(kernels, function, *inputs, gradients=True)


def test_a_batch_norm_keeps_its_statistics(dtype):
    x, norm = torch.randn(8, 5, 16, 16).to(dtype) * 3 + 1, torch.nn.BatchNorm2d(5, dtype=dtype)
    ours = torch.nn.BatchNorm2d(5, dtype=dtype).to("xla")
    torch.testing.assert_close(ours(x.to("xla")).cpu(), norm(x), rtol=2e-2, atol=2e-2)
    torch.testing.assert_close(ours.state_dict(), norm.state_dict(), check_device=False)
    assert "native_batch_norm" in kernels_run()


def test_a_norm_and_a_relu_are_folded_into_a_convolution(dtype):
    def function(x, w, mean, variance):
        return F.batch_norm(F.conv2d(x, w), mean, variance).relu()

    inputs = [torch.randn(shape).to(dtype) for shape in [(2, 16, 12, 12), (32, 16, 3, 3), 32]]
    inputs.append(torch.rand(32).to(dtype) + 1)
    assert_as_exact_as_eager("convolution", function, *inputs)
    assert counted("rule::fold_batch_norm") == counted("rule::fold_clamp") == 1


@pytest.mark.parametrize("mask", [None, (2, 1, 1, 77), (2, 12, 1, 77), (1, 77)])
@pytest.mark.parametrize("shared_heads", [2, 4])
def test_one_query_for_each_of_the_heads_that_share_keys(dtype, mask, shared_heads):
    def function(q, k, v, *masks):
        return F.scaled_dot_product_attention(q.transpose(1, 2), k, v, *masks, enable_gqa=True)

    shapes = [(2, 1, 12, 64), *[(2, shared_heads, 77, 64)] * 2, *([mask] if mask else [])]
    inputs = [torch.randn(shape) for shape in shapes]
    assert_as_exact_as_eager(FLASH, function, *(x.to(dtype) for x in inputs))
    torch.testing.assert_close(function(*(x.to("xla") for x in inputs)).cpu(), function(*inputs))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 has several instruction sets")
@pytest.mark.skipif("ATEN_CPU_CAPABILITY" in os.environ, reason="this is such a run")
@pytest.mark.parametrize("capability", ["default", "avx2"])
def test_with_narrower_vectors(capability):
    if torch.backends.cpu.get_cpu_capability().lower() in (capability, "default"):
        pytest.skip("this CPU has no wider ones")
    quantized = os.path.join(os.path.dirname(__file__), "test_quantized.py")
    subprocess.run(
        [sys.executable, "-m", "pytest", "-qx", __file__, quantized, "-k", "not torchao"],
        env={**os.environ, "ATEN_CPU_CAPABILITY": capability},
        check=True,
    )
