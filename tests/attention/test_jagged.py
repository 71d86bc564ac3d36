"""Jagged nested tensors: attention, the modules that use it, and the ops around it."""

import copy

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_close, assert_same_as_cpu, counted, fallbacks, using_plan
from plans import IS_IN_DEVICE_MEMORY
from torch import nn
from torch.nested._internal.nested_tensor import nested_from_padded


def jagged(values, lengths):
    offsets = torch.tensor([0, *lengths]).cumsum(0).to(values.device)
    return torch.nested.nested_tensor_from_jagged(values, offsets)


def attention(query, key, value, **options):
    query, key, value = (x.transpose(1, 2) for x in (query, key, value))
    return F.scaled_dot_product_attention(query, key, value, **options).transpose(1, 2)


def one_by_one(query, key, value, **options):
    sequences = zip(query.unbind(), key.unbind(), value.unbind(), strict=True)
    return torch.cat([attention(*(x[None] for x in s), **options)[0] for s in sequences])


def test_attention_is_that_of_each_sequence(device):
    rows = [torch.randn(3, 2, 8), torch.randn(5, 2, 8)]
    on_host, x = (
        torch.nested.nested_tensor(rows, layout=torch.jagged, device=d) for d in ("cpu", device)
    )
    assert_close(attention(x, x, x).values(), attention(on_host, on_host, on_host).values())
    assert fallbacks() == []


@pytest.mark.parametrize("name", ["auto", "device"])
@pytest.mark.parametrize(
    ("queries", "keys", "key_heads", "options"),
    [
        ([3, 0, 7], None, 4, {"is_causal": True}),
        ([3, 4, 7], [5, 0, 2], 2, {"is_causal": True, "enable_gqa": True}),
        ([90, 0, 17, 5], [60, 3, 0, 70], 4, {"scale": 0.2}),
        ([90, 1, 17], None, 1, {"is_causal": True, "enable_gqa": True}),
    ],
)
def test_attention_and_its_gradients(name, queries, keys, key_heads, options):
    def run(*values):
        query = jagged(values[0], queries)
        offsets = jagged(values[1], keys).offsets() if keys else query.offsets()
        key, value = (torch.nested.nested_tensor_from_jagged(x, offsets) for x in values[1:])
        if query.is_cpu:  # It has no causal attention for them.
            return one_by_one(query, key, value, **options)
        return (attention(query, key, value, **options) + query).values() - values[0]

    shapes = [(sum(queries), 4, 8)] + [(sum(keys or queries), key_heads, 8)] * 2
    with using_plan("device" if IS_IN_DEVICE_MEMORY else name):
        assert_same_as_cpu(run, *(torch.randn(shape, requires_grad=True) for shape in shapes))
        is_apart = name == "auto" and not IS_IN_DEVICE_MEMORY and max(queries) > 50
        assert counted("JaggedAttentionApart") == is_apart


def test_attention_without_heads(device):
    rows = [torch.randn(3, 8), torch.randn(5, 8)]
    x = torch.nested.nested_tensor(rows, device=device)
    want = [F.scaled_dot_product_attention(row, row, row) for row in rows]
    assert_close(F.scaled_dot_product_attention(x, x, x).unbind(), want)


def test_holes_and_other_sequences_do_not_leak(device):
    dense = torch.randn(3, 6, 2, 8)
    dense[0, 4:] = dense[1] = torch.nan
    starts, lengths = torch.tensor([1, 0, 2]), torch.tensor([3, 6, 4])
    on_host, x = (
        torch.nested.narrow(dense.to(d), 1, starts.to(d), lengths.to(d), layout=torch.jagged)
        for d in ("cpu", device)
    )
    got, want = attention(x, x, x).unbind(), one_by_one(on_host, on_host, on_host)
    assert_close([got[0], got[2]], [want[:3], want[9:]])


@pytest.mark.parametrize("backend", ["inductor", "openxla"])
def test_compiled_attention(backend):
    def run(values):
        x = jagged(values, [70, 3, 20])
        function = attention if x.is_cpu else torch.compile(attention, backend=backend)
        return function(x, x * 2, x).values()

    assert_same_as_cpu(run, torch.randn(93, 2, 8, requires_grad=True))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: F.gelu(F.linear(x, w, w[0])).values(),
        lambda x, w: F.layer_norm(x, [4], w[0], w[1]).values(),
        lambda x, w: (x.softmax(1) * x.softmax(-1)).values(),
        lambda x, w: (x.detach().sum(1), x.amax(1), x.sum()),
        lambda x, w: x.to_padded_tensor(1.5, (3, 6, 4)),
        lambda x, w: nested_from_padded(x.to_padded_tensor(0), x.offsets()).values(),
        lambda x, w: (x + w[:3, None]).values(),
        lambda x, w: x.transpose(1, 2) @ x,
        lambda x, w: torch.cat(x.chunk(2, -1)[::-1], -1).unbind(),
        lambda x, w: F.embedding((x > 0).long(), w).values(),
    ],
)
def test_the_usual_ops(function):
    inputs = (torch.randn(rows, 4, requires_grad=True) for rows in (9, 4))
    assert_same_as_cpu(lambda values, w: function(jagged(values, [3, 1, 5]), w), *inputs)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_modules_take_what_would_be_a_strided_nested_tensor(device):
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    model = nn.TransformerEncoder(layer, 2, nn.LayerNorm(16)).eval()
    rows = [torch.randn(length, 16) for length in (5, 2, 3)]

    @torch.no_grad()
    def run(device):
        x, encoder = (
            torch.nested.nested_tensor(rows, device=device),
            copy.deepcopy(model).to(device),
        )
        output, weights = encoder.layers[0].self_attn(x, x, x)
        return encoder(x).to_padded_tensor(0), output.unbind(), weights

    assert_close(run(device), run("cpu"))


@pytest.mark.parametrize("is_compiled", [False, True])
def test_an_encoder_trains_on_jagged_tensors(is_compiled):
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True)

    def run(*rows):
        model = copy.deepcopy(layer).to(rows[0].device)
        if rows[0].is_cpu:
            output = torch.cat([model(row) for row in rows])
        else:
            forward = torch.compile(model, fullgraph=True) if is_compiled else model
            output = forward(torch.nested.as_nested_tensor(rows)).values()
        weight = model.self_attn.in_proj_weight
        return output, torch.autograd.grad(output[:, 0].sum(), weight, retain_graph=True)

    assert_same_as_cpu(run, *(torch.randn(n, 16, requires_grad=True) for n in (5, 2, 3)))


def test_what_is_refused(plan, device):
    values = torch.randn(100, 2, 8, device=device)
    x = jagged(values, [70, 30])
    with pytest.raises(RuntimeError, match="same number of sequences"):
        attention(x, *[jagged(values, [100])] * 2)
    with pytest.raises(RuntimeError, match="same lengths"):
        attention(x, x, jagged(values, [30, 70]))
    with pytest.raises(ValueError, match="Masks"):
        attention(x, x, x, attn_mask=values)
    with pytest.raises(NotImplementedError, match=r"layout=torch\.jagged"):
        torch.nested.nested_tensor([values], layout=torch.strided)
