"""A cache that grows by `cat` is added to in place, and each earlier value of it stays intact."""

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_identical, counted, using_settings


@pytest.fixture(autouse=True)
def _our_products():
    with using_settings(LAZULI_DISABLE="library_products"):
        yield


def fused(query, keys, values):
    return F.scaled_dot_product_attention(query, keys, values, enable_gqa=True)


def by_hand(query, keys, values):
    return (query[:, :3] @ keys.mT / 8).softmax(-1) @ values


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
@pytest.mark.parametrize("attend", [fused, by_hand])
def test_tokens_are_added_in_place(attend, dtype, batch):
    ours, eager = (Decoder(device, attend, dtype, batch) for device in ("xla", "cpu"))
    tolerance = 1e-5 if dtype == torch.float32 else 2e-2
    torch.testing.assert_close(ours.decode(120), eager.decode(120), atol=tolerance, rtol=0)
    assert counted("CachesGrownInPlace") > 2 * 80
    assert_identical(ours.cache, eager.cache)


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
