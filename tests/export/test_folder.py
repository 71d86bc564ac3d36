"""Saving and loading."""

import json
import os
import shutil
from pathlib import Path

import pytest
import torch
from helpers import assert_close
from torch import nn

import torch_xla
from export.exporting import export
from torch_xla.stablehlo import StableHLOExportOptions, StableHLOGraphModule

# Written by the first release that could. It must never be written again.
SAMPLE = Path(__file__).parent / "format_1"
FILES = ["forward.mlir", "manifest.json", "weights.bin"]


class Sample(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Parameter(torch.tensor([[1, 2], [3, 4], [5, 6]], dtype=torch.bfloat16))
        self.register_buffer("calls", torch.tensor(10))
        self.register_buffer("nothing", torch.zeros(0))
        self.register_buffer("mask", torch.tensor([True, False]), persistent=False)

    def forward(self, index, *, scale):
        self.calls += 1
        rows = self.table[index].float() * self.mask * scale + self.nothing.sum()
        return {"rows": rows, "rest": (self.calls * 2, [None, float("inf")])}


def assert_is_the_sample(module):
    for calls in (22, 24):
        got = module(torch.tensor([2, 0]), scale=0.5)
        assert list(got) == ["rows", "rest"]
        assert got["rows"].tolist() == [[2.5, 0], [0.5, 0]]
        assert got["rest"] == (calls, [None, float("inf")])
    with pytest.raises(RuntimeError, match="would have raised"):
        module(torch.tensor([3, 0]), scale=0.5)


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(SAMPLE, tmp_path / "model")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_format_1_opens():
    assert_is_the_sample(StableHLOGraphModule.load(SAMPLE))


def test_round_trip(tmp_path):
    folder = tmp_path / "new" / "model"
    export(Sample(), torch.tensor([0, 0]), scale=0.5).save(str(folder))
    assert sorted(os.listdir(folder)) == FILES
    module = StableHLOGraphModule.load(folder)
    assert_is_the_sample(module)
    module.save(folder)
    assert StableHLOGraphModule.load(folder)(torch.tensor([0, 0]), scale=0.5)["rest"][0] == 26


@pytest.mark.parametrize("option", ["export_weights", "save_weights"])
def test_weights_may_come_later(tmp_path, option):
    model, x = nn.Linear(3, 2), torch.randn(3)
    options = StableHLOExportOptions(**{option: False})
    torch_xla.save_torch_model_as_stablehlo(model, (x,), tmp_path, options)
    assert (tmp_path / "weights.bin").read_bytes() == b""
    module = StableHLOGraphModule.load(tmp_path)
    with pytest.raises(RuntimeError, match="load_state_dict"):
        module(x)
    with pytest.raises(ValueError, match="lacks bias"):
        module.load_state_dict({"weight": model.weight})
    with pytest.raises(ValueError, match=r"weight must be .* \[2, 3\]"):
        module.load_state_dict(nn.Linear(2, 3).state_dict())
    model.weight.data = torch.randn(3, 2).t()
    module.load_state_dict(model.state_dict())
    module.save(tmp_path)
    assert_close([module(x), StableHLOGraphModule.load(tmp_path)(x)], [model(x)] * 2)


@pytest.mark.parametrize("name", FILES)
def test_saving_spares_other_files(tmp_path, name):
    module = StableHLOGraphModule.load(SAMPLE)
    (tmp_path / name).write_text("{}")
    with pytest.raises(FileExistsError, match=name):
        module.save(tmp_path)
    (tmp_path / name).rename(tmp_path / "mine")
    module.save(tmp_path)
    assert contents(tmp_path) == {**contents(SAMPLE), "mine": b"{}"}


@pytest.mark.parametrize(("call", "successes"), [("fsync", 1), ("replace", 1), ("replace", 2)])
def test_an_interrupted_save(folder, monkeypatch, call, successes):
    module = StableHLOGraphModule.load(folder)
    module.load_state_dict({**Sample().state_dict(), "calls": torch.tensor(0)})
    calls = iter([getattr(os, call)] * successes)
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(os, call, lambda *args: next(calls)(*args))
        module.save(folder)
    if call == "fsync":
        assert contents(folder) == contents(SAMPLE)
    else:
        with pytest.raises(ValueError, match="SHA-256"):
            StableHLOGraphModule.load(folder)
    module.save(folder)
    assert sorted(os.listdir(folder)) == FILES


@pytest.mark.parametrize("name", FILES)
def test_a_bad_file_is_named(folder, name):
    path = folder / name
    outside = path.rename(folder.parent / name)
    with pytest.raises(FileNotFoundError, match=f"has no {name}"):
        StableHLOGraphModule.load(folder)
    path.symlink_to(outside)
    with pytest.raises(ValueError, match=f"{name} is a link that leaves"):
        StableHLOGraphModule.load(folder)
    path.unlink()
    for damaged in (b"", outside.read_bytes()[:-5], b"\xff" + outside.read_bytes()[1:]):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=f"{name} .*damaged"):
            StableHLOGraphModule.load(folder)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (["version"], 3, "version 3, .* reads versions 1 and 2"),
        (["format"], "npm", "not the manifest of an export"),
        (["sha256", "../secret"], "", r"lists the files .*\.\./secret"),
        (["arguments"], None, "damaged"),
        (["arguments", 0], {}, "lacks the field 'kind'"),
        (["arguments", 0, "shape"], [2, 3], "not those of forward.mlir"),
        (["arguments", 0, "shape"], [-1], "no valid entry"),
        (["arguments", 0, "dtype"], "object", "no valid entry"),
        (["arguments", 0, "name"], "calls", "two arguments have one name"),
        (["arguments", 1, "offset"], 0, "calls cannot lie at the offset 0"),
        (["arguments", 3, "kind"], "input", "does not account for all"),
        (["results", 2, "name"], "table", "table updates no argument"),
        (["results", 0, "kind"], "check", "check is no bool"),
        (["returns"], "tensor", "one tensor for each output"),
        (["returns"], {"list": ["tensor"] * 4}, "one tensor for each output"),
        (["returns"], {"class": "os.system"}, "no outline"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_manifest(folder, path, value, message):
    node = manifest = json.loads((folder / "manifest.json").read_text())
    for key in path[:-1]:
        node = node[key]
    node[path[-1]] = value
    (folder / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(ValueError, match=message):
        StableHLOGraphModule.load(folder)
