"""The kernels that the default plan puts in place of ATen's."""

import itertools
import os
import platform
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from helpers import (
    assert_identical,
    assert_same_as_cpu,
    assert_same_when_fused,
    kernels_run,
    using_plan,
    using_settings,
    using_threads,
)

import torch_xla.debug.metrics as met

FLASH = "_scaled_dot_product_flash_attention_for_cpu"


@pytest.fixture(params=[1, 3], autouse=True)
def _threads(request):
    with using_threads(request.param):
        yield


def assert_runs(kernels, function, *inputs):
    """The results are eager's, and these kernels, and no others but copies, have made them."""
    met.clear_counters()
    assert_same_as_cpu(function, *inputs)
    assert set(kernels.split()) <= kernels_run() <= {*kernels.split(), "clone"}


def assert_runs_after_convolution(kernels, function, x, *rest):
    """These kernels want the channels last, where the tuned plan keeps them after a convolution."""

    def step(x, *rest):
        if x.dim() > 2:
            ones = x.new_ones(x.size(1), *[1] * (x.dim() - 1))
            x = getattr(F, f"conv{x.dim() - 2}d")(x, ones, groups=x.size(1))
        return function(x, *rest)

    with using_plan("wait"):
        convolutions = " convolution convolution_backward depthwise" if x.dim() > 2 else ""
        assert_runs(kernels + convolutions, step, x, *rest)


def integers(*shape):
    """Their sums are exact in any order, so a product must be too."""
    return torch.randint(-4, 5, shape).float()


def channels_last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


def with_gradients(function):
    """Returns the gradients too, for seeds that are small integers if the results are."""

    def run(*inputs):
        inputs = [tensor.detach().requires_grad_() for tensor in inputs]
        y = function(*inputs)
        return y.detach(), torch.autograd.grad(y, inputs, y.detach().nan_to_num().clamp(-3, 3))

    return run


LAYOUTS = [
    lambda x: x,
    lambda x: x.mT.contiguous().mT,
    lambda x: x.repeat_interleave(2, -1)[..., ::2],
]


@pytest.mark.parametrize(
    ("m", "n", "k"),
    [
        *[(1, 70, 530), (2, 1030, 33), (5, 77, 300), (64, 256, 784), (200, 3, 101), (103, 600, 9)],
        *[(1, 1, 1), (300, 1, 70), (9, 20, 9000), (250, 40, 600), (16, 300, 200)],
    ],
)
def test_products(m, n, k):
    for left, right in itertools.product(LAYOUTS, repeat=2):

        def products(a, b, start, left=left, right=right):
            a, b = left(a), right(b)
            starts = (start, start[0], start[:, :1], start[0, 0], left(start))
            sums = [torch.addmm(c, a[0], b[0]) for c in starts]
            scaled = torch.baddbmm(start, a, b, beta=2, alpha=3)
            return a @ b, a[1] @ b[1], sums, scaled, torch.baddbmm(start / 0, a, b, beta=0)

        assert_runs(
            "mm bmm addmm baddbmm", products, integers(2, m, k), integers(2, k, n), integers(m, n)
        )


@pytest.mark.parametrize(
    ("batch", "m", "n", "k"), [(144, 8, 32, 32), (500, 1, 20, 7), (3, 33, 1, 65), (1, 5, 9, 1)]
)
def test_small_complex_products(batch, m, n, k):
    """With their gradients, which take conjugates."""
    a, b = (torch.view_as_complex(integers(batch, *shape, 2)) for shape in [(m, k), (k, n)])
    for layout in [*LAYOUTS, torch.conj, lambda x: x.movedim(0, 2).contiguous().movedim(2, 0)]:

        def product(a, b, layout=layout):
            y = torch.bmm(layout(a.requires_grad_()), layout(b.requires_grad_()))
            return y.detach(), torch.autograd.grad(y, (a, b), y.detach())

        met.clear_counters()
        assert_same_as_cpu(product, a, b, compare=assert_identical)
        assert met.counter_value("kernel::bmm") == 3


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("m", "n", "k"), [(3, 3, 3), (4, 1, 4), (1, 8, 8), (7, 5, 2)])
def test_many_tiny_products(m, n, k, dtype):
    a, b = integers(5001, m, k).to(dtype), integers(5001, k, n).to(dtype)
    for layout in [*LAYOUTS, lambda x: x[:1].expand_as(x)]:
        assert_runs("bmm", lambda a, b, layout=layout: layout(a).bmm(layout(b)), a, b)
    for tail in (torch.relu, torch.tanh):
        assert_same_when_fused(lambda a, b, tail=tail: tail(a.bmm(b)), a, b)


def test_a_product_keeps_a_nan_in_its_own_row_and_column():
    a, b = integers(50, 70), integers(70, 50)
    a[7, 3], b[69, 49] = torch.inf, torch.nan
    assert_runs("mm", torch.mm, a, b)


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_transposing_copies(order):
    x = integers(35, 70, 131)
    assert_runs("clone", lambda x: [y.permute(order).contiguous() for y in (x, x[1:, ::3, 5:])], x)


@pytest.mark.parametrize(
    "arguments",
    [(2,), (3, 2, 1), ((2, 3), (1, 2), (1, 0)), (3, 2, 1, 1, True), (2, 1, 0, 2)],
)
@pytest.mark.parametrize("channels", [6, 37])
def test_max_pool(arguments, channels):
    x = integers(4, channels, 14, 11)
    x[0, 0, 3:6, 3:6], x[1, 2, :5] = torch.nan, -torch.inf
    kernels = "max_pool2d_with_indices_backward"
    if arguments[3:4] != (2,):  # A dilated window is ATen's.
        kernels += " max_pool2d_with_indices"
    assert_runs_after_convolution(
        kernels, lambda x: F.max_pool2d(x, *arguments, return_indices=True), x.requires_grad_()
    )


@pytest.mark.parametrize("shape", [(16, 20, 3, 3), (2, 3, 33, 17), (8, 5, 67), (600, 70), (3, 1)])
@pytest.mark.parametrize("affine", [False, True])
def test_batch_norm(shape, affine):
    x = (torch.randn(shape) * 3 + 5).requires_grad_()
    parameters = [torch.randn(shape[1], requires_grad=True) for _ in range(2 * affine)]

    def norm(x, *rest):
        return F.batch_norm(x, *rest, training=True, momentum=0.3)

    statistics = torch.randn(shape[1]), torch.rand(shape[1])
    kernels = "native_batch_norm native_batch_norm_backward"
    assert_runs_after_convolution(kernels, norm, x, *statistics, *parameters)


@pytest.mark.parametrize("shape", [(5, 3, 67), (1, 20, 9, 11), (2, 7, 9, 10, 13)])
def test_batch_and_instance_norm_of_planes(shape):
    x = (torch.randn(shape) * 3 + 5).requires_grad_()
    parameters = [torch.randn(shape[1], requires_grad=True) for _ in range(2)]
    statistics = torch.randn(shape[1]), torch.rand(shape[1])
    kernels = "native_batch_norm native_batch_norm_backward"
    assert_runs(kernels, lambda *x: F.batch_norm(*x, training=True), x, *statistics, *parameters)
    assert_runs(kernels, F.instance_norm, x)


@pytest.mark.parametrize("value", [torch.nan, torch.inf, 1e30])
def test_a_norm_of_planes_with_a_clamp_takes_what_is_not_finite(value):
    def step(x, *statistics):
        return F.batch_norm(x * 2, *statistics, training=True).relu()

    x = torch.randn(8, 4, 64)
    x[3, 1, 5] = value
    assert assert_same_when_fused(step, x, torch.zeros(4), torch.ones(4)) == (1, 1)


@pytest.mark.parametrize(("shape", "groups"), [((6, 20, 3, 3), 4), ((1, 70, 9, 7), 1), ((4, 6), 2)])
@pytest.mark.parametrize("affine", [False, True])
def test_group_norm(shape, groups, affine):
    x = (torch.randn(shape) * 3 + 1).requires_grad_()
    parameters = [torch.randn(shape[1], requires_grad=True) for _ in range(2 * affine)]

    def norm(x, *rest):
        return F.group_norm(x, groups, *rest)

    assert_runs_after_convolution(
        "native_group_norm native_group_norm_backward", norm, x, *parameters
    )


@pytest.mark.parametrize(
    ("shape", "dims"), [((7, 33), 1), ((3, 40, 64), 1), ((5, 50, 30), 2), ((1,), 1)]
)
@pytest.mark.parametrize("affine", [False, True])
def test_layer_norm(shape, dims, affine):
    x = (torch.randn(shape) * 3 + 5).requires_grad_()
    parameters = [torch.randn(shape[-dims:], requires_grad=True) for _ in range(2 * affine)]
    assert_runs(
        "native_layer_norm" + " native_layer_norm_backward" * (shape != (1,)),
        lambda x, *rest: F.layer_norm(x, shape[-dims:], *rest),
        x,
        *parameters,
    )


@pytest.mark.parametrize("layout", LAYOUTS)
def test_embedding(layout):
    def look_up(indices, table):
        return [F.embedding(i, layout(table)) for i in (indices, indices[1:, ::2].T, indices[0, 0])]

    assert_runs("embedding", look_up, torch.randint(50, (40, 90)), torch.randn(50, 70))


@pytest.mark.parametrize("size", [1, 10, 64, 3000])
def test_softmax(size):
    x = torch.randn(40, size) * 20
    x[0], x[1, 0], x[2, 0], x[3, -1] = -torch.inf, torch.nan, torch.inf, -torch.inf
    assert_runs(
        "_softmax _log_softmax _safe_softmax",
        lambda x: (x.softmax(-1), x.log_softmax(1), torch._safe_softmax(x, 1)),
        x,
    )


@pytest.mark.parametrize(
    ("queries", "keys", "width"), [(1, 130, 64), (50, 50, 24), (110, 70, 16), (7, 200, 5)]
)
@pytest.mark.parametrize("mask", [None, "causal", "bool", "float"])
@pytest.mark.parametrize("shared_heads", [4, 2])
def test_attention(queries, keys, width, mask, shared_heads):
    allowed = torch.rand(2, 1, queries, keys) > 0.3
    allowed[0, 0, 0] = False
    given = {"bool": allowed, "float": torch.randn(1, keys)}.get(mask)

    def attend(q, k, v, given):
        return F.scaled_dot_product_attention(
            q.transpose(1, 2), k, v, given, is_causal=mask == "causal", enable_gqa=True
        )

    shapes = (2, queries, 4, width), *[(2, shared_heads, keys, width)] * 2
    assert_runs(
        f"{FLASH} {FLASH}_backward",
        attend,
        *(torch.randn(s, requires_grad=True) for s in shapes),
        given,
    )


@pytest.mark.parametrize(
    ("algorithm", "x", "w", "options"),
    [
        ("patches", (5, 3, 17, 19), (7, 3, 3, 3), {"padding": 1}),
        ("patches", (1, 40, 21, 23), (9, 40, 3, 5), {"padding": (2, 0), "dilation": (2, 1)}),
        ("patches", (16, 70, 5, 5), (33, 70, 3, 3), {"stride": 2, "padding": 1}),
        (
            "patches",
            (4, 24, 9, 8),
            (24, 8, 2, 1),
            {"groups": 3, "stride": (1, 3), "padding": (1, 4)},
        ),
        ("patches", (2, 256, 9, 8), (128, 256, 3, 3), {"stride": 2, "padding": 1}),
        ("patches", (2, 128, 9, 8), (128, 64, 2, 3), {"groups": 2, "dilation": 2}),
        ("patches", (1, 128, 4, 5, 3), (9, 128, 3, 1, 2), {"padding": (1, 0, 2)}),
        ("patches", (300, 2, 3, 3), (3, 2, 3, 3), {}),
        ("patches", (6, 30, 4, 4), (1, 30, 1, 1), {}),
        ("patches", (6, 20, 9, 4), (70, 10, 1, 1), {"groups": 2}),
        ("patches", (1, 20, 300), (30, 20, 4), {"padding": 3, "dilation": 2}),
        ("patches", (3, 5, 7, 9, 8), (20, 5, 3, 3, 3), {"padding": 1}),
        (
            "patches",
            (1, 18, 9, 6, 7),
            (9, 18, 2, 3, 1),
            {"stride": (3, 1, 2), "padding": (1, 0, 0)},
        ),
        ("patches", (2, 16, 8, 5, 5), (16, 8, 3, 1, 2), {"groups": 2, "dilation": (2, 1, 1)}),
        ("patches", (2, 20, 4, 5, 6), (3, 20, 1, 1, 1), {}),
        ("patches", (2, 20, 5, 5, 6), (3, 20, 1, 1, 1), {"stride": (2, 1, 1)}),
        ("winograd", (3, 20, 17, 19), (70, 20, 3, 3), {"padding": 1}),
        ("winograd", (1, 140, 8, 9), (36, 70, 3, 3), {"padding": (2, 0), "groups": 2}),
        ("winograd", (2, 270, 15, 14), (17, 270, 3, 3), {}),
        ("depthwise", (3, 115, 11, 9), (115, 1, 3, 3), {"groups": 115, "padding": 1, "stride": 2}),
        ("depthwise", (2, 6, 5, 12), (6, 1, 7, 2), {"groups": 6, "padding": 3, "dilation": (1, 3)}),
    ],
)
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("layout", [torch.Tensor.contiguous, channels_last])
def test_convolution(algorithm, x, w, options, transposed, layout):
    function, channels = getattr(F, f"conv{len(x) - 2}d"), w[0]
    if transposed:
        function, channels = getattr(F, f"conv_transpose{len(x) - 2}d"), x[1]
        x = (x[0], w[0], *(size + 4 for size in x[2:]))
    convolve = with_gradients(lambda x, w, b: function(layout(x), layout(w), b, **options))
    assert_runs(
        f"convolution convolution_backward {algorithm}",
        convolve,
        integers(*x),
        integers(*w),
        integers(channels),
    )


def test_a_transposed_convolution_that_only_pads_its_result():
    convolve = with_gradients(lambda x, w: F.conv_transpose2d(x, w, output_padding=1, dilation=2))
    assert_runs(
        "convolution convolution_backward patches",
        convolve,
        integers(2, 5, 4, 6),
        integers(5, 3, 1, 1),
    )


def test_an_infinite_pixel_makes_no_nan_that_eager_would_not():
    x, w = integers(2, 16, 12, 12), integers(16, 16, 3, 3).abs() + 1
    x[0, 3, 5, 6] = torch.inf
    assert_runs(
        "convolution convolution_backward winograd",
        with_gradients(lambda x, w: F.conv2d(x, w)),
        x,
        w,
    )


def test_winograd_can_be_switched_off():
    """It lets the rounding of a huge pixel reach the results beside it, whose windows miss it."""
    x, w = torch.ones(2, 16, 12, 12), torch.zeros(16, 16, 3, 3)
    x[:, :, 5, 5], w[:, :, 0, 0] = 1e12, 1
    with using_settings(LAZULI_DISABLE="winograd"):
        assert_runs("convolution patches", F.conv2d, x, w)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="other CPUs have one instruction set")
def test_a_narrower_instruction_set(request):
    """`default` is the code that aarch64 runs."""
    if "ATEN_CPU_CAPABILITY" in os.environ:
        pytest.skip("this is that run")
    capability = "default" if torch.get_num_threads() == 1 else "avx2"
    files = [request.path, request.path.parents[1] / "plan" / "test_loops.py"]
    process = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", *files],
        env={**os.environ, "ATEN_CPU_CAPABILITY": capability, "OMP_WAIT_POLICY": "passive"},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stdout
