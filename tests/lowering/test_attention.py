from functools import partial

import pytest
import torch
import torch.nn.functional as F

import torch_xla.debug.metrics as met
import torch_xla.runtime as xr
from lowering.tables import assert_close_in_norm, assert_lowered, cases, randn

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


def padding(fill, dtype):
    """The second sentence is padded on the left, so that its first queries see nothing."""
    seen = torch.ones(2, 1, 192, 192, dtype=torch.bool).tril()
    seen[1, :, :, :70] = False
    return seen if fill is None else torch.where(seen, 0, fill).to(dtype)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("mask", ["none", "causal", "bool", "lowest", "bias"])
@pytest.mark.parametrize(("heads", "key_heads", "width"), [(12, 12, 64), (9, 3, 64), (8, 2, 128)])
def test_attention_in_16_bits(dtype, mask, heads, key_heads, width):
    masks = {
        "bool": padding(None, dtype),
        "lowest": padding(torch.finfo(dtype).min, dtype),
        "bias": randn(1, heads, 192, 192, dtype=dtype).detach(),
    }

    def function(q, k, v, *bias):
        q, k, v = (x.transpose(1, 2) for x in (q, k, v))
        y = attend(q, k, v, *bias, is_causal=mask == "causal", enable_gqa=True)
        return y[:, :, 70:] if mask == "lowest" else y

    q, k, v = (torch.randn(2, 192, n, width).to(dtype) for n in (heads, key_heads, key_heads))
    inputs = [x.requires_grad_() for x in (q, k, v)] + ([masks[mask]] if mask in masks else [])
    assert_lowered(function, *inputs, compare=assert_close_in_norm)
    assert bool(met.counter_value("CudnnAttentionLowered")) == (xr.device_type() == "CUDA")
