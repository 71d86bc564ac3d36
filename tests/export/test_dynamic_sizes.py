"""One export does what the model does at all its sizes, and refuses the others."""

import json
import math
import os
import shutil
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_close, compiles
from torch import nn
from torch._higher_order_ops import while_loop
from torch.export import Dim

from export.exporting import Function, export, export_dynamic
from torch_xla._internal.export.fitting import Fitter
from torch_xla.experimental.mark_pattern_utils import StableHLOCompositeBuilder
from torch_xla.stablehlo import (
    StableHLOExportOptions,
    StableHLOGraphModule,
    exported_program_to_stablehlo,
)

N = Dim("n", min=1)
SAMPLE = Path(__file__).parent / "format_2"


def with_composite(x):
    builder = StableHLOCompositeBuilder("test.centre")
    y = builder.mark_inputs(x.flatten())
    return builder.mark_outputs(y - y.mean())


# Each takes 3 x n, and has numbers that depend on n in another way.
CASES = {
    "divisors": lambda x: (x.mean(), x.var(), x / torch.sym_sqrt(x.shape[1])),
    "reshapes": lambda x: (x.t().reshape(-1), torch.cat([x, x + 1, x], 1).view(9, -1)),
    "slices": lambda x: (x[:, -1], F.pad(x, (1, 2))[:, ::2], x.roll(-7, 1)),
    "positions": lambda x: (torch.arange(x.shape[1]) + x.shape[1], x.cumsum(1)),
    "gathers": lambda x: (x[torch.tensor([2, 0])], x.gather(1, x.argsort(1))),
    "roundings": lambda x: x.new_ones(math.ceil(x.shape[1] / 3) + 1),
    "scales": lambda x: F.interpolate(x[None], scale_factor=1.5, mode="linear"),
    "composite": with_composite,
}


@pytest.mark.parametrize("name", CASES)
def test_ops(name):
    module = export_dynamic(CASES[name], (torch.randn(3, 12), {1: Dim.DYNAMIC}))
    for n in (3, 7, 5000):
        x = torch.randn(3, n)
        assert_close(module(x), CASES[name](x))


def test_a_convolutional_network_takes_any_image():
    layers = nn.Conv2d(3, 4, 3, 2, 1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2)).eval()
    sizes = {0: Dim("batch"), 2: Dim("height", min=8), 3: Dim("width", min=8, max=40)}
    module = export_dynamic(model, (torch.randn(2, 3, 16, 16), sizes))
    assert "tensor<?x3x?x?xf32>) -> (tensor<?x2xf32>)" in module.get_stablehlo_text()
    for shape in ((0, 3, 8, 8), (1, 3, 9, 40), (3, 3, 30, 11)):
        x = torch.randn(shape)
        assert_close(module(x), model(x))


def test_sizes_that_are_equal_in_the_example_stay_apart():
    def model(x, y):
        return x.t()[:, None] * y.sum(0)[:, None] / y.shape[0]

    module = export_dynamic(model, (torch.ones(4, 4), {0: N}), (torch.ones(4, 4), {0: Dim("m")}))
    for n, m in ((4, 4), (2, 5), (1, 4)):
        x, y = torch.randn(n, 4), torch.randn(m, 4)
        assert_close(module(x, y), model(x, y))


def test_each_size_is_compiled_once():
    module = export_dynamic(torch.sinh, (torch.ones(3, 17), {0: N}))
    before = compiles()
    for n in (21, 22, 21, 22):
        module(torch.ones(n, 17))
    assert compiles() == before + 2


class Sample(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Parameter(torch.tensor([1.0, 2, 4]))
        self.register_buffer("seen", torch.tensor(0))

    def forward(self, index, pairs):
        self.seen += index.shape[0]
        pairs.mul_(2)
        return self.table[index].mean() + pairs.view(-1, 2).sum(1), self.seen + 0


def export_sample(**options):
    n = Dim("n", min=2, max=6)
    inputs = (torch.tensor([0, 1, 2]), {0: n}), (torch.ones(6), {0: 2 * n})
    return export_dynamic(Sample(), *inputs, options=StableHLOExportOptions(**options))


def assert_is_the_sample(module):
    model = Sample()
    for index in (torch.tensor([2, 0]), torch.tensor([0, 1, 2, 2, 1, -1])):
        ours, theirs = (torch.arange(2.0 * len(index)) for _ in range(2))
        assert_close((module(index, ours), ours), (model(index, theirs), theirs))
    with pytest.raises(RuntimeError, match="index is out of range"):
        module(torch.tensor([0, 3]), torch.ones(4))
    for n, m, message in (
        (1, 2, r"args\[0\].shape\[0\] >= 2, but args\[0\] has shape \[1\]"),
        (7, 14, r"args\[0\].shape\[0\] <= 6"),
        (3, 7, r"args\[1\].shape\[0\] must be 2\*args\[0\].shape\[0\]"),
    ):
        with pytest.raises(ValueError, match=message):
            module(torch.zeros(n, dtype=torch.int64), torch.ones(m))
    with pytest.raises(ValueError, match=r"shape \[\?\]"):
        module(torch.tensor([0, 0]), torch.ones(4, 1))


def test_format_2_opens():
    assert_is_the_sample(StableHLOGraphModule.load(SAMPLE))


def test_round_trip(tmp_path):
    export_sample(inline_all_constant=False).save(tmp_path)
    assert_is_the_sample(StableHLOGraphModule.load(tmp_path))
    export(torch.sin, torch.ones(1)).save(tmp_path)
    assert sorted(os.listdir(tmp_path)) == ["forward.mlir", "manifest.json", "weights.bin"]
    (tmp_path / "forward.template").write_text("mine")
    with pytest.raises(FileExistsError, match=r"forward\.template"):
        StableHLOGraphModule.load(SAMPLE).save(tmp_path)


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("version", 1, "lists the files"),
        ("ranges", {}, "does not define the sizes"),
        ("ranges", {"s": [0, "9"]}, "s has no range"),
        ("conditions", ["other > 1"], r"does not define the sizes \['other'\]"),
        ("conditions", ["print(1)"], "no arithmetic"),
        ("conditions", ["-" * 10**4 + "1"], "no arithmetic"),
        ("conditions", "1", "no list"),
        ("conditions", ["9**9**9**9 > s91"], "power is too large"),
        ("conditions", ["abs(s91, 1)"], "cannot be evaluated"),
        ("ranges", {"s91": [6, 2]}, "s91 has no range"),
    ],
)
def test_a_bad_manifest(tmp_path, field, value, message):
    path = shutil.copytree(SAMPLE, tmp_path / "copy") / "manifest.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), field: value}))
    with pytest.raises(ValueError, match=f"damaged: .*{message}"):
        StableHLOGraphModule.load(path.parent)


def test_a_manifest_must_have_the_sizes_of_its_program(tmp_path):
    path = shutil.copytree(SAMPLE, tmp_path / "copy") / "manifest.json"
    path.write_text(path.read_text().replace("2*s91", "3*s91"))
    with pytest.raises(ValueError, match=r"damaged: .* not those of forward\.template"):
        StableHLOGraphModule.load(path.parent)


def test_what_the_model_assumed_is_checked(tmp_path):
    def model(x):
        return x.view(-1, 4).sum(1) if x.shape[0] < 50 else x

    program = torch.export.export(
        Function(model), (torch.ones(16),), dynamic_shapes=[({0: Dim.AUTO},)]
    )
    torch.export.save(program, tmp_path / "saved.pt2")
    module = exported_program_to_stablehlo(torch.export.load(tmp_path / "saved.pt2"))
    assert_close(module(torch.arange(48.0)), model(torch.arange(48.0)))
    for n in (18, 52):
        with pytest.raises(ValueError, match=r"exported for .*args\[0\].shape\[0\]"):
            module(torch.ones(n))


def test_a_loop_with_a_dynamic_size():
    def step(i, y):
        return i + 1, y - y.mean() / 2 + torch.sym_min(y.shape[0], 5000)

    def model(x):
        return while_loop(lambda i, y: i < 3, step, (torch.tensor(0), x))[1]

    module = export_dynamic(model, (torch.ones(6), {0: N}))
    assert "stablehlo.while" in module.get_stablehlo_text()
    for n in (1, 3, 6000):
        x = wanted = torch.randn(n)
        for i in range(3):
            wanted = step(i, wanted)[1]
        assert_close(module(x), wanted)


def test_sizes_that_no_sample_finds():
    def is_rare(x):
        return x.shape[0] * x.shape[1] == 1000

    def model(x):
        return torch.cond(is_rare(x), lambda x: -x, lambda x: x + 0, (x,)), x.byte() + x.shape[1]

    example = torch.ones(3, 5), {0: Dim("m"), 1: N}
    module = export_dynamic(model, example)
    for n, sign in ((500, -1), (501, 1)):
        x = torch.ones(2, n)
        assert_close(module(x), (sign * x, x.byte() + n))
    for refused in (is_rare, lambda x: torch.sym_max(x.shape[0] - x.shape[1], 5000)):
        with pytest.raises(NotImplementedError, match="formula"):
            export_dynamic(lambda x, f=refused: torch.scalar_tensor(f(x)), example)


def test_a_small_size_that_needs_another_formula_is_excluded():
    with pytest.warns(UserWarning, match=r"shape\[1\] == 1, for which aten.squeeze"):
        module = export_dynamic(lambda x: x.squeeze(1), (torch.ones(2, 3), {1: N}))
    with pytest.raises(ValueError, match=">= 2"):
        module(torch.ones(2, 1))
    module = export_dynamic(lambda x: x.amax(), (torch.ones(3), {0: Dim("n")}))
    with pytest.raises(ValueError, match=">= 1"):
        module(torch.ones(0))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda x: F.adaptive_avg_pool2d(x[None, None], (1, 7)), "adaptive_avg_pool2d.* formula"),
        (lambda x: x.topk(x.shape[0] // 2), "topk.* cannot take its dynamic sizes"),
        (lambda x: torch.searchsorted(x, x), "searchsorted.* formula"),
        (lambda x: x.nonzero(), "nonzero.* depend on data"),
        (lambda x: x * x.sum().item(), "reads a tensor's data"),
        (lambda x: torch.rand_like(x), "rand_like.* random"),
    ],
    ids=["pooling", "topk", "bisection", "nonzero", "item", "random"],
)
def test_a_refusal_names_the_op(model, message):
    with pytest.raises(NotImplementedError, match=message):
        export_dynamic(model, (torch.ones(12), {0: Dim.DYNAMIC}))


def test_a_formula_must_fit_every_sample():
    points = [{"a": a, "b": b} for a, b in ((2, 2), (3, 7), (5, 4), (9, 11), (14, 3), (20, 33))]
    fitter = Fitter(points, ["a", "b"], [], [])
    column = [3 * x["a"] * x["b"] - 1 for x in points]
    assert fitter.formula(tuple(column), torch.int64) == "3 * (a * b) + -1"
    column[-1] += 1
    assert fitter.formula(tuple(column), torch.int64) is None
