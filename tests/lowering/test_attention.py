from functools import partial

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_same_as_cpu, fallbacks, layouts, using_plan, using_settings
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_leaves

import torch_xla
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


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_queries_that_a_finite_mask_hides_altogether(dtype):
    q, k, v = (torch.randn(2, 4, 192, 64).to(dtype) for _ in "qkv")
    mask = padding(torch.finfo(dtype).min, dtype)
    assert_lowered(attend, q, k, v, mask, compare=assert_close_in_norm)


def long_inputs(key_heads=4, value_width=16):
    """They have 2^25 scores and a sixth more, so that a loop takes the queries and leaves a few."""
    shapes = (2, 4, 2200, 16), (2, key_heads, 2230, 16), (2, key_heads, 2230, value_width)
    return [randn(*shape).detach().add(i).requires_grad_() for i, shape in enumerate(shapes)]


def assert_close_on_the_whole(got, want):
    for a, b in zip(tree_leaves(got), tree_leaves(want), strict=True):
        assert b is None or (a.detach().cpu() - b).float().norm() <= 1e-5 * b.float().norm()


@cases(
    causal=(partial(attend, is_causal=True, enable_gqa=True), *long_inputs(key_heads=2)),
    masked=(attend, *long_inputs(), randn(2, 1, 2200, 2230).detach()),
    padded=(attend, *long_inputs(), randn(2, 1, 1, 2230).detach()),
    learned_mask=(attend, *long_inputs(), randn(4, 2200, 2230)),
    learned_row=(attend, *long_inputs(value_width=8), randn(1, 2230)),
)
def test_long_attention_takes_a_block_of_queries_at_a_time(case):
    with using_plan("device"):
        assert_same_as_cpu(*case, compare=assert_close_on_the_whole)
    assert fallbacks() == [] and met.counter_value("AttentionLoopsLowered") >= 2


@pytest.mark.parametrize("long", [False, True])
def test_dropout_draws_what_the_formula_does(long):
    inputs = long_inputs(key_heads=2) if long else [randn(2, 4, 5, 8), *KEYS_AND_VALUES]

    def run():
        torch_xla.manual_seed(5)
        moved = [x.detach().to("xla").requires_grad_() for x in inputs]
        y = attend(*moved, dropout_p=0.3, is_causal=True, enable_gqa=True)
        grads = torch.autograd.grad(y.square().sum(), moved, create_graph=not long)
        second = () if long else torch.autograd.grad(grads[0].square().sum(), moved)
        return [x.detach().cpu() for x in (y, *grads, *second, torch.rand(3, device="xla"))]

    with using_plan("device"):
        got = run()
        assert (met.counter_value("xla::attention"), fallbacks()) == (1, [])
        with sdpa_kernel(SDPBackend.MATH):
            assert_close_on_the_whole(got, run())
        assert met.counter_value("xla::attention") == 1


def test_a_row_that_is_masked_by_large_numbers_gets_the_formulas_gradient():
    mask = torch.where(FIRST_ROW_BLIND, 0, torch.finfo().min).requires_grad_()
    for plan in ("xla", "aten"):
        with using_settings(LAZULI_MEMORY="device", LAZULI_PLAN=plan):
            assert_same_as_cpu(attend, randn(2, 2, 3, 8), *KEYS_AND_VALUES, mask)
    assert met.counter_value("xla::attention_backward") == 2


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("key_heads", [4, 2])
def test_gradients_have_the_formulas_strides(dtype, key_heads):
    def assert_same_layouts(got, want):
        assert layouts(got) == layouts(want)

    shapes = (2, 4, 3, 8), (2, key_heads, 6, 8), (2, key_heads, 6, 8), (3, 6)
    inputs = [randn(*shape, dtype=dtype) for shape in shapes]
    with using_plan("device"):
        assert_same_as_cpu(partial(attend, enable_gqa=True), *inputs, compare=assert_same_layouts)
