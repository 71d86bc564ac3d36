"""Steps whose sizes change. They share a plan, which is sized at each run."""

import copy
import random

import pytest
import torch
import torch.nn.functional as F
from helpers import (
    assert_alike,
    assert_close,
    assert_identical,
    assert_same_as_cpu,
    compiles,
    counted,
    executions,
    kernels_run,
    new_graphs,
    run_python,
)
from torch import nn

import torch_xla.debug.metrics as met


def integers(*shape):
    return torch.randint(-3, 4, shape).float()


def weights(*shape):
    return (torch.randn(shape) / shape[-1]).requires_grad_()


def encoder(n):
    def step(x, up, down):
        x = x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt()
        heads = x.view(2, -1, 4, 32).transpose(1, 2)
        x = F.scaled_dot_product_attention(heads, heads, heads).transpose(1, 2).flatten(2)
        return (x + F.linear(F.gelu(F.linear(x, up)), down)).mean(1)

    return step, torch.randn(2, n, 128, requires_grad=True), weights(256, 128), weights(128, 256)


def decoder(n):
    def step(query, cache, new):
        keys = torch.cat([cache, new], 1)
        copied = torch.cat([new, cache], 1)  # Only at its end does a cache grow in place.
        return keys, copied, ((query @ keys.mT) * 0.125).softmax(-1) @ keys

    return step, torch.randn(8, 1, 64), torch.randn(8, 5 * n, 64), torch.randn(8, 1, 64)


def image(n):
    def step(x, first, second):
        x = F.max_pool2d(F.conv2d(x, first, padding=1).relu(), 2)
        return F.conv2d(F.silu(F.group_norm(x, 4)), second, stride=2).mean((2, 3))

    return step, torch.randn(2, 3, n, 130 - n), torch.randn(16, 3, 3, 3), torch.randn(8, 16, 1, 1)


def graph(n):
    def step(x, source, target, weight):
        messages = (x @ weight)[source] * x.index_select(0, target).sigmoid()
        return torch.zeros_like(x).index_add_(0, target, messages).tanh().mean(0)

    edges = torch.randint(9 * n, (2, 37 * n))
    return step, torch.randn(9 * n, 32, requires_grad=True), *edges, weights(32, 32)


@pytest.mark.parametrize(
    ("model", "kernels"),
    [
        (encoder, "mm _scaled_dot_product_flash_attention_for_cpu"),
        (decoder, "cat bmm"),
        (image, "convolution max_pool2d_with_indices native_group_norm"),
        (graph, "mm index index_select index_add_"),
    ],
)
def test_sizes_that_never_repeat_share_a_plan(model, kernels):
    sizes = random.Random(0).sample(range(33, 99), 20)
    for n in sizes[:12]:
        assert_same_as_cpu(*model(n), compare=assert_alike)
    assert 1 <= counted("Plans") <= 2
    for n in sizes[12:]:
        met.clear_all()
        assert_same_as_cpu(*model(n), compare=assert_alike)
        assert [counted(name) for name in ("Plans", "Sizings", "FullProbes")] == [0, 1, 0]
        assert (new_graphs(), compiles()) == (0, 0)
        assert counted("LoopsExecuted") > 0
        assert kernels_run() >= set(kernels.split())


@pytest.mark.parametrize(
    ("function", "loops", "kernels"),
    [
        (lambda a, b, c: (a @ b + c).relu(), 0, 1),
        (lambda a, b, c: ((a @ b).amax(1), (a @ b).amin(1)), 2, 1),
        (lambda a, b, c: F.pad(c, (1, 2)) * 2 + 1, 1, 0),
    ],
    ids=["folded into a product", "repeated work", "padding"],
)
def test_rewrites_hold_at_new_sizes(function, loops, kernels):
    for n in range(16):
        met.clear_all()
        m, k = 100 + 7 * n, 90 - n
        inputs = integers(m, k), integers(k, 40 + n), integers(m, 40 + n)
        assert_same_as_cpu(function, *inputs, compare=assert_identical)
    names = "Sizings", "LoopsExecuted", "KernelsExecuted"
    assert [counted(name) for name in names] == [1, loops, kernels]


def pieces(x, y):
    joined = torch.cat([x, y.T * 2], 0)
    return joined[1:] - joined[:-1], torch.stack([x, x + 1], 1).flatten(1) * 2


CHANCES = {
    "rows and columns": lambda x, y: (x - x.sum(1, keepdim=True) + y.sum(1), (y * 2).sum(0)),
    "broadcasts": lambda x, y: (x[:, None] * y.T + 1).sum(-1) + x.sum(1, keepdim=True),
    "twins": lambda x, y: (x[: y.size(1)] * 2 + 1, x[: y.size(0)] * 2 + 1),
    "pieces": pieces,
    "reshapes": lambda x, y: (
        (x + 1).view(x.size(1), x.size(0)) * y.sum(1)[:, None],
        (y + 1).view(-1) * 2,
    ),
    "products": lambda x, y: ((x @ y + y[:1].sum(0)).relu(), x @ y + x.sum(1, keepdim=True)),
    "writes": lambda x, y: (x[: y.size(1)].mul_(2), x.add_(1), y[:, : x.size(0)].zero_(), y - 1),
    "padding": lambda x, y: F.pad(x + 1, (0, y.size(1), x.size(1), 0)) * 2,
}


@pytest.mark.parametrize("function", CHANCES.values(), ids=CHANCES)
@pytest.mark.parametrize("first", [(6, 6, 6), (5, 6, 12)], ids=["equal", "distinct"])
def test_a_plan_assumes_nothing_of_the_sizes_that_it_was_made_for(function, first):
    choice = random.Random(0)
    later = [choice.choices([0, 1, 2, 3, 5, 6, 6, 12, 12, 70], k=3) for _ in range(80)]
    for m, k, n in [first] * 8 + later:
        assert_same_as_cpu(function, integers(m, k), integers(k, n), compare=assert_identical)
    assert counted("Sizings") >= 10


def test_a_row_may_outgrow_the_loop_that_was_planned_for_it():
    def centred(x):
        return (x - x.amax(1, keepdim=True)).sum(1) + x.sum(1)

    for length in [*range(40, 50), 16_384, 16_385, 50_001, 2, 51]:
        met.clear_all()
        assert_same_as_cpu(centred, integers(5, length), compare=assert_identical)
        assert length not in (49, 16_384) or (counted("Plans"), counted("LoopsExecuted")) == (0, 1)
    assert (counted("Plans"), counted("Sizings")) == (0, 1)


def test_sizes_that_do_not_fit_together_raise_as_ever(device):
    def step(m, n):
        return (torch.ones(m, 9).to(device) * 2 + torch.ones(n, 9).to(device)).sum().item()

    assert [step(n, n) for n in range(3, 20)] == [27 * n for n in range(3, 20)]
    with pytest.raises(RuntimeError, match="must match the size"):
        step(20, 21)
    assert (step(22, 22), step(23, 1)) == (27 * 22, 27 * 23)
    assert counted("Sizings") > 0


@pytest.mark.parametrize("turn", [None, "op", "number", "size"])
def test_a_step_of_new_sizes_gets_a_head_start(turn, device):
    weight, state = torch.randn(64, 64) / 8, torch.zeros(64)
    on_device = weight.to(device), state.to(device)

    def step(x, weight, state, turn):
        state.add_(1)
        for i in range(12):
            now = turn if i == 8 else None
            x = x[: 1 if now == "size" else None] @ weight * (2.0 if now == "number" else 0.5)
            x = x.cos() if now == "op" else x.tanh() + state / 50
        return x.cpu()

    def both(rows, turn=None):
        x = torch.randn(rows, 64)
        assert_close(step(x.to(device), *on_device, turn), step(x, weight, state, turn))

    for rows in range(130, 150):
        both(rows)
    met.clear_all()
    both(200)
    assert (counted("HeadStarts"), counted("Sizings"), executions()) == (1, 1, 1)
    for rows, now in enumerate([turn, None, None, turn, turn], 300):
        both(rows, now)
    assert_close(on_device[1], state)


def test_training_on_new_sizes_without_a_barrier_is_cut_at_each_step(device):
    def train(model, device):
        optimizer, losses = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9), []
        for x, y in batches:
            optimizer.zero_grad()
            loss = F.cross_entropy(model(x.to(device)), y.to(device))
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
        return losses, list(model.parameters())

    batches = [(torch.randn(n, 64), torch.randint(10, (n,))) for n in range(100, 130)]
    model = nn.Sequential(nn.Linear(64, 128), nn.GELU(), nn.Linear(128, 10))
    got = train(copy.deepcopy(model).to(device), device)
    assert executions() == 29
    assert new_graphs() <= 3
    assert (counted("Plans"), counted("Sizings") >= 15) == (1, True)
    assert_close(got, train(model, "cpu"))


def test_ten_thousand_sizes_make_few_plans_in_flat_memory():
    """In a process of its own, where no memory that other tests have freed can hide a leak."""
    process = run_python(
        """
        import itertools, random, resource
        import torch, torch_xla
        import torch_xla.debug.metrics as met

        shapes = list(itertools.product(range(2, 102), repeat=2))
        random.Random(0).shuffle(shapes)
        for half in (shapes[:5000], shapes[5000:]):
            for m, n in half:
                x = torch.ones(m, n).to("xla")
                assert (x * 3 - x.amax(1, keepdim=True)).sum().item() == 2 * m * n
            print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
        print(*map(met.counter_value, ["Plans", "UncachedCompile", "Sizings"]))
        """
    )
    kilobytes, more_kilobytes, plans, graphs, sizings = map(int, process.stdout.split())
    assert (plans <= 4, graphs, sizings > 9900) == (True, 1, True), process.stdout
    assert more_kilobytes - kilobytes < 2048


def test_a_mask_that_needs_nothing_pending_does_not_cut_the_step(device):
    def experts(x, chosen, weight):
        out = torch.zeros_like(x)
        for i in range(4):
            (rows,) = torch.where(chosen[1] == i)
            out.index_add_(0, rows, (x[rows] @ weight[i]).relu())
            if i == 2:
                chosen[1, :9] = 3  # The last mask has to see this.
        return out

    for count in range(500, 512):
        inputs = integers(count, 64), torch.randint(4, (2, count)), integers(4, 64, 64)
        met.clear_all()
        assert_same_as_cpu(experts, *inputs, compare=assert_identical)
        assert (counted("Previews"), executions()) == (3, 2)


def test_an_error_before_a_previewed_mask_is_raised_by_the_next_read(device):
    x, state = torch.arange(9.0).to(device), torch.zeros(9).to(device)
    failed = x[x.long() * 2]
    state.add_(len((x > 4).nonzero()))
    assert counted("Previews") == 1
    with pytest.raises(IndexError):
        failed.cpu()
    assert state.tolist() == [0] * 9
