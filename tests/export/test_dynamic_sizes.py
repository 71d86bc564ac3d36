"""One export does what the model does at all its sizes, and refuses the others."""

import json
import os
import re

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_close, compiles
from torch import nn
from torch.export import Dim

from export.exporting import export_dynamic
from torch_xla.stablehlo import StableHLOExportOptions, StableHLOGraphModule

N = Dim("n", min=1)
# Each takes 3 x n, and has a number that depends on n in another way.
CASES = {
    "divisors": lambda x: (x.mean(), x.var(1), x / x.shape[1] ** 0.5),
    "reshapes": lambda x: (x.t().reshape(-1), torch.cat([x, x + 1, x], 1).view(9, -1)),
    "slices": lambda x: (x[:, -1], F.pad(x, (1, 2)), x.flip(1)),
    "parity": lambda x: F.pad(x, (2, 2))[:, ::2],
    "positions": lambda x: (torch.arange(x.shape[1]) + x.shape[1], (x.t() @ x).tril()),
    "windows": lambda x: (x.cumsum(1), F.max_pool1d(F.pad(x, (3, 3)), 3, 2)),
    "gathers": lambda x: (x[torch.tensor([2, 0])], x.gather(1, x.argsort(1))),
    "scales": lambda x: F.interpolate(x[None], scale_factor=2.0, mode="linear", align_corners=True),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.filterwarnings("ignore:var")
def test_ops(name):
    module = export_dynamic(CASES[name], (torch.randn(3, 6), {1: Dim.DYNAMIC if 0 else N}))
    for n in (1, 3, 258):
        x = torch.randn(3, n)
        assert_close(module(x), CASES[name](x))
