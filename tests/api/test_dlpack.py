"""DLPack to and from the device."""

import pickle

import numpy as np
import pytest
import torch
from helpers import assert_identical

import torch_xla
import torch_xla.utils.dlpack as xla_dlpack

VIEWS = {
    "whole": lambda x: x,
    "transposed": lambda x: x.t(),
    "sliced": lambda x: x[1:, ::2],
    "expanded": lambda x: x[:1].expand(3, 4),
    "scalar": lambda x: x[1, 1],
    "empty": lambda x: x[:0],
    "negative": lambda x: torch._neg_view(x),
    "bool": lambda x: x > 4,
    "int8": lambda x: x.to(torch.int8),
    "half": lambda x: x.half(),
    "complex": lambda x: x * 1j,
}


def values(device="cpu"):
    return torch.arange(12.0, device=device).view(3, 4)


def shares_memory():
    return not torch_xla._lazuli.uses_device_memory()


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_values_go_both_ways(view, plan, device):
    x, want = view(values(device)), view(values()).resolve_neg().numpy()
    for options in ({}, {"copy": True}, {"device": "cpu"}):
        np.testing.assert_array_equal(np.from_dlpack(x, **options), want, strict=True)
    back = torch.from_dlpack(want, device="xla")
    assert back.device == device
    np.testing.assert_array_equal(back.cpu(), want, strict=True)


def test_capsules_go_both_ways(plan, device):
    x, want = values(device).bfloat16(), values().bfloat16()
    for export in (torch.to_dlpack, xla_dlpack.to_dlpack, torch.Tensor.__dlpack__):
        copy = torch.from_dlpack(export(x))
        assert_identical(copy, want)
        copy.zero_()
        back = xla_dlpack.from_dlpack(export(x))
        assert back.device == device
        assert_identical(back, want)


def test_host_memory_is_shared_read_only(plan, device):
    x = torch.ones(1 << 16, device=device) * 2
    if not shares_memory():
        with pytest.raises(BufferError, match="device's memory"):
            np.from_dlpack(x, copy=False)
        return
    shared, own = np.from_dlpack(x, copy=False), np.from_dlpack(x, copy=True)
    assert np.shares_memory(shared, np.from_dlpack(x[1:], copy=False))
    assert not shared.flags.writeable
    own += 5
    assert x.sum().item() == 2 << 16
    with pytest.raises(BufferError, match="read-only"):
        x.__dlpack__(copy=False)


def test_a_consumer_that_writes_changes_nothing_on_the_device(plan, device):
    x = values(device)
    later = x + 1
    torch.from_dlpack(np.from_dlpack(x)).add_(5)
    assert_identical((x, later), (values(), values() + 1))


def test_an_export_keeps_its_values_when_the_tensor_changes_or_goes(plan, device):
    x, index = torch.zeros(64, 1024, device=device), torch.tensor([0], device=device)
    exports = []
    for _ in range(12):
        exports.append(np.from_dlpack(x, copy=not shares_memory()))
        x.index_fill_(0, index, -1).add_(1)
    del x
    assert torch.full((64, 1024), 99.0, device=device).max().item() == 99
    assert [(a[0].max(), a[1:].min(), a.max()) for a in exports] == [(0, i, i) for i in range(12)]


def test_an_import_is_a_copy(plan, device):
    array = np.ones(4, dtype=np.float32)
    y = torch.from_dlpack(array, device=device) * 2
    array += 1
    assert y.tolist() == [2] * 4
    with pytest.raises(ValueError, match="only by a copy"):
        torch.from_dlpack(array, device=device, copy=False)


def test_between_tensors_of_the_device_it_aliases(plan, device):
    x = torch.zeros(2, device=device)
    alias, copy = torch.from_dlpack(x, device="xla", copy=False), torch.from_dlpack(x, copy=True)
    on_host = torch.from_dlpack(x, device="cpu")
    alias += 1
    torch.from_dlpack(x).add_(1)
    assert (x.tolist(), copy.tolist(), on_host.tolist()) == ([2, 2], [0, 0], [0, 0])
    assert copy.device == device and on_host.is_cpu


@pytest.mark.parametrize("where", ["cpu", "xla"])
def test_it_refuses_what_the_cpu_does(where):
    x = torch.ones(2, device=where)
    for consume in (np.from_dlpack, torch.from_dlpack):
        with pytest.raises(BufferError, match="gradient"):
            consume(x.clone().requires_grad_())
        with pytest.raises(BufferError, match="conjugate"):
            consume((x * 1j).conj())
    with pytest.raises(AssertionError, match="stream"):
        x.__dlpack__(stream=2, max_version=(1, 0))


def test_the_functions_can_be_pickled():
    for function in (torch.to_dlpack, torch.from_dlpack):
        assert pickle.loads(pickle.dumps(function)) is function
