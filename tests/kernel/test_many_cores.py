"""How work is divided among 64 threads. Nothing here is timed, so the cores need not be there."""

import pytest
import torch
import torch.nn.functional as F
from helpers import counted, using_plan, using_settings, using_threads

import torch_xla.debug.metrics as met


def on_64_threads(function, *inputs):
    """Checks the result, and gives the number of threads that each parallel round had."""
    want, moved = function(*inputs), [x.to("xla") for x in inputs]
    with using_plan("wait"), using_settings(LAZULI_DISABLE="library_products"), using_threads(64):
        met.clear_all()
        got = function(*moved).cpu()
    tolerance = (1e-5 if want.itemsize == 4 else 1e-2) * want.abs().max().item()
    torch.testing.assert_close(got, want, atol=tolerance, rtol=0)
    return 1 + counted("WorkersWoken") / max(counted("ParallelRounds"), 1)


def test_many_rows_share_one_packed_copy_of_the_weights():
    weights = torch.randn(768, 768)
    assert on_64_threads(F.linear, torch.randn(2048, 768), weights) > 32
    assert counted("SharedPanelBytes") == weights.nbytes


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("rows", [1, 128])
def test_few_rows_divide_the_weights(rows, dtype):
    x, weights = torch.randn(rows, 1024).to(dtype), torch.randn(4096, 1024).to(dtype)
    assert on_64_threads(F.linear, x, weights) >= 32
    assert counted("SharedPanelBytes") == 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_small_layer_is_read_by_many_cores(dtype):
    x, weights = torch.randn(1, 576).to(dtype), torch.randn(4, 570, 576).to(dtype)
    assert on_64_threads(lambda x, all: torch.cat([F.linear(x, w) for w in all]), x, weights) >= 16


def test_a_small_result_divides_its_terms():
    assert on_64_threads(torch.mm, torch.randn(64, 40_000), torch.randn(40_000, 64)) > 32


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_decoding_divides_the_keys(dtype):
    query = torch.randn(1, 16, 1, 64).to(dtype)
    keys, values = torch.randn(2, 1, 2, 8191, 64).to(dtype)
    mask = torch.rand(1, 16, 1, 8191) > 0.1
    mask[:, :, :, 5000:] = False
    mask[:, 3] = False

    def attend(query, keys, values, mask):
        return F.scaled_dot_product_attention(query, keys, values, mask, enable_gqa=True)

    on_64_threads(attend, query, keys, values, mask)
    assert counted("SplitAttentions") == 1
    assert counted("WorkersWoken") >= 63


def test_parts_of_the_keys_count_by_their_sizes_under_a_huge_mask():
    query, keys = torch.ones(1, 1, 24, 64), torch.ones(1, 1, 2100, 64)
    values = torch.linspace(0, 100, 2100)[:, None] * keys
    mask = torch.full([1, 1, 24, 2100], torch.finfo(torch.float32).min)
    on_64_threads(F.scaled_dot_product_attention, query, keys, values, mask)
    assert counted("SplitAttentions") == 1


def test_a_small_op_wakes_few_threads():
    assert on_64_threads(torch.sigmoid, torch.randn(1000)) == 1
    assert on_64_threads(F.linear, torch.randn(8, 256), torch.randn(256, 256)) <= 4
