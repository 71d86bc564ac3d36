"""Fused optimizers and loss scaling."""

from functools import partial

import pytest
import torch

from lowering.tables import INF, NAN, assert_precise, cases, randn

WEIGHTS = [randn(3, 4).detach(), randn(5).detach()]


def train(optimizer_type, *weights, found_inf=None, **options):
    """Takes three steps, and returns all that they may write."""
    optimizer = optimizer_type(weights, lr=0.1, fused=True, **options)
    for step in range(3):
        for weight in weights:
            weight.grad = (weight + step).sin()
        if found_inf is not None and step == 1:
            optimizer.grad_scale = weights[0].new_full((), 4)
            optimizer.found_inf = weights[0].new_full((), found_inf)
        optimizer.step()
    return weights, [weight.grad for weight in weights], list(optimizer.state.values())


@cases(
    adam=partial(train, torch.optim.Adam, weight_decay=0.1),
    adam_amsgrad=partial(train, torch.optim.Adam, amsgrad=True, maximize=True, betas=(0.3, 0.5)),
    adamw=partial(train, torch.optim.AdamW),
    adamw_scaled=partial(train, torch.optim.AdamW, found_inf=0),
    adamw_overflowed=partial(train, torch.optim.AdamW, found_inf=1),
    sgd=partial(train, torch.optim.SGD, weight_decay=0.1),
    sgd_dampened=partial(train, torch.optim.SGD, momentum=0.9, dampening=0.2, found_inf=0),
    sgd_nesterov=partial(train, torch.optim.SGD, momentum=0.9, nesterov=True, maximize=True),
    adagrad=partial(train, torch.optim.Adagrad, lr_decay=0.1, weight_decay=0.1),
)
def test_fused_step(case):
    assert_precise(case, *WEIGHTS)


@pytest.mark.parametrize("last", [1.0, INF, NAN])
def test_unscale(last):
    def unscale(found, factor, *grads):
        torch._amp_foreach_non_finite_check_and_unscale_(grads, found, factor)
        return found, grads

    assert_precise(unscale, torch.zeros(1), torch.tensor(0.25), WEIGHTS[0], torch.tensor([2, last]))


@pytest.mark.parametrize(
    ("scale", "streak", "found"), [(8, 0, 0), (8, 2, 0), (8, 2, 1), (3e38, 2, 0)]
)
def test_update_scale(scale, streak, found):
    def update(scale, streak, found):
        return torch._amp_update_scale_(scale, streak, found, 2.0, 0.5, 3), streak

    assert_precise(
        update, torch.tensor(float(scale)), torch.tensor(streak).int(), torch.tensor([float(found)])
    )
