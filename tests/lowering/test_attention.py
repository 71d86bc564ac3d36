from functools import partial

import torch
import torch.nn.functional as F

from lowering.tables import assert_lowered, cases, randn

attend = F.scaled_dot_product_attention
KEYS_AND_VALUES = randn(2, 2, 5, 8), randn(2, 2, 8, 5).detach().mT.contiguous().requires_grad_()
FIRST_ROW_BLIND = torch.ones(3, 5, dtype=torch.bool).tril(-1)


@cases(
    (attend, randn(2, 2, 3, 8), *KEYS_AND_VALUES),
    (partial(attend, is_causal=True, scale=0.2), randn(2, 2, 3, 8), *KEYS_AND_VALUES),
    (partial(attend, is_causal=True, enable_gqa=True), randn(2, 6, 7, 8), *KEYS_AND_VALUES),
    (attend, randn(2, 2, 3, 8), *KEYS_AND_VALUES, randn(2, 1, 3, 5).detach()),
    (attend, randn(2, 2, 3, 8), *KEYS_AND_VALUES, FIRST_ROW_BLIND),
)
def test_attention(case):
    assert_lowered(*case)
