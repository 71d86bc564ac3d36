"""Custom calls and offloading in a step."""

import pytest
import torch
from helpers import assert_close, assert_same_as_cpu, counted, fallbacks
from torch.autograd.graph import saved_tensors_hooks

import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.runtime as xr
from torch_xla.experimental.scan import scan
from torch_xla.experimental.stablehlo_custom_call import (
    place_to_device,
    place_to_host,
    stablehlo_custom_call,
)


def layer(h, weight):
    return torch.tanh(h @ weight).t().sin().t(), None


def saved_by_a_python_loop(h, weights):
    with saved_tensors_hooks(place_to_host, place_to_device):
        for weight in weights:
            h, _ = layer(h, weight)
    return h


def saved_by_a_scan(h, weights):
    with saved_tensors_hooks(place_to_host, place_to_device):
        return scan(layer, h, weights)[0]


def never_brought_back(h, weights):
    on_host = place_to_host(h @ weights[0])
    return on_host + 1, place_to_device(on_host), place_to_host(h * 2), place_to_device(h)


@pytest.mark.parametrize("model", [saved_by_a_python_loop, saved_by_a_scan, never_brought_back])
def test_offloading_keeps_values_and_gradients(plan, model):
    inputs = torch.randn(24, 32), torch.randn(5, 32, 32) / 8
    assert_same_as_cpu(model, *(x.requires_grad_() for x in inputs))
    offloads = xr.device_type() == "CUDA" and model is not never_brought_back
    assert (counted("OffloadedValues") > 0) == offloads


def qr(x):
    return stablehlo_custom_call([x], "Qr", [x.shape, [min(x.shape)]], [x.dtype] * 2)


def test_a_target_that_xla_knows(plan, device):
    x = torch.randn(4, 6)
    packed, scales = qr((x.to(device) * 2).t())
    assert_close((packed + 1, scales), (torch.geqrf(2 * x.t())[0] + 1, torch.geqrf(2 * x.t())[1]))
    assert not fallbacks()
    assert "@Qr" in xm.get_stablehlo([qr(x.to(device))[0]])


@pytest.mark.parametrize("shapes", [[[2, 3]], [[2, 9], [2, 9]], [[3], [3]]])
def test_a_known_target_with_wrong_results(device, shapes):
    dtypes = [torch.float32, torch.int32][: len(shapes)]
    results = stablehlo_custom_call([torch.ones(2, 8).to(device)], "TopK", shapes, dtypes)
    with pytest.raises(RuntimeError, match="TopK"):
        results[0].cpu()


@pytest.mark.parametrize("api_version", [0, 1, 4])
def test_an_unknown_target_raises_and_loses_nothing(plan, device, api_version):
    x = torch.ones(3).to(device)
    x += 1
    y = stablehlo_custom_call([x], "nobody_has_this", [[2]], [x.dtype], api_version=api_version)
    with pytest.raises(RuntimeError, match="nobody_has_this"):
        y.cpu()
    x += 1
    torch_xla.sync()
    assert x.tolist() == [3] * 3
