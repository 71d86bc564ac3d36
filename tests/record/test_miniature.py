"""Large calls are probed in miniature. What is learnt must be what the full call does."""

import random

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_same_as_cpu
from torch.utils._pytree import tree_leaves, tree_map_only

import torch_xla.debug.metrics as met

aten = torch.ops.aten


class Maker:
    """Draws sizes that often equal, divide or bound each other, and tensors that lie anyhow."""

    def __init__(self, seed):
        self.choice = random.Random(seed)
        self.pick = self.choice.choice

    def shape(self, rank):
        while True:
            sizes = [1, 2, 3, 4, 5, 6, 8, 9, 12, 16, 17, 24, 48, 96] + [700, 5000] * (rank < 3)
            shape = [self.pick(sizes) for _ in range(rank)]
            if 4096 < torch.Size(shape).numel() < 100_000:
                return shape

    def tensor(self, *shape, high=None, written=False):
        """Now and then a size is wrong, which the miniature has to refuse as well."""
        shape = [size + (self.choice.random() < 0.02) for size in shape]
        order = list(range(len(shape)))
        if self.pick([False, True]):
            self.choice.shuffle(order)
        room = [shape[d] * self.pick([1, 1, 1, 1, 2]) for d in order]
        x = torch.rand(room) + 0.5 if high is None else torch.randint(high, room)
        x = x.permute([order.index(d) for d in range(len(shape))])
        for d, size in enumerate(shape):
            is_expanded = not written and self.choice.random() < 0.08
            x = x.narrow(d, 0, 1 if is_expanded else size)
        return x.expand(shape)

    def broadcastable(self, shape, **options):
        shape = [self.pick([size, size, 1]) for size in shape]
        return self.tensor(*shape[self.pick([0, 0, 1]) :], **options)


def differentiated(function):
    def run(*inputs):
        leaves = [x.requires_grad_() for x in inputs if x.is_floating_point()]
        y = tree_leaves(function(*inputs))[0]
        return y, torch.autograd.grad(y, leaves, torch.ones_like(y), allow_unused=True)

    return run


def pointwise(make):
    shape = make.shape(make.pick([1, 2, 3, 4, 5]))
    function = make.pick(
        [
            *[torch.add, torch.maximum, torch.atan2, F.mse_loss, torch.lt],
            lambda x, y: torch.where(y > 1, x, y),
            lambda x, y: x.masked_fill(y > 1, 0),
            lambda x, y: F.gelu(x) * F.leaky_relu(y) + F.relu(x),
            lambda x, y: x.clone().copy_(y),
            lambda x, y: x.flip(0) * y,
            lambda x, y: x.tril(20) + y.triu(-3),
        ]
    )
    function = function if function is torch.lt else differentiated(function)
    return function, make.tensor(*shape), make.broadcastable(shape)


def reduction(make):
    shape = make.shape(make.pick([1, 2, 3, 4]))
    names = ["sum", "mean", "prod", "amax", "amin", "max", "min", "argmax", "argmin", "any", "all"]
    names += ["var", "std", "var_mean", "cumsum", "sort", "softmax", "log_softmax", "norm"]
    function, dim = getattr(torch, make.pick(names)), make.choice.randrange(len(shape))
    return lambda x: function(x, dim=dim), make.tensor(*shape)


def softmax(make):
    function, dim = make.pick([F.softmax, F.log_softmax, aten._safe_softmax]), make.pick([0, 1, -1])
    return differentiated(lambda x: function(x, dim)), make.tensor(*make.shape(make.pick([2, 4])))


def product(make):
    (b, m, k), n = make.shape(3), make.pick([1, 3, 24, 48])
    t = make.tensor
    function, *inputs = make.pick(
        [
            lambda: (torch.bmm, t(b, m, k), t(b, k, n)),
            lambda: (torch.baddbmm, make.broadcastable([b, m, n]), t(b, m, k), t(b, k, n)),
            lambda: (torch.addmm, make.broadcastable([b * m, n]), t(b * m, k), t(k, n)),
            lambda: (torch.addmv, t(b * m), t(b * m, k), t(k)),
            lambda: (torch.dot, t(b * m * k), t(b * m * k)),
        ]
    )()
    return differentiated(function), *inputs


def norm(make):
    shape = make.shape(make.pick([2, 3, 4, 5]))
    if make.pick([False, True]):
        inner = shape[make.choice.randrange(1, len(shape)) :]
        function = lambda x, weight: F.layer_norm(x, inner, weight)  # noqa: E731
    else:
        inner = shape[1:2]
        function = lambda x, weight: F.batch_norm(x, None, None, weight, training=True)  # noqa: E731
    return differentiated(function), make.tensor(*shape), make.tensor(*inner)


def loss(make):
    shape = make.shape(make.pick([2, 4]))
    options = {"reduction": make.pick(["none", "mean"]), "ignore_index": make.pick([-100, 0, 7])}
    labels = make.tensor(shape[0], *shape[2:], high=shape[1])
    return differentiated(lambda x, y: F.nll_loss(x, y, **options)), make.tensor(*shape), labels


def lookup(make):
    rows, width = make.shape(2)
    function = make.pick(
        [
            lambda table, i: F.embedding(i, table, padding_idx=rows - 1),
            lambda table, i: table.index_select(0, i[0]),
        ]
    )
    return differentiated(function), make.tensor(rows, width), make.tensor(3, 24, high=rows)


def attention(make):
    batch, key_heads, group = make.pick([1, 2, 5]), make.pick([1, 2, 3, 4, 8]), make.pick([1, 3, 4])
    queries, keys, width = make.pick([1, 4, 9, 40]), make.pick([3, 12, 40]), make.pick([12, 64])
    q = torch.rand(batch, queries, key_heads * group, width).transpose(1, 2)
    k = torch.rand(batch, key_heads, keys, width)
    mask = make.pick([None, make.broadcastable([batch, key_heads * group, queries, keys])])

    def function(q, k):
        on_device = mask if mask is None else mask.to(q.device)
        return F.scaled_dot_product_attention(q, k, k, on_device, enable_gqa=True)

    return differentiated(function), make.pick([q, q.contiguous()]), k


def outcome(function, inputs, device):
    """How each result lies, or the type of the error."""

    def move(x):
        whole = torch.empty(0, dtype=x.dtype).set_(x.untyped_storage()).to(device, copy=True)
        return whole.as_strided(x.shape, x.stride())

    def layout(x):
        return x.dtype, [(n, step * (n > 1)) for n, step in zip(x.shape, x.stride(), strict=True)]

    try:
        return tree_map_only(torch.Tensor, layout, function(*map(move, inputs)))
    except (RuntimeError, IndexError, ValueError) as error:
        return type(error)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "family", [pointwise, reduction, softmax, product, norm, loss, lookup, attention]
)
def test_a_miniature_gives_the_layouts_and_errors_of_the_full_call(family):
    for seed in range(200):
        function, *inputs = family(Maker(seed))
        got, want = (outcome(function, inputs, device) for device in ("xla", "cpu"))
        assert got == want, (seed, [(x.shape, x.stride()) for x in inputs])
    assert met.counter_value("MiniatureProbes") >= 50


@pytest.mark.parametrize(("heads", "key_heads"), [(9, 3), (32, 8), (28, 4), (64, 64), (71, 1)])
def test_attention_with_published_head_counts(heads, key_heads):
    q, k = (torch.randn(2, n, 40, 64, requires_grad=True) for n in (heads, key_heads))
    assert_same_as_cpu(
        lambda q, k: F.scaled_dot_product_attention(q, k, k, is_causal=True, enable_gqa=True), q, k
    )
    assert met.counter_value("MiniatureProbes") >= 2
