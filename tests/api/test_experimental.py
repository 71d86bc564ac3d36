"""The layers, ops and wrappers of `torch_xla.experimental`."""

import copy
import types

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_close, assert_same_as_cpu, counted, fallbacks
from torch import nn

import torch_xla
from torch_xla.experimental.assume_pure import PureModule, assume_pure
from torch_xla.experimental.custom_kernel import repeat_with_fixed_output_size
from torch_xla.experimental.pytreeify import pytreeify
from torch_xla.experimental.xla_quantized_matmul import XlaQuantizedLinear


@pytest.mark.parametrize("has_gradients", [False, True])
def test_a_pure_function_is_recorded_once_for_each_kind_of_arguments(has_gradients, device):
    calls = []

    def function(parts, scale):
        calls.append(scale)
        return {"y": (parts[0] @ parts[1]).tanh() * scale, "scale": scale}

    pure = assume_pure(function)
    for rows, scale, is_new in [(2, 1, True), (2, 1, False), (3, 1, True), (2, 0.5, True)] * 2:
        parts = [torch.randn(n, 4, requires_grad=True) for n in (rows, 4)]
        moved = [x.detach().to(device).requires_grad_() for x in parts]
        want = function(parts, scale)
        calls.clear()
        with torch.set_grad_enabled(has_gradients):
            got = pure(moved, scale=scale)
        assert is_new or not calls
        assert_close(got["y"], want["y"])
        assert got["scale"] == scale
        if has_gradients:
            gradients = torch.autograd.grad(got["y"].sum(), moved)
            assert_close(gradients, torch.autograd.grad(want["y"].sum(), parts))
    assert not calls and counted("DynamoReplay") >= 5


def test_a_pure_module_trains_and_follows_its_mode(device):
    stock = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
    models = {"cpu": stock, device: copy.deepcopy(PureModule(copy.deepcopy(stock))).to(device)}
    batches, results = torch.randn(3, 8, 4), []
    for place, model in models.items():
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for x in batches.to(place):
            optimizer.zero_grad()
            (model(x) - x).square().mean().backward()
            optimizer.step()
        results.append([model.eval()(x), *model.state_dict().values()])
    assert_close(results[1], results[0])


@pytest.mark.parametrize("has_gradients", [False, True])
def test_a_pure_function_may_hide_its_results_in_an_object(has_gradients, device):
    pure = assume_pure(lambda x: types.SimpleNamespace(y=x * 2))
    with torch.set_grad_enabled(has_gradients), pytest.warns(match="SimpleNamespace"):
        results = [pure(torch.full((1,), n).to(device)).y.item() for n in (1.0, 2.0, 3.0)]
    assert results == [2, 4, 6]


def test_a_pure_function_tells_the_zeros_apart(device):
    pure, x = assume_pure(torch.copysign), torch.ones(1, device=device)
    with torch.no_grad():
        assert [pure(x, zero).item() for zero in (0.0, -0.0)] == [1, -1]


def test_a_pure_function_draws_afresh_or_from_its_seed(device):
    x = torch.ones(64, device=device)
    plain, seeded = assume_pure(F.dropout), assume_pure(F.dropout, add_rng_seed_argument=True)
    assert len({tuple(plain(x).tolist()) for _ in range(3)}) == 3
    first, other, again = (seeded(x, rng_seed=seed).tolist() for seed in (1, 2, 1))
    assert first == again != other


@pytest.mark.parametrize("has_gradients", [False, True])
def test_a_function_that_reads_a_value_still_gives_the_right_one(has_gradients, device, recwarn):
    pure = assume_pure(lambda x: x + 1 if x.sum() > 0 else x - 1)
    with torch.set_grad_enabled(has_gradients):
        results = [pure(torch.full((1,), n).to(device)).item() for n in (2.0, -2.0, 2.0)]
    assert results == [3, -3, 3]


@pytest.mark.parametrize("block_size", [-1, 16])
@pytest.mark.parametrize("is_symmetric", [False, True])
def test_a_quantized_layer_multiplies_by_its_weights(block_size, is_symmetric, device, plan):
    blocks = 64 // block_size if block_size > 0 else 1
    codes = torch.randint(-127, 128, (24, blocks, 64 // blocks), dtype=torch.int8)
    scales, zeros = torch.rand(24, blocks, 1) / 127, torch.randn(24, blocks, 1) * (not is_symmetric)
    parts = [codes, scales] if is_symmetric else [codes, scales, zeros]
    layer = XlaQuantizedLinear(64, 24, is_symmetric, block_size)
    layer.load_quantized_weight(
        *(x.permute(1, 2, 0).squeeze(1) if block_size > 0 else x.squeeze() for x in parts)
    )
    x = torch.randn(2, 5, 64)
    assert_close(layer.to(device)(x.to(device)), F.linear(x, (codes * scales - zeros).flatten(1)))
    assert not fallbacks()


def test_quantized_activations_lose_at_most_half_a_step(device):
    x, w = torch.randn(5, 64), torch.randint(-127, 128, (24, 64), dtype=torch.int8)
    x[0] = 0
    arguments = [each.to(device) for each in (x, w, torch.ones(24))]
    got = torch.ops.xla.quantized_matmul(*arguments, quantize_activation=True).cpu()
    step = x.abs().amax(1, keepdim=True) / 127
    assert ((got - x @ w.float().T).abs() <= step / 2 * w.float().abs().sum(1)).all()
    with pytest.raises(ValueError, match=r"weight must have shape \(24, 64\)"):
        torch.ops.xla.quantized_matmul(x, w.T, torch.ones(24))


@pytest.mark.parametrize(("length", "want"), [(3, [2, 2, 3]), (7, [2, 2, 3, 3, 3, 4, 4])])
def test_a_repeat_of_fixed_size_reads_nothing(length, want, device):
    x, repeats = torch.tensor([[1, 2, 3, 4], [0, 2, 3, 0]]).to(device)
    result = repeat_with_fixed_output_size(x, repeats, length)
    assert not counted("CachedCompile") + counted("UncachedCompile")
    assert result.tolist() == want


def test_an_autograd_function_takes_and_gives_nests():
    @pytreeify
    class Both(torch.autograd.Function):
        @staticmethod
        def forward(ctx, pair, factor):
            ctx.factor = factor
            return {"sum": pair[0] + pair[1], "scaled": pair[0] * factor}

        @staticmethod
        def backward(ctx, given):
            return [given["sum"] + given["scaled"] * ctx.factor, given["sum"]], None

    pair = [torch.ones(1, device="xla", requires_grad=True) for _ in range(2)]
    sum(Both.apply(pair, 3).values()).backward()
    assert [x.grad.item() for x in pair] == [4, 1]


def test_a_compiled_function_may_ask_for_donation():
    @torch.compile(backend="openxla", fullgraph=True)
    def double(x):
        torch.ops.xla.dynamo_set_buffer_donor_(x, True)
        return x.mul_(2) + 1

    assert_same_as_cpu(lambda x: [double(x), x], torch.randn(3))


def test_eager_mode_tells_what_it_was():
    with torch_xla.experimental.eager.eager_mode_context(True) as before:
        assert not before and torch_xla.experimental.is_eager_mode()
