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
