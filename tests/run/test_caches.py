"""A cache that is written at a position from the device is not copied, and survives an error."""

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_identical, counted, using_plan

import torch_xla
import torch_xla.debug.metrics as met


def by_index_copy(cache, position, x):
    cache.index_copy_(2, position, x)


def by_subscript(cache, position, x):
    cache[:, :, position] = x


@pytest.fixture(params=[by_index_copy, by_subscript])
def write(request):
    with using_plan("wait"):
        met.clear_all()
        yield request.param


def make_caches(count, dtype=torch.float32):
    caches = [torch.randn(1, 2, 256, 64).to(dtype) for _ in range(count)]
    return caches, [cache.to("xla") for cache in caches]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_each_token_is_written_in_place(write, dtype):
    both = make_caches(3, dtype)
    for caches in both:
        position = torch.zeros(1, dtype=torch.long, device=caches[0].device)
        for _ in range(4):
            position += 5
            for cache in caches:
                write(cache, position, cache[:, :, :1] * 2)
            torch_xla.sync()
    assert_identical(both[1], both[0])
    assert counted("SlicesSaved") == 4 * 3


@pytest.mark.parametrize("bad", [0, 1, 2])
def test_an_error_keeps_the_writes_before_it_and_makes_none_after(write, bad):
    def step(caches):
        for i, cache in enumerate(caches):
            position = torch.full([1], 999 if i == bad else 7, device=cache.device) + 0
            write(cache, position, cache[:, :, 7:8] + 1)  # A second run would add 1 again.
        caches[-1].cpu()

    both = make_caches(3)
    for caches in both:
        with pytest.raises(IndexError):
            step(caches)
    assert_identical(both[1], both[0])
    assert counted("SlicesSaved") == bad + 1


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 1, 3, 2), (2, 0, 1, 3), (3, 2, 1, 0)])
@pytest.mark.parametrize(
    "subscript",
    [
        lambda rows, places: (slice(None), slice(None), places),
        lambda rows, places: (rows, slice(None), places),
        lambda rows, places: (slice(None), rows[:, None] % 2, places.int()),
        lambda rows, places: (..., places),
    ],
)
def test_slices_of_any_layout_are_put_back_after_an_error(subscript, order):
    def step(cache):
        rows, places = (torch.tensor(x, device=cache.device) + 0 for x in ([2, 0], [-3, 9]))
        index = subscript(rows, places)
        cache[index] = cache[index] + 1  # A second run would add 1 again.
        cache[rows + 99].cpu()

    eager = torch.empty_permuted((3, 2, 96, 32), order).normal_()
    ours = eager.to("xla")
    with using_plan("wait"):
        met.clear_all()
        for cache in (eager, ours):
            with pytest.raises(IndexError):
                step(cache)
    assert_identical(ours, eager)
    assert counted("SlicesSaved") == 1


def test_an_earlier_copy_keeps_its_value(write):
    both = make_caches(2)
    results = []
    for first, second in both:
        position, before = torch.ones(1, dtype=torch.long, device=first.device), first.clone()
        for cache in (first, first, second):
            write(cache, position, cache[:, :, 1:2] * 3)
        results.append([before, first, second])
    assert_identical(results[1], results[0])


def test_attention_reads_the_cache_where_the_program_repeats_its_heads(write):
    def step(keys, values):
        position = torch.full([1], 9, device=keys.device)
        query = keys[:, :, :3].reshape(1, 6, 1, 64) + 0
        for cache in (keys, values):
            write(cache, position, cache[:, :, :1] * 2)
        repeated = (x[:, :, None].expand(1, 2, 3, 256, 64).flatten(1, 2) for x in (keys, values))
        mask = torch.arange(256, device=keys.device) <= position
        return F.scaled_dot_product_attention(query, *repeated, mask[None, None, None])

    want, got = (step(*caches) for caches in make_caches(2))
    torch.testing.assert_close(got.cpu(), want)
    assert (counted("HeadsShared"), counted("HeadsRepeated")) == (2, 0)
