"""A cache that grows by `cat` is added to in place, and each earlier value of it stays intact."""

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_identical, counted, using_plan, using_settings


@pytest.fixture(autouse=True)
def _our_products():
    with using_settings(LAZULI_DISABLE="library_products"):
        yield


def fused(query, keys, values):
    return F.scaled_dot_product_attention(query, keys, values, enable_gqa=True)


def by_hand(query, keys, values):
    return (query[:, :3] @ keys.mT / 8).softmax(-1) @ values


def repeating(query, keys, values):
    repeated = (x.repeat_interleave(3, 1) for x in (keys, values))
    mask = torch.arange(keys.size(2), device=keys.device) >= 20
    return F.scaled_dot_product_attention(query, *repeated, mask[None, None, None])


class Decoder:
    def __init__(self, device, attend=fused, dtype=torch.float32, batch=1):
        self.random = torch.Generator().manual_seed(0)
        self.device, self.attend, self.dtype, self.batch = device, attend, dtype, batch
        self.cache = self.draw(3, 300), self.draw(3, 300)

    def draw(self, heads, length):
        x = torch.randn(self.batch, heads, length, 64, generator=self.random)
        return x.to(self.dtype).to(self.device)

    def decode(self, tokens):
        results = []
        for _ in range(tokens):
            self.cache = [torch.cat([old, self.draw(3, 1)], -2) for old in self.cache]
            results.append(self.attend(self.draw(9, 1), *self.cache).cpu())
        return results


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("attend", [fused, by_hand, repeating])
def test_tokens_are_added_in_place(attend, dtype, batch):
    ours, eager = (Decoder(device, attend, dtype, batch) for device in ("xla", "cpu"))
    tolerance = 1e-5 if dtype == torch.float32 else 2e-2
    torch.testing.assert_close(ours.decode(120), eager.decode(120), atol=tolerance, rtol=0)
    assert counted("CachesGrownInPlace") > 2 * 80
    assert counted("CachesCompacted") == counted("HeadsRepeated") == 0
    assert_identical(ours.cache, eager.cache)


@pytest.mark.parametrize(
    "attend",
    [
        lambda query, keys, values: fused(keys, keys, values),
        lambda query, keys, values: fused(query, keys, values + 1),
        lambda query, keys, values: fused(query[:, :3], keys[:, 3:6], values[:, 3:6]),
        lambda query, keys, values: fused(query / 0, keys, values),
    ],
)
def test_repeated_heads_are_there_for_whatever_needs_them(attend):
    def repeat_and_attend(query, *cache):
        return attend(query, *(x.repeat_interleave(3, 1) for x in cache))

    with using_plan("wait"):
        got, want = (Decoder(device, repeat_and_attend).decode(6) for device in ("xla", "cpu"))
    torch.testing.assert_close(got, want, equal_nan=True)


def test_repeated_heads_may_be_read_in_two_ways_at_once():
    def attend(query, x):
        once = x.cumsum(2).as_strided((2, 2, 1, 200, 64), (25600, 12800, 0, 64, 1))
        keys = once.clone(memory_format=torch.contiguous_format).flatten(1, 2)
        return F.scaled_dot_product_attention(query, keys, keys.transpose(0, 1))

    query, x = torch.randn(2, 2, 200, 64), torch.randn(2, 2, 200, 64) / 10
    with using_plan("wait"):
        got = attend(query.to("xla"), x.to("xla")).cpu()
    assert counted("HeadsShared") == counted("HeadsRepeated") == 1
    torch.testing.assert_close(got, attend(query, x))


@pytest.mark.parametrize("attend", [fused, repeating])
@pytest.mark.parametrize("is_read_first", [False, True])
def test_beam_search_moves_a_cache_once_for_each_token(attend, is_read_first):
    def search(device):
        decoder, results = Decoder(device, attend, batch=4), []
        for token in range(80):
            decoder.cache = [torch.cat([old, decoder.draw(3, 1)], -2) for old in decoder.cache]
            scores = attend(decoder.draw(9, 1), *decoder.cache)
            if is_read_first:
                scores = scores.cpu()
            beams = torch.tensor([token % 4, 2, 2, 0], dtype=torch.int32, device=device) + 0
            decoder.cache = [x.index_select(0, beams) for x in decoder.cache]
            results.append(scores.cpu())
        assert counted("CachesCompacted") == 0
        return results, decoder.cache

    (want, eager), (got, ours) = search("cpu"), search("xla")
    assert min(counted("CachesGrownInPlace"), counted("CachesReordered")) > 2 * 40
    with pytest.raises(IndexError):
        ours[0].index_select(0, torch.tensor([0, 3], device="xla") + 1).cpu()
    torch.testing.assert_close(got, want)
    assert_identical(ours, eager)


def test_two_continuations_of_one_prefix_do_not_meet():
    def branch(decoder):
        results = decoder.decode(60)
        prefix = decoder.cache
        results += decoder.decode(3)
        first, decoder.cache = decoder.cache, prefix
        results += decoder.decode(3)
        second, decoder.cache = decoder.cache, first
        results += decoder.decode(3)
        return results, [*prefix, *first, *second, *decoder.cache]

    (got, ours), (want, eager) = branch(Decoder("xla")), branch(Decoder("cpu"))
    assert counted("CachesGrownInPlace") > 0
    torch.testing.assert_close(got, want)
    assert_identical(ours, eager)


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.mul_(2),
        lambda x: x[:, :, 5:],
        lambda x: x[:, :, :-5],
        lambda x: x[torch.tensor([1, 1], device=x.device)],
        lambda x: x.index_select(2, torch.arange(x.size(2) - 1, -1, -1, device=x.device)),
        lambda x: x.view(2, 3, 64, -1).mT,
    ],
)
def test_a_cache_may_be_changed_between_tokens(change):
    def run(decoder):
        results = decoder.decode(60)
        decoder.cache = [change(x) for x in decoder.cache]
        return results + decoder.decode(5)

    got, want = (run(Decoder(device, batch=2)) for device in ("xla", "cpu"))
    assert counted("CachesGrownInPlace") > 0
    torch.testing.assert_close(got, want)
