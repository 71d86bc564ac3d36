"""Calls are probed in miniature. What is learnt must be what the full call does."""

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_same_as_cpu
from record.probing import Maker, outcome
from torch.utils._pytree import tree_leaves

import torch_xla.debug.metrics as met

aten = torch.ops.aten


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
    names += ["nansum", "count_nonzero", "aminmax", "logsumexp", "std_mean"]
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


def bags(make):
    rows, width = make.shape(2)
    count, length = make.pick([2, 3, 4, 5, 6, 48]), make.pick([6, 48, rows])
    options = {
        "mode": make.pick(["sum", "mean", "max"]),
        "include_last_offset": make.pick([False, True]),
        "padding_idx": make.pick([None, rows - 1]),
    }
    offsets = torch.linspace(0, length, count).long()
    return (
        differentiated(lambda table, i, at: F.embedding_bag(i, table, at, **options)),
        make.tensor(rows, width),
        torch.randint(rows, (length,)),
        offsets,
    )


def along_a_dimension(make):
    shape = make.shape(make.pick([1, 2, 3]))
    dim, shift = make.choice.randrange(-len(shape), len(shape)), make.pick([-50, 0, 1, 4])
    function = make.pick(
        [
            lambda x: F.glu(x, dim),
            lambda x: x.roll(shift, dim),
            lambda x: x.roll(shift),
            lambda x: x.cumprod(dim),
        ]
    )
    return differentiated(function), make.tensor(*shape)


def indexing(make):
    shape = make.shape(make.pick([1, 2, 3]))
    dim, count = make.choice.randrange(len(shape)), make.pick([1, 2, 5, 48, shape[0]])
    part = [count if d == dim else make.pick([n, n, (n + 1) // 2]) for d, n in enumerate(shape)]
    slices = [*shape[:dim], count, *shape[dim + 1 :]]
    each, line = make.tensor(*part, high=shape[dim]), make.tensor(count, high=shape[dim])
    at = lambda i: (*[slice(None)] * dim, i)  # noqa: E731
    function, index, source = make.pick(
        [
            (lambda x, i, y: x.gather(dim, i), each, part),
            (lambda x, i, y: x.scatter(dim, i, y), each, part),
            (lambda x, i, y: x.scatter_add(dim, i, y), each, part),
            (lambda x, i, y: x.scatter_reduce(dim, i, y, "amax"), each, part),
            (lambda x, i, y: x[at(i)], make.pick([each, line]), part),
            (lambda x, i, y: aten.index_put(x, [None] * dim + [i], y, True), line, slices),
            (lambda x, i, y: x.index_add(dim, i, y), line, slices),
            (lambda x, i, y: x.index_copy(dim, i, y), line, slices),
            (lambda x, i, y: x.index_reduce(dim, i, y, "amin"), line, slices),
            (lambda x, i, y: x.index_fill(dim, i, 0), line, slices),
            (lambda x, i, y: x.topk(count, dim), line, slices),
        ]
    )
    return differentiated(function), make.tensor(*shape), index, make.tensor(*source)


def resampling(make):
    dims = make.pick([1, 2, 2, 3])
    size = [make.pick([1, 2, 3, 8, 12, 17]) for _ in range(dims)]
    modes = ["nearest", "nearest-exact", ["linear", "bilinear", "trilinear"][dims - 1]]
    mode = make.pick(modes + ["bicubic", "area"] * (dims == 2))
    functions = [
        lambda x: F.interpolate(x, size, mode=mode),
        lambda x: F.interpolate(x, scale_factor=1.5, mode=mode),
        *[lambda x: F.adaptive_max_pool2d(x, size)] * (dims == 2),
    ]
    shape = [make.pick([1, 2, 3, 8, 12]) for _ in range(dims + 2)]
    return differentiated(make.pick(functions)), make.tensor(*shape)


def distance(make):
    shape, reduction = make.shape(make.pick([1, 2, 4])), make.pick(["none", "mean"])
    function = make.pick([F.smooth_l1_loss, F.huber_loss, F.binary_cross_entropy])
    return (
        differentiated(lambda x, y: function(x / 2, y / 2, reduction=reduction)),
        make.tensor(*shape),
        make.tensor(*shape),
    )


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


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "family",
    [
        *(pointwise, reduction, softmax, product, norm, loss, lookup, attention),
        *(indexing, resampling, distance, bags, along_a_dimension),
    ],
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
