"""`flex_attention` against the dense formula. The CPU has no backward pass for it."""

import functools

import pytest
import torch
from helpers import assert_close, assert_same_as_cpu, counted, cpu_only, run_python, using_plan
from plans import IS_IN_DEVICE_MEMORY
from torch.nn.attention.flex_attention import (
    AuxRequest,
    BlockMask,
    create_block_mask,
    create_mask,
    flex_attention,
)
from torch.utils.checkpoint import checkpoint

import torch_xla

LENGTH = 400  # With two entries of four heads, long enough for blocks to be skipped.


def operands(batch=2, heads=4, key_heads=4, queries=LENGTH, keys=LENGTH, value_width=8, **options):
    shapes = (heads, queries, 8), (key_heads, keys, 8), (key_heads, keys, value_width)
    return [torch.randn(batch, *shape, requires_grad=True, **options) for shape in shapes]


def formula(query, key, value, score_mod=None, mask_mod=None):
    """The output and the log-sum-exp. Here the two functions get indices that broadcast."""
    key, value = (x.repeat_interleave(query.size(1) // x.size(1), 1) for x in (key, value))
    scores = query @ key.mT / query.size(3) ** 0.5
    indices = torch.meshgrid(*map(torch.arange, scores.shape), indexing="ij")
    scores = score_mod(scores, *indices) if score_mod else scores
    scores = torch.where(mask_mod(*indices), scores, -torch.inf) if mask_mod else scores
    return torch._safe_softmax(scores, 3) @ value, scores.logsumexp(3)


def attend(query, key, value, score_mod=None, mask_mod=None, flex=flex_attention, block=128):
    if query.is_cpu:
        return formula(query, key, value, score_mod, mask_mod)
    sizes = *query.shape[:3], key.size(2)
    mask = mask_mod and create_block_mask(mask_mod, *sizes, query.device, block)
    output, aux = flex(
        query, key, value, score_mod, mask, enable_gqa=True, return_aux=AuxRequest(lse=True)
    )
    return output, aux.lse


def window(b, h, i, j):
    return (i >= j) & (i - j < 50)


def window_and_sinks(b, h, i, j):
    return window(b, h, i, j) | (j < 4)


def by_entry_and_head(b, h, i, j):
    return (i >= j) & (i - j < 20 + 130 * b) & (j >= 130 * (h // 3))


def test_a_causal_score_mod_is_causal_attention(device):
    x = torch.randn(1, 2, 16, 16)
    want = torch.nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True)
    x = x.to(device)
    got = flex_attention(x, x, x, lambda s, b, h, i, j: torch.where(i >= j, s, -torch.inf))
    assert_close(got, want)


@pytest.mark.parametrize(
    ("mask_mod", "block", "sizes"),
    [
        (window, 128, {}),
        (window_and_sinks, (48, 32), {"key_heads": 2}),
        (by_entry_and_head, 128, {"key_heads": 2}),
        (window, (256, 64), {"value_width": 4, "keys": 330, "dtype": torch.float64}),
    ],
)
def test_block_masks_skip_work(mask_mod, block, sizes):
    inputs = operands(**sizes)
    assert_same_as_cpu(lambda *x: attend(*x, mask_mod=mask_mod, block=block)[0], *inputs)
    share = 1 if IS_IN_DEVICE_MEMORY else 0.85  # There the tiles are all of one size.
    assert 0 < counted("FlexAttentionScores") < 2 * share * 8 * LENGTH * inputs[1].size(2)


@pytest.mark.parametrize(
    ("name", "is_modified"), [("wait", True), ("device", False), ("device", True)]
)
def test_other_plans(name, is_modified):
    def run(query, key, value, slopes):
        score_mod = (lambda s, b, h, i, j: s + slopes[h] * (j - i) / 50) if is_modified else None
        return attend(query, key, value, score_mod, window)[0]

    with using_plan("device" if IS_IN_DEVICE_MEMORY else name):
        assert_same_as_cpu(run, *operands(key_heads=2), torch.rand(4, requires_grad=True))


@pytest.mark.parametrize("backend", [None, "inductor", "openxla"])
def test_captured_tensors_and_the_log_sum_exp_have_gradients(backend):
    flex = torch.compile(flex_attention, backend=backend) if backend else flex_attention

    def run(query, key, value, table, cap, documents):
        bias = table * 2

        def score_mod(score, b, h, i, j):
            return cap * torch.tanh(score / cap) + bias[h, (i - j).abs()]

        def mask_mod(b, h, i, j):
            return documents[b, i] == documents[b, j]

        return attend(query, key, value, score_mod, mask_mod, flex)

    table, cap = torch.randn(4, LENGTH), torch.tensor(3.0)
    documents = torch.arange(LENGTH) // torch.tensor([[100], [150]])
    inputs = [*operands(key_heads=1), table, cap]
    assert_same_as_cpu(run, *(x.double().requires_grad_() for x in inputs), documents)


@pytest.mark.parametrize("score_mod", [None, lambda s, b, h, i, j: s + (i - j).log()])
def test_a_query_that_sees_no_key(device, score_mod):
    def mask_mod(b, h, i, j):
        return (i > j) & (i > 140)

    inputs = operands()
    assert_close(
        *(attend(*[x.to(d) for x in inputs], score_mod, mask_mod) for d in (device, "cpu"))
    )
    assert_same_as_cpu(lambda *x: attend(*x, score_mod, mask_mod)[0], *inputs)


def test_a_query_whose_scores_all_get_a_huge_penalty():
    def score_mod(score, b, h, i, j):
        return score + torch.where(i > j + 3, 0, torch.where(h < 2, -1e9, -3e38))

    assert_same_as_cpu(lambda *x: attend(*x, score_mod)[0], *operands(queries=9, keys=12))


def test_shared_keys_other_strides_and_checkpointing():
    def run(query, key, value):
        function = functools.partial(attend, mask_mod=by_entry_and_head)
        return checkpoint(function, query.mT, key[:1], value[:1], use_reentrant=False)[0]

    assert_same_as_cpu(run, torch.randn(2, 4, 8, LENGTH, requires_grad=True), *operands()[1:])


def test_the_largest_scores(device):
    query, key, value = operands(queries=5, keys=7)
    moved = (x.to(device) for x in (query, key, value))
    _, aux = flex_attention(*moved, scale=1, return_aux=AuxRequest(max_scores=True))
    assert_close(aux.max_scores, (query @ key.mT).amax(3))


def test_autocast(device):
    inputs = operands()
    with torch.autocast("xla"):
        output, _ = attend(*(x.to(device) for x in inputs), mask_mod=window)
        got = torch.autograd.grad(output.sum(), inputs)
    assert output.dtype == torch.bfloat16
    want = torch.autograd.grad(formula(*inputs, mask_mod=window)[0].sum(), inputs)
    assert all((a - b).norm() < 0.02 * b.norm() for a, b in zip(got, want, strict=True))


def test_a_compiled_function_follows_each_list_of_blocks(device):
    @torch.compile(backend="openxla")
    def run(query, key, value, mask):
        return flex_attention(query, key, value, block_mask=mask)

    inputs = [x.detach() for x in operands()]
    for shift in (0, 0, 0, 1):
        columns = (torch.arange(4)[:, None] + torch.arange(4) + shift) % 4
        lists = (x.int()[None, None].to(device) for x in (torch.ones(4), columns))
        mask = BlockMask.from_kv_blocks(*lists, BLOCK_SIZE=100)
        want, _ = formula(*inputs, None, lambda b, h, i, j, n=shift: (i // 100 + n) % 4 == j // 100)
        assert_close(run(*(x.to(device) for x in inputs), mask), want)


def test_a_mask_that_is_made_within_a_full_graph(device):
    inputs = [x.detach() for x in operands()]
    run = torch_xla.compile(lambda *x: attend(*x, mask_mod=window), full_graph=True)
    assert_close(run(*(x.to(device) for x in inputs)), formula(*inputs, mask_mod=window))


def test_create_mask(device):
    sizes = 2, 4, 30, 40
    assert_close(*(create_mask(by_entry_and_head, *sizes, d) for d in (device, "cpu")))


def test_keys_without_values_are_refused(device):
    query, key, value = (x.to(device) for x in operands(queries=3, keys=3))
    with pytest.raises(RuntimeError, match="value of shape"):
        flex_attention(query, key, value[:, :, :2])


@cpu_only  # A GPU's peak is that of its compiler, which tries kernels out.
def test_a_long_window_stores_no_scores():
    run_python("""
        import torch, torch_xla
        import torch_xla.core.xla_model as xm
        from torch.nn.attention.flex_attention import create_block_mask, flex_attention

        heads, length, window = 8, 4096, 1024
        visible = heads * length * window * 4
        mask_mod = lambda b, h, i, j: (i >= j) & (i - j < window)
        mask = create_block_mask(mask_mod, None, None, length, length, "cpu").to("xla")
        x = torch.randn(1, heads, length, 8).to("xla").requires_grad_()
        for score_mod in (None, lambda s, b, h, i, j: s.tanh()):
            flex_attention(x, x, x, score_mod, mask).sum().backward()
            assert x.grad.isfinite().all()
            assert xm.get_memory_info()["peak_bytes_used"] < visible / 3, xm.get_memory_info()
    """)
