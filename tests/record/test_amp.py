"""Autocast, loss scaling, and optimizers that skip a step on the device."""

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_same_as_cpu, fallbacks
from torch import nn

import torch_xla.debug.metrics as met
from torch_xla import amp

OPTIMIZERS = [
    ("SGD", {"momentum": 0.9, "dampening": 0.5, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.9, "nesterov": True, "maximize": True}),
    ("Adam", {"amsgrad": True}),
    ("AdamW", {"weight_decay": 0.1}),
]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_gives_the_cpus_answers(device, dtype):
    def run(device, context):
        torch.manual_seed(0)
        layer, x = nn.Linear(4, 3).to(device), torch.randn(5, 4).to(device)
        with context:
            y = layer(x)
            results = [y, torch.cat([y, y]), torch.cat([y, x], 1), F.mse_loss(y, x[:, :3])]
            results.append(x.double() @ x.double().t())
        results[3].backward()
        return [t.cpu() for t in (*results, layer.weight.grad, layer(x))]

    want = run("cpu", torch.autocast("cpu", dtype))
    assert want[0].dtype == dtype
    torch.testing.assert_close(run(device, amp.autocast(device, dtype=dtype)), want)


def train(device, optimizer_type, options, scaler):
    """The first and the fourth step overflow."""
    weight = torch.tensor([1.0, -2.0, 3.0], device=device, requires_grad=True)
    optimizer = optimizer_type([weight], lr=0.1, **options)
    for factor in (torch.inf, 1, 2, torch.nan, 3, 1):
        optimizer.zero_grad()
        scaler.scale(weight.square().sum() * factor).backward()
        scaler.step(optimizer)
        scaler.update()
    return weight


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
def test_syncfree_skips_the_steps_that_eager_does_without_a_read(device, plan, name, options):
    eager_scaler, scaler = torch.amp.GradScaler("cpu", 8, 2, 0.5, 2), amp.GradScaler(8, 2, 0.5, 2)
    want = train("cpu", getattr(torch.optim, name), options, eager_scaler)
    met.clear_all()
    got = train(device, getattr(amp.syncfree, name), options, scaler)
    assert met.counter_value("aten::_local_scalar_dense") is None
    torch.testing.assert_close(got.cpu(), want)
    assert scaler.get_scale() == eager_scaler.get_scale()


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("make_scaler", [amp.GradScaler, lambda: torch.amp.GradScaler("xla")])
def test_scalers_work_with_stock_optimizers(device, make_scaler, fused):
    want = train("cpu", torch.optim.AdamW, {"fused": fused}, torch.amp.GradScaler("cpu"))
    got = train(device, torch.optim.AdamW, {"fused": fused}, make_scaler())
    torch.testing.assert_close(got.cpu(), want)


def test_use_zero_grad_steps_without_the_bad_gradient(device):
    want = train("cpu", torch.optim.SGD, {}, torch.amp.GradScaler("cpu"))
    got = train(device, torch.optim.SGD, {}, amp.GradScaler(use_zero_grad=True))
    torch.testing.assert_close(got.cpu(), want)


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS)
def test_steps_with_and_without_the_flag_can_be_mixed(device, name, options):
    weights = [torch.ones(3, device=where, requires_grad=True) for where in ("cpu", device)]
    stock = getattr(torch.optim, name)(weights[:1], lr=0.1, **options)
    ours = getattr(amp.syncfree, name)(weights[1:], lr=0.1, **options)
    for flag in (None, 5.0, 0.0, None):
        for weight in weights:
            weight.grad = weight.detach() * 2
        ours.step(found_inf=None if flag is None else torch.tensor(flag, device=device))
        if not flag:
            stock.step()
    torch.testing.assert_close(weights[1].cpu(), weights[0])
    with pytest.raises(ValueError, match="scalar"):
        ours.step(found_inf=torch.zeros(2, device=device))


@pytest.mark.parametrize("name", ["Adam", "AdamW", "SGD", "Adagrad"])
@pytest.mark.parametrize("is_scaled", [False, True])
def test_gradients_in_one_buffer_are_applied_within_the_step(plan, name, is_scaled):
    """As `fully_shard` and the buckets of `DistributedDataParallel` leave them."""

    def update(buffer, *weights):
        for weight, part in zip(weights, buffer.split([6, 0, 4]), strict=True):
            weight.grad = part.view_as(weight)
        optimizer = getattr(torch.optim, name)(weights, lr=0.1, weight_decay=0.1, fused=True)
        found, factor = buffer.new_zeros(()), buffer.new_full((), 0.5)
        if is_scaled:
            optimizer.grad_scale, optimizer.found_inf = factor, found
        for _ in range(2):
            torch._amp_foreach_non_finite_check_and_unscale_(
                [x.grad for x in weights], found, factor
            )
            optimizer.step()
        buffer[0] = torch.inf
        torch._amp_foreach_non_finite_check_and_unscale_([x.grad for x in weights], found, factor)
        return found

    assert_same_as_cpu(update, torch.randn(10), torch.randn(2, 3), torch.randn(0), torch.randn(4))
    assert fallbacks() == []
