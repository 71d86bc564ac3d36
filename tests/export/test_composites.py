"""Marked parts of a model become `stablehlo.composite`, and change no result."""

import math
import re

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_close, assert_same_as_cpu, fallbacks
from torch import nn
from torch.export import Dim

import torch_xla.core.xla_model as xm
from export.exporting import export, export_dynamic
from torch_xla import _lazuli
from torch_xla.experimental.mark_pattern_utils import StableHLOCompositeBuilder
from torch_xla.stablehlo import StableHLOGraphModule


def marked(name, function, *inputs, **attributes):
    builder = StableHLOCompositeBuilder(name, attributes)
    inputs = builder.mark_inputs(*inputs)
    outputs = function(*inputs) if isinstance(inputs, tuple) else function(inputs)
    return builder.mark_outputs(*outputs if isinstance(outputs, tuple) else [outputs])


def functions(text):
    """The ops of each, with a composite's name in place of its op's."""
    found = {}
    for name, body in re.findall(r"func\.func \w* ?@([\w.]+)(.*?)^}", text, re.M | re.S):
        ops = re.findall(r'stablehlo\.composite "([\w.]+)"|"stablehlo\.(\w+)"', body)
        found[name] = ["".join(op) for op in ops]
    return found


def test_what_is_between_the_marks_is_the_decomposition(tmp_path):
    def model(x, y):
        a, b = marked("test.pair", lambda p, q: (p - q, q.sin()), y.exp(), x, scale=0.5)
        return a * b

    x, y = torch.randn(2, 3)
    export(model, x, y).save(tmp_path)
    module = StableHLOGraphModule.load(tmp_path)
    assert functions(module.get_stablehlo_text()) == {
        "main": ["exponential", "test.pair", "multiply"],
        "test.pair.impl": ["subtract", "sine"],
    }
    assert "lazuli" not in module.get_stablehlo_text()
    assert_close(module(x, y), model(x, y))


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.builder, self.weight = (
            StableHLOCompositeBuilder("test.layer"),
            nn.Parameter(torch.randn(3)),
        )

    def forward(self, x):
        x = marked("test.inner", torch.sin, self.builder.mark_inputs(x))
        return self.builder.mark_outputs(x * self.weight)


def test_composites_nest_repeat_and_take_unmarked_weights():
    first = Layer()
    model, x = nn.Sequential(first, Layer(), first), torch.randn(3)
    module = export(model, x)
    assert functions(module.get_stablehlo_text()) == {
        "main": ["test.layer"] * 3,
        "test.layer.impl": ["test.inner", "multiply"],
        "test.inner.impl": ["sine"],
    }
    assert_close(module(x), model(x))


def test_a_value_may_leave_without_a_mark():
    def model(x):
        builder = StableHLOCompositeBuilder("test.leak")
        inner = builder.mark_inputs(x).sin()
        return builder.mark_outputs(inner.exp()) + inner

    x = torch.randn(3)
    module = export(model, x)
    assert functions(module.get_stablehlo_text())["main"] == ["sine", "test.leak", "add"]
    assert_close(module(x), model(x))


def test_a_check_inside_a_composite_is_kept():
    module = export(
        lambda i, x: marked("test.take", F.embedding, i, x), torch.tensor([0]), torch.eye(2)
    )
    with pytest.raises(RuntimeError, match="index is out of range"):
        module(torch.tensor([2]), torch.eye(2))


def test_attributes_of_pending_work(device):
    attributes = {
        "i": -1,
        "f": 0.1,
        "big": math.inf,
        "b": True,
        "s": 'a"`{é',
        "v": [1.0, 2.5],
        "e": [],
    }
    x = torch.randn(3)
    text = xm.get_stablehlo([marked("test.op", torch.sin, x.to(device), **attributes)])
    assert (
        "{composite_attributes = {b = true, big = 0x7F800000 : f32, e = dense<> : tensor<0xi64>, "
        r'f = 1.000000e-01 : f32, i = -1 : i64, s = "a\22\60\7B\C3\A9", '
        "v = dense<[1.000000e+00, 2.500000e+00]> : tensor<2xf32>}, decomposition = @test.op.impl}"
    ) in text
    assert_close(_lazuli.Module(text)([x]), [x.sin()])


def test_marks_change_nothing_in_training(plan):
    x = torch.randn(3, requires_grad=True)
    assert_same_as_cpu(lambda x: marked("test.op", torch.sin, x * 2), x)
    assert fallbacks() == []


def test_a_composite_needs_an_input_that_has_its_dynamic_sizes():
    def model(x, y):
        return marked("test.grow", lambda z: z.expand(x.shape[0], 2) + 1, y)

    with pytest.raises(NotImplementedError, match=r"test\.grow .* dynamic size"):
        export_dynamic(model, (torch.ones(3), {0: Dim.DYNAMIC}), (torch.ones(2), None))


@pytest.mark.parametrize(
    ("name", "attributes", "x", "message"),
    [
        ("plain", {}, torch.ones(1), "needs a namespace"),
        ("test.op", {"a": [1, 2.0]}, torch.ones(1), "attribute 'a'"),
        ("test.op", {"a": None}, torch.ones(1), "attribute 'a'"),
        ("test.op", {}, 1, "Only tensors"),
    ],
)
def test_bad_marks(name, attributes, x, message):
    with pytest.raises(ValueError, match=message):
        marked(name, torch.sin, x, **attributes)
