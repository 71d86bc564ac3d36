"""Weights that stay as they are get packed once, which no result or reader can tell."""

import copy

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_identical, counted, using_plan, using_settings, using_threads
from torch import nn

import torch_xla
import torch_xla.core.xla_model as xm

LAYERS = {
    "linear": (lambda: nn.Linear(1100, 192), (50, 1100)),
    "few_rows": (lambda: nn.Linear(700, 64), (5, 700)),
    "many_rows": (lambda: nn.Linear(96, 128), (700, 96)),
    "pointwise": (lambda: nn.Conv2d(256, 128, 1), (1, 256, 7, 7)),
    "strided": (lambda: nn.Conv2d(40, 64, 3, 2), (2, 40, 15, 15)),
    "grouped": (lambda: nn.Conv1d(64, 128, 5, groups=2), (2, 64, 33)),
    "winograd": (lambda: nn.Conv2d(150, 192, 3, padding=1), (1, 150, 14, 14)),
    "channels_last": (
        lambda: nn.Conv2d(32, 64, 3).to(memory_format=torch.channels_last),
        (2, 32, 30, 30),
    ),
}


@pytest.fixture(autouse=True)
def _tuned():
    with using_plan("wait"), using_settings(LAZULI_DISABLE="library_products"):
        yield


@torch.no_grad()
def serve(model, x, times=4):
    x = x.to("xla")
    return [model(x).cpu() for _ in range(times)]


def packed_layer():
    layer = nn.Linear(128, 256)
    moved, x = copy.deepcopy(layer).to("xla"), torch.randn(32, 128)
    serve(moved, x)
    assert counted("WeightsPacked") == 1
    return layer, moved, x


@pytest.mark.parametrize("threads", [1, 3, 8])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", LAYERS)
def test_packing_changes_no_bit(name, dtype, threads):
    make, shape = LAYERS[name]
    layer, x = make().to(dtype), torch.randn(shape).to(dtype)
    moved = copy.deepcopy(layer).to("xla")
    with using_threads(threads):
        first, *later = serve(moved, x)
    assert (counted("WeightsPacked"), counted("WeightsUnpacked")) == (1, 0)
    assert_identical(later, [first] * 3)
    assert_identical(moved.weight, layer.weight)
    want = layer.double()(x.double()).detach().to(dtype)
    torch.testing.assert_close(first, want, atol=1e-5, rtol=2**-7 if dtype.itemsize == 2 else 1e-5)


def test_winograd_falls_back_on_the_same_panels():
    make, shape = LAYERS["winograd"]
    layer, x = make(), torch.randn(shape)
    x[0, 3, 5, 5] = torch.inf
    got = serve(copy.deepcopy(layer).to("xla"), x)[-1]
    torch.testing.assert_close(got, layer(x), atol=1e-4, rtol=1e-4)
    assert counted("WeightsPacked") == 1


def test_a_model_is_not_held_twice():
    model = nn.Sequential(*(nn.Linear(1024, 1024) for _ in range(8))).to("xla")
    before = xm.get_memory_info()["bytes_used"]
    serve(model, torch.randn(16, 1024))
    assert counted("WeightsPacked") == 8
    assert xm.get_memory_info()["bytes_used"] - before < 1 << 20


@pytest.mark.parametrize(
    "use",
    [
        lambda w, x: w[3, 5:9] * 2,
        lambda w, x: w.sum(0),
        lambda w, x: F.linear(x[:1], w),
        lambda w, x: F.linear(x, w[:128]),
        lambda w, x: F.linear(x, w) @ w,
        lambda w, x: F.linear(x, w.view(-1)[: 256 * 128].view(128, 256).t()),
        lambda w, x: F.linear(w, w),
        lambda w, x: F.embedding(torch.tensor([9, 2], device=w.device), w),
        lambda w, x: F.linear(x, w.mul_(2)),
        lambda w, x: F.linear(x, w.copy_(x[:1])),
        lambda w, x: w.index_copy_(0, torch.tensor([7], device=w.device), x[:1]),
        lambda w, x: copy.deepcopy(w),
    ],
)
@torch.no_grad()
def test_any_other_use_finds_the_weights(use):
    layer, moved, x = packed_layer()
    for _ in range(3):
        got, want = use(moved.weight, x.to("xla")), use(layer.weight, x)
        torch.testing.assert_close(got.cpu(), want, atol=1e-4, rtol=1e-4)
    assert_identical(moved.weight, layer.weight)


def test_a_failed_step_leaves_them_as_they_were():
    layer, moved, x = packed_layer()
    with torch.no_grad(), pytest.raises(IndexError):
        y = moved(x.to("xla"))
        moved.weight.add_(y[y[0, :1].long() + 999, 0])
        y.cpu()
    assert_identical(moved.weight, layer.weight)


def test_weights_in_training_are_never_packed():
    model = nn.Sequential(nn.Linear(128, 128), nn.Linear(128, 128)).to("xla")
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for _ in range(6):
        loss = model(torch.randn(32, 128).to("xla")).square().mean()
        loss.item()
        loss.backward()
        optimizer.step()
        torch_xla.sync()
    assert counted("WeightsPacked") == 0


def test_two_uses_by_turns_do_not_keep_repacking():
    _, moved, x = packed_layer()
    for _ in range(30):
        serve(moved, x[:1], times=1)
        serve(moved, x, times=3)
    assert counted("WeightsPacked") == 1
    for _ in range(5):  # A rare other use does not stop it for good.
        serve(moved, x, times=40)
        serve(moved, x[:1], times=1)
    assert counted("WeightsPacked") == 6


@torch.no_grad()
def test_autocast_keeps_its_casts_until_the_weights_change():
    layer, x = nn.Linear(128, 256), torch.randn(32, 128)
    moved = copy.deepcopy(layer).to("xla")
    for changes in range(1, 3):
        with torch.autocast("cpu"):
            want = layer(x)
        got = serve(torch.autocast("xla")(moved), x)
        assert_identical(got, got[:1] * 4)
        torch.testing.assert_close(got[0], want, atol=1e-2, rtol=1e-2)
        assert counted("WeightsPacked") == changes
        layer.weight.neg_()
        moved.weight.neg_()
    assert_identical(moved.weight, layer.weight)
