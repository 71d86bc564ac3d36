"""Weights of 8 and 4 bits: ours, ATen's and torchao's."""

import copy
import io
from pathlib import Path

import pytest
import torch
from helpers import (
    assert_identical,
    counted,
    fallbacks,
    kernels_run,
    run_python,
    using_plan,
    using_settings,
    using_threads,
)
from torch import nn

import torch_xla
import torch_xla.debug.metrics as met
from torch_xla.lazuli import quantize

DTYPES = [torch.float32, torch.bfloat16, torch.float16]
ROWS = [1, 3, 5, 290]


@pytest.fixture(autouse=True)
def _tuned():
    torch.manual_seed(0)
    with using_plan("wait"), using_settings(LAZULI_DISABLE="library_products"), using_threads(3):
        met.clear_all()
        yield


def on_device(*values):
    return [x.to("xla") if isinstance(x, torch.Tensor) else x for x in values]


def assert_rounded_once(got, exact):
    precision = max(torch.finfo(got.dtype).eps, 1e-5)
    scale = exact.abs().max().item()
    torch.testing.assert_close(got.cpu().double(), exact, rtol=precision, atol=1e-5 * scale)


def layer_of(bits, inputs, outputs):
    """The codes and the scales, and the weights that the manual says they stand for."""
    integers = torch.randint(-(1 << bits - 1), 1 << bits - 1, (outputs, inputs))
    scales = torch.randn(outputs, inputs // 32).div(50).half()
    pairs = integers[:, ::2] + 8 + 16 * (integers[:, 1::2] + 8)
    codes = integers.to(torch.int8) if bits == 8 else pairs.to(torch.uint8)
    return codes, scales, integers * scales.double().repeat_interleave(32, 1)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize(("inputs", "outputs"), [(576, 1536), (1120, 75), (32, 1)])
@pytest.mark.parametrize("bits", [8, 4])
def test_the_kernel(bits, inputs, outputs, rows, dtype):
    codes, scales, weights = layer_of(bits, inputs, outputs)
    x, bias = torch.randn(1, rows, inputs).to(dtype), torch.randn(outputs).to(dtype)
    got = torch.ops.lazuli.quantized_linear(*on_device(x, codes, scales, bias))
    assert_rounded_once(got, x.double() @ weights.t() + bias)
    assert kernels_run() == {"quantized_linear"}


@pytest.mark.parametrize("plan", ["xla", "device", "aten"])
@pytest.mark.parametrize("bits", [8, 4])
def test_the_lowering_and_the_reference(bits, plan):
    codes, scales, weights = layer_of(bits, 96, 130)
    x = torch.randn(96, 5, 2).permute(2, 1, 0)
    with using_plan(plan):
        got = torch.ops.lazuli.quantized_linear(*on_device(x, codes, scales), None)
        assert_rounded_once(got, x.double() @ weights.t())
    assert (counted("XlaRegionsExecuted") > 0) == (plan != "aten")
    assert fallbacks() == []


def rounded(x):
    """As the manual describes it."""
    groups = x.float().unflatten(-1, (-1, 32))
    steps = groups.abs().amax(-1, keepdim=True) * (1 / 127)
    return ((groups / steps).nan_to_num(0).round().double() * steps).flatten(-2)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize(("inputs", "outputs"), [(576, 1536), (3104, 75), (32, 1)])
@pytest.mark.parametrize("bits", [8, 4])
def test_the_kernel_for_rounded_activations(bits, inputs, outputs, rows, dtype):
    codes, scales, weights = layer_of(bits, inputs, outputs)
    x, bias = torch.randn(1, rows, inputs).to(dtype), torch.randn(outputs).to(dtype)
    x[0, -1, 32:64] = 0
    got = torch.ops.lazuli.quantized_linear(*on_device(x, codes, scales, bias), True)
    assert_rounded_once(got, rounded(x) @ weights.t() + bias)
    assert kernels_run() == {"quantized_linear"}


@pytest.mark.parametrize("rows", [2, 9])
@pytest.mark.parametrize("code", [-128, 127, 0x00, 0xFF])
def test_the_largest_sums_of_bytes_do_not_overflow(code, rows):
    is_packed = code in (0x00, 0xFF)
    codes = torch.full((40, 128), code, dtype=torch.uint8 if is_packed else torch.int8)
    inputs, weight = (256, code % 16 - 8) if is_packed else (128, code)
    x, scales = torch.ones(rows, inputs), torch.ones(40, inputs // 32).half()
    x[::2] = -1
    got = torch.ops.lazuli.quantized_linear(*on_device(x, codes, scales), None, True)
    assert_rounded_once(got, x.double().sum(1, keepdim=True).expand(-1, 40) * weight)
    assert kernels_run() == {"quantized_linear"}


@pytest.mark.parametrize("plan", ["wait", "xla", "device", "aten"])
@pytest.mark.parametrize("rows", [4, 11])
@pytest.mark.parametrize("bits", [8, 4])
def test_an_activation_that_cannot_be_rounded_spoils_its_row_alone(bits, rows, plan):
    codes, scales, weights = layer_of(bits, 96, 130)
    x = torch.randn(96, rows).t()
    exact = rounded(x) @ weights.t()
    x[0, 40], x[2, 95] = torch.inf, torch.nan
    with using_plan(plan):
        got = torch.ops.lazuli.quantized_linear(*on_device(x, codes, scales), None, True).cpu()
    assert got[[0, 2]].isnan().all()
    assert_rounded_once(got[[1, *range(3, rows)]], exact[[1, *range(3, rows)]])
    assert (counted("XlaRegionsExecuted") > 0) == (plan in ("xla", "device"))


@pytest.mark.parametrize(
    ("position", "change", "message"),
    [
        (0, lambda x: x[:, :32], "rows of 64 floats"),
        (0, torch.Tensor.long, "rows of 64 floats"),
        (1, torch.Tensor.float, "int8 or uint8"),
        (2, lambda x: x[:-64], "a float scale for each 32"),
        (3, lambda x: x[1:], "a bias of 256"),
    ],
)
def test_bad_operands_are_named(position, change, message):
    operands = [torch.ones(3, 64), *layer_of(4, 64, 256)[:2], torch.ones(256)]
    operands[position] = change(operands[position])
    with pytest.raises(RuntimeError, match=message):
        torch.ops.lazuli.quantized_linear(*on_device(*operands))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("rows", [*ROWS, 2, 4])
def test_atens_int8_weights(rows, dtype):
    x, scales = torch.randn(rows, 576).to(dtype), torch.rand(200).to(dtype)
    codes = torch.randint(-128, 128, (200, 576), dtype=torch.int8)
    exact = x.double() @ codes.double().t()
    assert_rounded_once(torch._weight_int8pack_mm(*on_device(x, codes, scales)), exact * scales)
    assert_rounded_once(x.to("xla") @ codes.to("xla").t().to(dtype), exact)
    assert kernels_run() == {"_weight_int8pack_mm", "mm"}
    assert counted("rule::narrow_weights") == 1


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize("group", [32, 128])
def test_atens_int4_weights(group, rows, dtype):
    x, integers = torch.randn(rows, 768).to(dtype), torch.randint(16, (192, 768), dtype=torch.int32)
    pairs = torch.randn(768 // group, 192, 2).to(dtype)
    scales, zeros = pairs.double().repeat_interleave(group, 0).unbind(2)
    codes = torch.ops.aten._convert_weight_to_int4pack_for_cpu(integers, 1)
    got = torch.ops.aten._weight_int4pack_mm_for_cpu(*on_device(x, codes, group, pairs))
    assert_rounded_once(got, x.double() @ ((integers.t() - 8) * scales + zeros))
    is_known = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    assert ("_weight_int4pack_mm_for_cpu" in kernels_run()) == is_known


@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_product_of_int8_is_exact(rows, is_transposed):
    a = torch.randint(-128, -120, (rows, 2500), dtype=torch.int8)
    b = torch.randint(-128, -120, (70, 2500), dtype=torch.int8).t()
    b = b if is_transposed else b.contiguous()
    assert_identical(torch._int_mm(*on_device(a, b)), (a.double() @ b.double()).int())
    assert kernels_run() == {"_int_mm"}


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(300, 64), nn.Linear(64, 300, bias=False)
        self.head.weight = self.table.weight
        twice = nn.Linear(64, 64)
        self.body = nn.Sequential(twice, nn.Tanh(), twice, nn.Linear(64, 50), nn.Linear(50, 64))

    def forward(self, tokens):
        return self.head(self.body(self.table(tokens)))


@pytest.mark.parametrize(("bits", "error"), [(8, 0.02), (4, 0.2)])
@torch.no_grad()
def test_a_quantized_model_runs_saves_and_loads(bits, error):
    original, tokens = Tied(), torch.randint(300, (2, 9))
    model = quantize(copy.deepcopy(original), bits)
    want = model(tokens)
    assert 0 < (want - original(tokens)).norm() < error * want.norm()
    assert (model.head.bits, model.body[0].bits, type(model.body[4])) == (8, bits, nn.Linear)
    assert model.body[0] is model.body[2]
    assert not [name for name in model.state_dict() if name.startswith("table")]

    torch.save(model.to("xla").state_dict(), file := io.BytesIO())
    loaded = quantize(Tied().to("xla"), bits)
    loaded.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    for each in (model, copy.deepcopy(loaded), torch.compile(loaded, fullgraph=True)):
        torch.testing.assert_close(each(tokens.to("xla")).cpu(), want, rtol=1e-4, atol=1e-4)
    assert counted("kernel::quantized_linear") == 3 * 4


@pytest.mark.parametrize("bits", [8, 4])
@torch.no_grad()
def test_a_model_rounds_its_activations_if_asked(bits):
    original, x = nn.Sequential(nn.Linear(576, 192)), torch.randn(7, 576)
    exact = quantize(copy.deepcopy(original), bits)
    model = quantize(original, bits, round_activations=True)
    assert_identical(model.state_dict(), exact.state_dict())
    want = rounded(x) @ exact[0].weight.double().t() + exact[0].bias
    assert_rounded_once(model(x), want)
    assert_rounded_once(model.to("xla")(x.to("xla")), want)
    assert 1e-3 * want.norm() < (exact(x) - want).norm() < 1e-2 * want.norm()


@torch.no_grad()
def test_the_cpus_autocast_changes_nothing():
    original, x = nn.Sequential(nn.Linear(64, 8)), torch.randn(3, 64)
    want = quantize(copy.deepcopy(original), 4)(x)
    with torch.autocast("cpu", torch.bfloat16):
        assert_identical(quantize(original, 4)(x), want)


@pytest.mark.parametrize("bits", [8, 4])
def test_huge_inputs_overflow_only_if_the_result_does(bits):
    codes, scales, weights = layer_of(bits, 576, 64)
    x = torch.randn(1, 576) * 10.0 ** (36 if bits == 8 else 37)
    got = torch.ops.lazuli.quantized_linear(*on_device(x, codes, scales), None)
    assert_rounded_once(got, x.double() @ weights.t())
    assert kernels_run() == {"quantized_linear"}


def test_gradients_pass_through_a_quantized_layer():
    model, x = quantize(nn.Sequential(nn.Linear(64, 8)), 4).to("xla"), torch.ones(3, 64).to("xla")
    model(x.requires_grad_()).sum().backward()
    torch.testing.assert_close(x.grad, model[0].weight.sum(0).expand(3, 64))
    assert model[0].bias.grad.tolist() == [3] * 8


@torch.no_grad()
def test_a_quantized_model_is_exported():
    model, x = quantize(nn.Sequential(nn.Linear(64, 8)), 4), torch.randn(3, 64)
    exported = torch_xla.stablehlo.exported_program_to_stablehlo(torch.export.export(model, (x,)))
    torch.testing.assert_close(exported(x).cpu(), model(x))


@pytest.mark.parametrize("weight", [float("nan"), float("inf"), 1e9])
def test_a_model_that_cannot_be_quantized_stays_whole(weight):
    model = nn.Sequential(nn.Linear(32, 32), nn.Linear(32, 32))
    model[1].weight.data[3, 4] = weight
    with pytest.raises(ValueError, match="Cannot quantize 1: it has weights that are not finite"):
        quantize(model)
    assert [type(layer) for layer in model] == [nn.Linear] * 2
    with pytest.raises(ValueError, match="8 or 4"):
        quantize(model, 3)
    with pytest.raises(ValueError, match="no layer inside it"):
        quantize(nn.Linear(32, 32))


def test_torchao_lands_on_our_kernels():
    run_python(
        """
        import copy, torch, torch_xla, torch_xla.debug.metrics as met
        import torchao.quantization as q
        from torchao.prototype.quantization.int4 import PrototypeInt4WeightOnlyConfig

        knows_int4 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
        for config, counter in [
            (q.Int8WeightOnlyConfig(), "rule::narrow_weights"),
            (q.Int8DynamicActivationInt8WeightConfig(), "kernel::_int_mm"),
            (
                PrototypeInt4WeightOnlyConfig(group_size=32),
                ("kernel::" if knows_int4 else "aten::") + "_weight_int4pack_mm_for_cpu",
            ),
        ]:
            model = torch.nn.Sequential(torch.nn.Linear(576, 1536), torch.nn.Linear(1536, 64))
            q.quantize_(model, config)
            ours = copy.deepcopy(model).to("xla")
            for x in torch.randn(1, 1, 576), torch.randn(2, 40, 576):
                met.clear_all()
                with torch.no_grad():
                    torch.testing.assert_close(ours(x.to("xla")).cpu(), model(x), rtol=0, atol=5e-3)
                assert met.counter_value(counter) == 2, (config, met.metrics_report())
                assert met.metric_data("ExecuteTime")[0] == 1, config
        """,
        PYTHONPATH=str(Path(__file__).parents[2] / "build" / "zoo-packages"),
    )


@pytest.mark.parametrize("bits", [8, 4])
def test_an_infinite_input_gives_infinities(bits):
    x, (codes, scales, weights) = torch.randn(1, 64), layer_of(bits, 64, 40)
    x[0, 5] = torch.inf
    got = torch.ops.lazuli.quantized_linear(*on_device(x, codes, scales), None)
    assert_identical(got, (x.double() @ weights.t()).float())


def test_a_cast_of_the_model_keeps_its_scales():
    model = quantize(nn.Sequential(nn.Linear(64, 8)))
    scales = model[0].scales.clone()
    model.to("xla", torch.bfloat16)
    assert_identical(model[0].scales, scales)
    assert model[0].weight.dtype == torch.bfloat16
