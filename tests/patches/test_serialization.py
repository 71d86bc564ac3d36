"""Copies and files keep values, layouts and aliasing, as on the CPU."""

import copy
import io
import pickle

import pytest
import torch
from helpers import run_python
from torch import nn


def saved(value, **options):
    file = io.BytesIO()
    torch.save(value, file, **options)
    file.seek(0)
    return file


def views(device):
    whole = torch.arange(12.0, device=device).reshape(3, 4) * 2
    return [whole[1:, ::2], whole, whole.t(), whole[2, 1]]


@pytest.mark.parametrize(
    "duplicate",
    [
        copy.deepcopy,
        lambda x: copy.deepcopy(x[::-1])[::-1],
        lambda x: copy.deepcopy(x[1:3]),
        lambda x: torch.load(saved(x)),
        lambda x: torch.load(saved(x, _use_new_zipfile_serialization=False)),
        lambda x: pickle.loads(pickle.dumps(x)),
    ],
)
def test_a_write_reaches_the_same_copies_as_on_the_cpu(device, plan, duplicate):
    def run(device):
        originals = views(device)
        copies = duplicate(originals)
        copies[1].add_(1)
        assert all(x.device == originals[0].device for x in copies)
        return [(x.tolist(), x.stride(), x.storage_offset()) for x in originals + copies]

    assert run(device) == run("cpu")


@pytest.mark.parametrize("dtype", [torch.bool, torch.bfloat16, torch.uint16, torch.complex64])
def test_dtypes_and_empty_tensors_round_trip(device, dtype):
    want = [torch.arange(n).to(dtype) for n in (0, 5)]
    got = torch.load(saved([x.to(device) for x in want]))
    assert [(x.dtype, x.tolist()) for x in got] == [(x.dtype, x.tolist()) for x in want]


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize(
    ("source", "location", "expected"),
    [
        ("cpu", "xla", "xla"),
        ("cpu", torch.device("xla:0"), "xla"),
        ("xla", "cpu", "cpu"),
        ("xla", {"xla:0": "cpu"}, "cpu"),
        ("xla", lambda storage, _: storage, "cpu"),
    ],
)
def test_map_location(source, location, expected, zipped):
    weight = nn.Parameter(torch.arange(4.0, device=source))
    file = saved(weight, _use_new_zipfile_serialization=zipped)
    loaded = torch.load(file, map_location=location)
    assert (type(loaded), loaded.device.type) == (nn.Parameter, expected)
    assert loaded.requires_grad and loaded.tolist() == [0, 1, 2, 3]


def test_a_deep_copy_keeps_gradients_and_attributes(device):
    x = torch.ones(4, device=device)[1:].requires_grad_()
    (x * 3).sum().backward()
    x.note = ["kept"]
    y = copy.deepcopy(x)
    assert y.is_leaf and y.requires_grad
    assert (y.grad.tolist(), y.note) == ([3, 3, 3], ["kept"])


def test_a_file_loads_without_lazuli(device, tmp_path):
    torch.save(torch.ones(2, device=device) + 1, tmp_path / "x.pt")
    run_python(f"""
import sys, torch
assert torch.load({str(tmp_path / "x.pt")!r}, map_location="cpu").tolist() == [2, 2]
assert "torch_xla" not in sys.modules
""")
