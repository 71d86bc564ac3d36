"""Custom calls and locations are in the text, and change nothing else."""

import json
import re

import pytest
import torch
from helpers import assert_close
from torch import nn

import torch_xla.core.xla_model as xm
import torch_xla.experimental.xla_mlir_debuginfo  # noqa: F401
from export.exporting import export, export_dynamic
from torch_xla._internal.export import mlir
from torch_xla.experimental.stablehlo_custom_call import (
    place_to_device,
    place_to_host,
    stablehlo_custom_call,
)
from torch_xla.stablehlo import StableHLOExportOptions

N = torch.export.Dim("n", min=1)


@torch.library.custom_op("calls_test::pair", mutates_args=())
def pair(x: torch.Tensor, y: torch.Tensor, k: int = 3) -> tuple[torch.Tensor, torch.Tensor]:
    return x.sum(0).long(), x * k


pair.register_fake(lambda x, y, k=3: (x.sum(0).long(), x * k))


def export_at(is_dynamic, model, x, **options):
    options = StableHLOExportOptions(**options)
    if is_dynamic:
        return export_dynamic(model, (x, {0: N}), options=options)
    return export(model, x, options=options)


def location_of(op, text):
    return [mlir.unquoted(x) for x in re.findall(rf'"stablehlo.{op}".* loc\((".*")\)', text)]


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_an_allowed_op_is_a_custom_call(is_dynamic):
    def model(x):
        return pair(x.sin(), x[0].double())[1].cos()

    x = torch.ones(5, 2)
    module = export_at(is_dynamic, model, x, custom_ops_allowed_in_graph={"calls_test"})
    text = module.get_stablehlo_text()
    sine = re.search(r'(%\d+) = "stablehlo.sine"', text)[1]
    call = re.search(rf"%\d+, (%\d+) = \S+ @calls_test.pair.default\({sine}, .*", text)
    assert f'"stablehlo.cosine"({call[1]})' in text and "reduce" not in text
    rows = "?" if is_dynamic else 5
    assert f"(tensor<{rows}x2xf32>, tensor<2xf64>" in call[0]
    assert f"-> (tensor<2xi64>, tensor<{rows}x2xf32>)" in call[0]
    assert mlir.quoted('{"k": 3}') in call[0]
    with pytest.raises(RuntimeError, match=r"calls_test\.pair\.default"):
        module(x)


def test_a_custom_call_shows_in_pending_work_and_never_gives_numbers(device):
    x = torch.ones(3, device=device)
    y = stablehlo_custom_call([x, x], "my call", [[2]], [torch.int8], True, "a", 2, {"b": "c"})
    assert (
        'api_version = 2 : i32, backend_config = "a", has_side_effect = true, '
        'mhlo.frontend_attributes = {b = "c"}} : (tensor<3xf32>, tensor<3xf32>) -> (tensor<2xi8>)'
    ) in xm.get_stablehlo([y])
    with pytest.raises(RuntimeError, match=r"my call.* cannot run it"):
        y.cpu()


def test_placements_keep_values_and_gradients(device):
    def model(x):
        return place_to_device(place_to_host(x * x)) + 1

    x = torch.arange(3.0)
    module = export(model, x)
    assert re.findall(r'placement = "(\w+)"', module.get_stablehlo_text()) == [
        "pinned_host",
        "device",
    ]
    assert_close(module(x), x * x + 1)
    leaf = x.to(device).requires_grad_()
    model(leaf).sum().backward()
    assert_close(leaf.grad, 2 * x)


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_locations(is_dynamic):
    note = 'a "sine"\n`é`'

    class Model(nn.Sequential):
        def forward(self, x):
            return torch.ops.xla.write_mlir_debuginfo(super().forward(x).sin(), note).t()

    model, x = Model(nn.Tanh(), nn.Tanh()), torch.randn(5, 2)
    module = export_at(is_dynamic, model, x, export_node_metadata=True)
    text = module.get_stablehlo_text()
    assert location_of("sine", text) == [note]
    metadata = [json.loads(each) for each in location_of("tanh", text)]
    assert [each["nn_module_stack"][-1][0] for each in metadata] == ["0", "1"]
    assert all("test_custom_calls.py" in each["stack_trace"] for each in metadata)
    assert_close(module(x), model(x))


def test_a_module_without_readable_text_runs():
    module = export_at(False, torch.neg, torch.ones(2), include_human_readable_text=False)
    assert module.get_stablehlo_text() is None
    assert_close(module(torch.ones(2)), -torch.ones(2))
