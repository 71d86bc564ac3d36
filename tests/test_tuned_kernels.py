"""The kernels that the default plan puts in place of ATen's."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_same_as_cpu


@pytest.fixture(params=[1, 3], autouse=True)
def _threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


def integers(*shape):
    """Their sums are exact in any order, so a product must be too."""
    return torch.randint(-4, 5, shape).float()


LAYOUTS = [
    lambda x: x,
    lambda x: x.mT.contiguous().mT,
    lambda x: x.repeat_interleave(2, -1)[..., ::2],
]


@pytest.mark.parametrize(
    ("m", "n", "k"),
    [(1, 70, 530), (2, 1030, 33), (5, 77, 300), (64, 256, 784), (200, 3, 101), (103, 600, 9)],
)
def test_products(m, n, k):
    for left, right in itertools.product(LAYOUTS, repeat=2):

        def products(a, b, start, left=left, right=right):
            a, b = left(a), right(b)
            starts = (start, start[0], start[:, :1], start[0, 0])
            sums = [torch.addmm(c, a[0], b[0]) for c in starts]
            return a @ b, a[1] @ b[1], torch.addmm(start, a[0], b[0], beta=2), sums

        assert_same_as_cpu(products, integers(2, m, k), integers(2, k, n), integers(m, n))


def test_a_product_keeps_a_nan_in_its_own_row_and_column():
    a, b = integers(50, 70), integers(70, 50)
    a[7, 3], b[69, 49] = torch.inf, torch.nan
    assert_same_as_cpu(torch.mm, a, b)


@pytest.mark.parametrize(
    "arguments",
    [(2,), (3, 2, 1), ((2, 3), (1, 2), (1, 0)), (3, 2, 1, 1, True), (2, 1, 0, 2)],
)
def test_max_pool(arguments):
    x = integers(4, 6, 14, 11)
    x[0, 0, 3:6, 3:6], x[1, 2, :5] = torch.nan, -torch.inf
    assert_same_as_cpu(lambda x: F.max_pool2d(x, *arguments, return_indices=True), x)


@pytest.mark.parametrize("shape", [(16, 20, 3, 3), (2, 3, 33, 17), (8, 5, 67)])
@pytest.mark.parametrize("affine", [False, True])
def test_batch_norm(shape, affine):
    x = (torch.randn(shape) * 3 + 5).requires_grad_()
    parameters = [torch.randn(shape[1], requires_grad=True) for _ in range(2 * affine)]
    assert_same_as_cpu(
        lambda x, *rest: F.batch_norm(x, *rest, training=True, momentum=0.3),
        *(x, torch.randn(shape[1]), torch.rand(shape[1]), *parameters),
    )


@pytest.mark.parametrize(
    ("x", "w", "options"),
    [
        ((5, 3, 17, 19), (7, 3, 3, 3), {"padding": 1}),
        ((1, 40, 21, 23), (9, 40, 3, 5), {"padding": (2, 0), "dilation": (2, 1)}),
        ((16, 70, 5, 5), (33, 70, 3, 3), {"stride": 2, "padding": 1}),
        ((4, 24, 9, 8), (24, 8, 2, 1), {"groups": 3, "stride": (1, 3), "padding": (1, 4)}),
        ((300, 2, 3, 3), (3, 2, 3, 3), {}),
        ((6, 30, 4, 4), (1, 30, 1, 1), {}),
    ],
)
@pytest.mark.parametrize("transposed", [False, True])
def test_convolution(x, w, options, transposed):
    function, channels = F.conv2d, w[0]
    if transposed:
        function, channels = F.conv_transpose2d, x[1]
        x = (x[0], w[0], x[2] + 4, x[3] + 4)

    def with_gradients(*inputs):
        inputs = [tensor.detach().requires_grad_() for tensor in inputs]
        y = function(*inputs, **options)
        return y.detach(), torch.autograd.grad(y, inputs, y.detach().clamp(-3, 3))

    assert_same_as_cpu(with_gradients, integers(*x), integers(*w), integers(channels))
