"""The passes that rewrite a repeated graph. Each test compares with eager, and counts what ran."""

import copy
import random

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_same_as_cpu, assert_same_when_fused, using_plan, using_settings
from torch import nn
from torch.utils._pytree import tree_leaves

import torch_xla
import torch_xla.debug.metrics as met


def test_repeated_work_is_done_once():
    def twice(a, b):
        return (a @ b).sum(0), (a @ b).sum(1), (a[1:] @ b).sum(), (a[:-1] @ b).sum()

    assert assert_same_when_fused(twice, torch.randn(9, 9), torch.randn(9, 9))[1] == 3


def test_large_results_are_not_kept_for_a_distant_repetition():
    def far_apart(a):
        y = (a @ a).sum()
        for _ in range(20):
            y = y * 0.5
        return y + (a @ a).mean()

    assert assert_same_when_fused(far_apart, torch.randint(3, (200, 200)).float())[1] == 2


def shifted_difference(x):
    y = x.clone()
    y[:, 1:] -= x.clone()[:, :-1]
    return y


@pytest.mark.parametrize(
    "function",
    [
        shifted_difference,
        lambda x: (x * 2).add_((x * 2).t()),
        lambda x: x.relu().addmm_(x.relu(), x),
        lambda x: x.abs()[:, 1:].fmod_(x.abs()[:, :-1]),
        lambda x: x.neg().index_add_(0, torch.arange(299, -1, -1, device=x.device), x.neg()),
        lambda x: torch.cumsum(x.neg(), 0, out=x.neg().t()),
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int64])
def test_a_result_that_is_written_is_not_merged_with_its_twin(function, dtype):
    with using_plan("wait"):
        assert_same_as_cpu(function, torch.randint(1, 9, (300, 300)).to(dtype))


def test_equal_numbers_that_come_to_differ(device):
    x = torch.randn(50)
    on_device = x.to(device)
    for power in [2.0] * 12 + [3.0, 2.0]:
        got = (on_device * 2.0).sum() - (on_device * power).sum()
        assert got.item() == pytest.approx((2 - power) * x.sum().item(), abs=1e-4)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b, c: c + a @ b,
        lambda a, b, c: c.add_(a @ b),
        lambda a, b, c: ((a @ b).view(2, 10, 30) + c[0]).relu_(),
        lambda a, b, c: F.relu6(torch.addmm(c[1], a, b)),
        lambda a, b, c: torch.addmm(c, a, b, beta=0.5).relu(),
    ],
)
def test_a_product_takes_over_its_addition_and_clamp(function):
    inputs = torch.randn(20, 9), torch.randn(9, 30), torch.randn(20, 30)
    inputs[0][3, 3] = torch.nan
    assert assert_same_when_fused(function, *inputs) == (0, 1)


def test_a_product_that_is_needed_as_it_is_keeps_no_epilogue():
    def both(a):
        y = a @ a
        return y, y.relu(), a - (a @ a.T), torch.add(a, a.T @ a, alpha=2)

    assert assert_same_when_fused(both, torch.randn(9, 9)) == (3, 3)


@pytest.mark.parametrize(
    ("weight", "groups"), [((32, 32, 3, 3), 1), ((32, 1, 3, 3), 32), ((32, 16, 1, 2), 2)]
)
@pytest.mark.parametrize("convolve", [F.conv2d, F.conv_transpose2d])
@pytest.mark.parametrize("affine", [False, True])
def test_an_inference_batch_norm_is_folded_into_its_convolution(weight, groups, convolve, affine):
    def unit(x, w, b, *statistics):
        y = F.batch_norm(convolve(x, w, b, groups=groups), *statistics, eps=0.1)
        return F.hardtanh(y, -1, 2).permute(0, 2, 3, 1).sum(1)

    x = torch.randn(2, 32, 9, 9).contiguous(memory_format=torch.channels_last)
    statistics = [torch.rand(32) for _ in range(4 if affine else 2)]
    inputs = x, torch.randn(weight) / 20, torch.randn(32), *statistics
    assert assert_same_when_fused(unit, *inputs) == (0, 1)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("weighted", [False, True])
def test_the_gradient_of_cross_entropy_is_one_kernel(reduction, weighted):
    def loss(x, labels, weight):
        y = F.cross_entropy(x, labels, weight, ignore_index=2, reduction=reduction)
        return y.detach(), torch.autograd.grad(y, x, torch.full_like(y, 0.5))

    inputs = torch.randn(30, 50).requires_grad_(), torch.randint(5, (30,)) * 2
    assert assert_same_when_fused(loss, *inputs, torch.rand(50) if weighted else None)[1] == 2


def test_a_bad_label_in_a_fused_step_leaves_the_weights(device):
    model = nn.Linear(4, 3).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    def step(label):
        optimizer.zero_grad()
        labels = torch.full((2,), label).to(device) + 0
        F.cross_entropy(model(torch.ones(2, 4).to(device)), labels).backward()
        optimizer.step()
        return model.weight.tolist()

    for _ in range(12):
        before = step(1)
    with pytest.raises(IndexError):
        step(3)
    assert model.weight.tolist() == before


def test_channels_stay_last_from_one_convolution_to_the_next():
    def network(x, w):
        for _ in range(3):
            x = F.max_pool2d(F.conv2d(x, w, padding=1), 2).tanh()
        return x

    _, kernels = assert_same_when_fused(network, torch.randn(2, 8, 16, 16), torch.randn(8, 8, 3, 3))
    assert kernels == 3 + 3 + 2  # convolutions, poolings, and a copy at each end


class Apply(nn.Module):
    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


def random_network(seed, width=16):
    """Smooth layers, so that rounding cannot move a gradient to another element."""
    pick = random.Random(seed).choice

    def convolution():
        size, groups = pick([1, 3]), pick([1, 1, 2, 8, width])
        return nn.Conv2d(width, width, size, padding=size // 2, groups=groups, bias=pick([0, 1]))

    def in_place(x):
        y = x * 2
        y[:, 3:7].mul_(0.5)
        return y.add_(x)

    def across(x, part):
        return part(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)

    layers = [
        *[convolution] * 4,
        lambda: nn.BatchNorm2d(width),
        lambda: nn.BatchNorm2d(width).eval(),
        lambda: nn.GroupNorm(4, width),
        lambda: nn.InstanceNorm2d(width),
        lambda: nn.SiLU(inplace=pick([False, True])),
        lambda: nn.AvgPool2d(3, 2, 1),
        lambda: nn.AdaptiveAvgPool2d(5),
        lambda: nn.Upsample(size=(7, 9), mode=pick(["nearest", "bilinear"])),
        lambda: nn.ZeroPad2d((1, 0, 0, 2)),
        lambda: nn.ConvTranspose2d(width, width, 2),
        lambda: Apply(lambda x, part: x + part(x), convolution()),
        lambda: Apply(lambda x: x * x.mean((2, 3), keepdim=True).sigmoid()),
        lambda: Apply(lambda x, part: F.glu(torch.cat([x, part(x)], 1), 1), convolution()),
        lambda: Apply(lambda x: torch.cat([x[:, 5:], x[:, :5].tanh()], 1)),
        lambda: Apply(lambda x: x[:, :, 1:].mT * 1.5 if x.shape[2] > 3 else x.flip(1)),
        lambda: Apply(lambda x: x.unflatten(1, (2, -1)).transpose(1, 2).flatten(1, 2)),
        lambda: Apply(lambda x, part: part(x.flatten(2)).view(x.shape), nn.Conv1d(width, width, 1)),
        lambda: Apply(across, nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width))),
        lambda: Apply(in_place),
    ]
    return nn.Sequential(convolution(), *(pick(layers)() for _ in range(6)))


@pytest.mark.parametrize("seed", range(48))
def test_random_networks(seed, device):
    model, x = random_network(seed), torch.randn(1 + seed % 3, 16, 8, 6)
    reads_first = seed % 4 == 0  # which makes the activations outputs of one graph

    def train(model, x, steps):
        for _ in range(steps):
            model.zero_grad()
            x.grad = None
            y = model(x)
            loss = (y * y.detach().cos()).sum()
            if reads_first:
                loss.item()
            loss.backward()
            torch_xla.sync()
        return y, x.grad, [p.grad for p in model.parameters()], list(model.buffers())

    plan, steps = ("wait", 1) if seed % 6 == 0 else ("auto", 9)
    with using_plan(plan):
        got = train(copy.deepcopy(model).to(device), x.to(device).requires_grad_(), steps)
    want = train(model, x.requires_grad_(), steps)
    # A gradient that cancels, as of a bias before a norm, is as uncertain as the others are large.
    scale = max(leaf.abs().max().item() for leaf in tree_leaves(want[:3]))
    for a, b in zip(tree_leaves(got), tree_leaves(want), strict=True):
        torch.testing.assert_close(a.cpu(), b, rtol=1e-4, atol=1e-5 * scale)


def every_rule(x, weight, labels):
    x = x.detach().requires_grad_()
    ones = torch.ones(16, device=x.device)
    with torch.no_grad():
        fixed = F.batch_norm(F.conv2d(x, weight, padding=1), ones, ones).relu()
    rows = (x * fixed)[:, :, 1:].flatten(1)
    logits = rows @ rows.t() + ones[:8]
    loss = F.cross_entropy(logits / 1e4, labels) + x.sin().mean() * x.sin().mean()
    return loss.detach(), *torch.autograd.grad(loss, x)


RULES = ["repeated_work", "padding", "channels_last"]
RULES += ["fold_addition", "fold_batch_norm", "fold_clamp", "fold_cross_entropy"]


@pytest.mark.parametrize(
    ("name", "counter"),
    [(rule, f"rule::{rule}") for rule in RULES]
    + [("loops", "LoopsExecuted"), ("kernels", "KernelsExecuted")],
)
def test_each_rule_is_counted_and_can_be_disabled(name, counter):
    inputs = torch.randn(8, 16, 12, 12), torch.randn(16, 16, 3, 3) / 12, torch.arange(8)
    for disabled, is_used in [("", True), (f"winograd, {name}", False)]:
        with using_settings(LAZULI_COMPILE="wait", LAZULI_DISABLE=disabled):
            met.clear_all()
            assert_same_as_cpu(every_rule, *inputs)
            assert bool(met.counter_value(counter)) == is_used


def test_an_unknown_rule_is_refused():
    with (
        pytest.raises(RuntimeError, match=r"Unknown name fold in LAZULI_DISABLE.*fold_clamp"),
        using_settings(LAZULI_DISABLE="fold"),
    ):
        pass
