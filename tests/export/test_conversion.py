"""An exported program does what the model does, or is refused."""

import collections
import copy
import math
import re
import threading

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_close, compiles, executions, fallbacks
from torch import nn
from torch.utils import _pytree as pytree

import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.debug.metrics as met
from export.exporting import Function, export
from torch_xla.stablehlo import (
    StableHLOExportOptions,
    StableHLOGraphModule,
    exported_program_to_stablehlo,
)


def signature(text):
    header = re.search(r"@main\((.*?)\) -> (.*)", text)
    return [re.findall(r"tensor<(\w+)>", part) for part in header.groups()]


def check(model, *args, **kwargs):
    """Compares the outputs and the inputs afterwards, on other data than it was exported with."""
    module = export(model, *args, **kwargs)
    fresh = pytree.tree_map_only(
        torch.Tensor, lambda x: x.flip(list(range(x.dim()))), (args, kwargs)
    )
    ours, theirs = copy.deepcopy(fresh), copy.deepcopy(fresh)
    got, want = module(*ours[0], **ours[1]), model(*theirs[0], **theirs[1])
    assert pytree.tree_structure(got) == pytree.tree_structure(want)
    assert_close((got, ours), (want, theirs))
    return module


def randn(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(len(shape)))


def with_autocast(x):
    with torch.autocast("cpu"):
        y = F.linear(x, x)
    with torch.no_grad():
        return y, x @ x.t()


def writes_its_input(x, y):
    x[1:].mul_(2)
    y.copy_(x[0])
    return x.sum()


Pair = collections.namedtuple("Pair", "first second")
CASES = {
    "views and inputs": (
        lambda x, _: (x, x.t(), x[1, 1:], x[:1].expand(4, 3), x),
        randn(2, 3),
        randn(1),
    ),
    "nested": (
        lambda d, p: {"a": [d["x"] + p.first, (p.second,)], 3: None},
        {"x": randn(2)},
        Pair(randn(2), randn()),
    ),
    "no tensors out": (lambda x: (x.dim(), -math.inf, "text", None), randn(2)),
    "no tensors in": (lambda n: torch.arange(n) * 0.5, 4),
    "constants": (lambda x: x * torch.tensor([1.0, 2.0]) + torch.tensor(3), randn(2)),
    "empty": (lambda x, e: (torch.cat([x, e]), e + 1, e.sum(0), x[:0]), randn(2, 3), randn(0, 3)),
    "channels last": (
        lambda x: (x + 1, x.permute(0, 2, 3, 1).view(-1)),
        randn(2, 3, 4, 5).to(memory_format=torch.channels_last),
    ),
    "gaps": (lambda x, y: x.flatten() + y.sum(), randn(4, 6)[1:, ::2], randn(3).expand(2, 3)),
    "dtypes": (
        lambda a, b, c, d: (a * 0.1, b + 0.1, c * 300, ~d, b.view(torch.int64)),
        randn(3).bfloat16(),
        randn(3).double(),
        torch.arange(3).byte(),
        randn(3) > 0,
    ),
    "numbers": (
        lambda x: (
            x.masked_fill(x > 0, -math.inf),
            x * 1e-42,
            x + 1e39,
            x.half() * (1 / 3),
            x.long() - 2**62,
            torch.full((2,), math.nan),
        ),
        randn(5),
    ),
    "regions": (
        lambda x: (x.sort().values, x.argmax(1), x.cumsum(0), F.max_pool1d(x, 2)),
        randn(3, 4),
    ),
    "decomposed": (
        lambda x: (torch.tril_indices(3, 3), F.multilabel_margin_loss(x, x.long() * 0)),
        randn(2, 3),
    ),
    "autocast": (with_autocast, randn(2, 3)),
    "writes": (writes_its_input, randn(2, 3), randn(3)),
    "lstm": (nn.LSTM(2, 3), randn(2, 1, 2)),
    "dropout in eval": (nn.Sequential(nn.Linear(2, 2), nn.Dropout()).eval(), randn(1, 2)),
}


@pytest.mark.parametrize("name", CASES)
def test_it_does_what_the_model_does(name):
    check(*CASES[name])
    assert fallbacks() == []


def test_the_function_is_plain():
    model = nn.Sequential(nn.Conv2d(1, 2, 1), nn.BatchNorm2d(2), nn.LeakyReLU(0.1), nn.MaxPool2d(2))
    text = check(model.eval(), randn(1, 1, 4, 4)).get_stablehlo_text()
    assert signature(text) == [["2x1x1x1xf32", *["2xf32"] * 5, "1x1x4x4xf32"], ["1x2x2x2xf32"]]
    assert "dense<1.000000e-01> : tensor<f32>" in text
    assert not re.search("f64|bitcast|custom_call|aliasing", text)
    assert text.count("reshape") == 5  # the norm's four vectors, and the pool's positions
    assert all(
        text.count(f"{name},") + text.count(f"{name})") for name in re.findall(r"(%\d+) = s", text)
    )


def test_inputs_are_checked():
    module = check(lambda x, n, *, bias, mode: x * n + bias, randn(2), 3, mode="a", bias=randn(2))
    x = randn(2)
    assert_close(module(x.to("xla"), 3, bias=x, mode="a"), x * 4)
    for args, error, message in [
        ((x, 4), ValueError, r"args\[1\] was 3 .* now 4"),
        ((x.double(), 3), ValueError, r"args\[0\] must be .*float32.* but has torch.float64"),
        ((x[:1], 3), ValueError, r"shape \[2\].* shape \[1\]"),
        ((x.numpy(), 3), TypeError, "ndarray"),
        ((x,), TypeError, r"exported for the inputs .*args\[1\]"),
    ]:
        with pytest.raises(error, match=message):
            module(*args, bias=x, mode="a")


def test_a_written_input_may_not_alias_another():
    module, x = export(writes_its_input, randn(2, 3), randn(3)), randn(2, 3)
    with pytest.raises(ValueError, match="shares memory"):
        module(x, x[0])


def test_buffers_are_updated_in_the_module_and_not_in_the_model():
    model, x = nn.BatchNorm1d(3, momentum=0.5), randn(4, 3)
    counting = Function(lambda x: (model(x), model.running_mean + model.num_batches_tracked))
    counting.model = model
    module = export(counting, x)
    with torch.inference_mode():
        got = [module(x)]
    got.append(module(x + 1))
    assert model.num_batches_tracked == 0
    assert_close(got, [counting(x), counting(x + 1)])


def test_weights_are_copied_and_tied_ones_once(device):
    model = nn.Sequential(nn.Embedding(5, 2), nn.Linear(2, 5, bias=False)).to(device)
    model[1].weight = model[0].weight
    tokens = torch.tensor([4, 0], device=device)
    module, want = export(model, tokens), model(tokens).cpu()
    model[0].weight.data.zero_()
    assert_close(module(tokens), want)
    assert signature(module.get_stablehlo_text()) == [["5x2xf32", "2xi64"], ["2x5xf32", "i1"]]


def test_what_would_raise_in_eager_does():
    def function(table, index, divisor):
        torch._assert_async(table.sum() > 0, "The sum must be positive.")
        return table[index], index // divisor

    table, one = torch.ones(3), torch.tensor([1])
    module = check(function, table, one, one + 1)
    for args in [(table, one + 2, one), (table, one, one - 1), (-table, one, one)]:
        with pytest.raises(RuntimeError, match="would have raised"):
            module(*args)


@torch.library.custom_op("export_test::opaque", mutates_args=(), device_types="cpu")
def opaque(x: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(x.numpy() + 1)


@torch.library.custom_op("export_test::uploading", mutates_args=())
def uploading(x: torch.Tensor) -> torch.Tensor:
    return x + torch.ones(2).to(x.device)


opaque.register_fake(torch.empty_like)
uploading.register_fake(torch.empty_like)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.nonzero(), "aten.nonzero.* needs a tensor's values"),
        (lambda x: x[x > 0], "aten.index.* needs a tensor's values"),
        (lambda x: x * x.sum().item(), "needs a tensor's values"),
        (lambda x: F.dropout(x), "dropout.* draws random numbers"),
        (lambda x: torch.poisson(x), "poisson"),
        (lambda x: torch.special.i0(x), "i0.* has no lowering"),
        (lambda x: torch.view_as_complex(x + 1), "complex"),
        (lambda x: x.as_strided((2,), (1,), 0), "memory around an input"),
        (lambda x: opaque(x), "export_test.opaque.* custom op"),
        (lambda x: uploading(x), "export_test.uploading.* no input of the program"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(function, message):
    state = xm.get_rng_state()
    with pytest.raises(NotImplementedError, match=message) as refusal:
        export(function, torch.ones(3)[1:])
    assert message == "complex" or re.search(r" at \S+\.py:\d+ cannot", str(refusal.value))
    assert (xm.get_rng_state(), executions(), fallbacks()) == (state, 0, [])


def test_numbers_may_be_arguments(tmp_path):
    def model(x):
        return (x - 5 - 1).clamp(max=math.inf) * 5, x.long() + 7

    x, options = randn(2), StableHLOExportOptions(inline_all_constant=False)
    export(model, x, options=options).save(tmp_path)
    module = StableHLOGraphModule.load(tmp_path)
    text = module.get_stablehlo_text()
    assert signature(text)[0] == ["2xf32", "f32", "i64"]
    assert "dense<1.000000e+00>" in text and "dense<5" not in text
    assert_close(module(x), model(x))


def test_other_dtypes_and_models_are_refused():
    with pytest.raises(NotImplementedError, match=r"args\[0\] .*complex64"):
        export(torch.abs, randn(2).cfloat())
    with pytest.raises(TypeError, match="got a ReLU"):
        exported_program_to_stablehlo(nn.ReLU())


def test_exporting_leaves_pending_work_and_other_threads_alone(device):
    theirs = []

    @torch.library.custom_op("export_test::meanwhile", mutates_args=())
    def meanwhile(x: torch.Tensor) -> torch.Tensor:
        thread = threading.Thread(target=lambda: theirs.append(torch.ones(2, device=device) * 3))
        thread.start()
        thread.join()
        return x + 1

    meanwhile.register_fake(torch.empty_like)
    x = torch.ones(2, device=device).exp()
    before = torch_xla._XLAC._get_xla_tensors_text([x])
    with torch.autocast("xla"), torch.inference_mode():
        module = export(lambda x: meanwhile(x) @ x, randn(2, 2))
    assert "bf16" not in module.get_stablehlo_text()
    assert torch_xla._XLAC._get_xla_tensors_text([x]) == before
    assert (executions(), compiles(), met.metric_data("OutboundData")) == (0, 0, None)
    assert_close((x, theirs), (torch.ones(2).exp(), [torch.full((2,), 3.0)]))


def test_a_tensor_that_outlives_its_export_cannot_be_read():
    kept = []
    torch_xla._lazuli.export_function(lambda xs: kept.append(xs[0] + 1) or [], [randn(2)])
    with pytest.raises(RuntimeError, match="has no data"):
        kept[0].cpu()


def test_pending_work_as_a_function(device):
    layer, x = nn.Linear(4, 1).to(device), randn(2, 3, 4).to(device)
    trained = x[0].exp()
    torch_xla.sync(wait=True)
    y = layer(x).mul_(2)
    unrelated = x.tanh()
    tensors = [y, y[1].t(), trained.t() + 1, x]
    text, steps = xm.get_stablehlo(tensors), executions()
    assert signature(text) == [
        ["1xf32", "2x3x4xf32", "1x4xf32", "3x4xf32"],
        ["2x3x1xf32", "1x3xf32", "4x3xf32", "2x3x4xf32"],
    ]
    assert "tanh" not in text
    assert signature(xm.get_stablehlo())[1] == ["2x3x1xf32", "2x3x4xf32", "4x3xf32"]
    assert steps == executions() == 1
    got = torch_xla._lazuli.Module(text)([layer.bias.data, x, layer.weight.data, trained])
    assert_close(got, [each.cpu() for each in tensors])
    del unrelated


def test_pending_draws_are_those_of_this_step(device):
    draws = [torch.randn(3, device=device), torch.randint(9, (3,), device=device)]
    got = torch_xla._lazuli.Module(xm.get_stablehlo(draws))([])
    assert_close(got, [x.cpu() for x in draws])


def test_pending_work_that_is_refused(device):
    spectrum = torch.linalg.eigvalsh(torch.eye(2, device=device) + 1).cumsum(0)
    with pytest.raises(ValueError, match="one is on cpu"):
        xm.get_stablehlo([torch.ones(1)])
    with pytest.raises(NotImplementedError, match=r"_linalg_eigh at .*test_conversion.py:\d+"):
        xm.get_stablehlo([spectrum])
    assert_close(spectrum, torch.tensor([1.0, 4.0]))
