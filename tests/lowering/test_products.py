from functools import partial
from math import inf, nan

import pytest
import torch
import torch.nn.functional as F
from torch import tensor

from lowering.tables import assert_close_in_norm, assert_lowered, cases, randint, randn


@cases(
    (torch.mm, randn(3, 4), randn(4, 5)),
    (torch.mm, randint(9, 3, 4), randint(9, 4, 5)),
    (torch.mm, randn(3, 0), randn(0, 5)),
    (torch.mm, randn(3, 4, dtype=torch.bfloat16), randn(4, 5, dtype=torch.bfloat16)),
    (F.linear, randn(2, 3, 4), randn(5, 4), randn(5)),
    (partial(torch.addmm, beta=0, alpha=2), tensor([nan, inf]), randn(3, 4), randn(4, 2)),
    (partial(torch.baddbmm, beta=0.5), randn(3, 1), randn(2, 3, 4), randn(2, 4, 5)),
    (torch.addbmm, randn(3, 5), randn(2, 3, 4), randn(2, 4, 5)),
    (lambda a, v, w: torch.addmv(w, a, v).dot(a @ v), randn(3, 4), randn(4), randn(3)),
    (partial(torch.addr, alpha=3), randn(3, 2), randn(3), randn(2)),
    (torch.linalg.cross, randn(2, 3), randn(1, 3)),
)
def test_matrix_products(case):
    assert_lowered(*case)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_linear_layer_in_16_bits(dtype):
    inputs = [randn(*shape, dtype=dtype) for shape in [(256, 384), (512, 384), (512,)]]
    assert_lowered(F.linear, *inputs, compare=assert_close_in_norm)


@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize("options", [{}, {"left": False}, {"unitriangular": True}])
def test_triangular_systems(upper, options):
    def solve(a, b):
        a = a / 16 + torch.eye(64, device=a.device)
        return torch.linalg.solve_triangular(a, b, upper=upper, **options)

    assert_lowered(solve, randn(3, 64, 64), randn(2, 1, 64, 64))


@cases(
    (partial(torch.cdist, p=2), randn(2, 3, 4), randn(5, 4)),
    (partial(torch.cdist, p=inf), randn(3, 4), randn(5, 4)),
    (partial(torch.cdist, p=0), randint(2, 3, 4).float(), randint(2, 5, 4).float()),
    (partial(F.pdist, p=1.5), randn(5, 3)),
)
def test_distances(case):
    assert_lowered(*case)
