"""PT_XLA_DEBUG, the graph dumps, and the variables that put source lines into graphs."""

import re

import pytest
import torch
from helpers import using_plan, using_settings

import torch_xla
import torch_xla.debug.profiler as xp
import torch_xla.distributed.parallel_loader as pl


@pytest.fixture
def setting(monkeypatch, device):
    def set_variables(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        torch_xla.sync()

    yield set_variables
    monkeypatch.undo()
    torch_xla.sync()


def causes(text, kind):
    return re.findall(rf"^{kind} Analysis: {kind} Cause\n{kind} Analysis:   (.*)$", text, re.M)


def test_each_cut_is_explained(setting, capsys, device):
    x = torch.ones(3).to(device)
    setting(PT_XLA_DEBUG=1)
    x.neg_()
    torch_xla.sync()
    x.sum().item()
    x.abs().nonzero()
    with xp.StepTrace("step"):
        x.neg_()
    for _ in pl.MpDeviceLoader([0], device):
        x.neg_()
    x.neg_()
    torch_xla.compile(x.neg_, name="flip")()
    text = capsys.readouterr().err
    assert causes(text, "Execution") == [
        "user torch_xla.sync",
        "most likely user code trying to access tensor value before torch_xla.sync",
        "aten::nonzero needs its data at once, and runs on the CPU",
        "torch_xla.sync when exiting a profiler StepTrace region",
        "torch_xla.sync in parallel loader at step end",
        "torch_xla.compile clear the pending graph prior calling the target function",
        "torch_xla.compile",
    ]
    assert causes(text, "Compilation") == causes(text, "Execution")[:3]
    assert re.findall("Graph Name: (.*)", text) == ["flip_clear_pending", "flip"]
    assert f"Analysis:   test_each_cut_is_explained ({__file__}:" in text


def test_level_one_describes_only_new_graphs(setting, tmp_path, device):
    setting(PT_XLA_DEBUG_LEVEL=1, PT_XLA_DEBUG_FILE=tmp_path / "log", PT_XLA_DEBUG_MAX_FRAME=1)
    with using_plan("xla"):
        for length in (2**18, 2**18, 2**19):
            (torch.ones(length).to(device).neg_() + 1).sum().item()
    text = (tmp_path / "log").read_text()
    assert len(causes(text, "Compilation")) == 2 and "Execution Analysis" not in text
    assert "Changed: dim 0 of this input: 262144 -> 524288, at " + __file__ in text
    assert re.search(r"Triggered Execution: \n.*test_level_one.*\n.*:   \.{10}\n.*: -{80}\n", text)
    assert "Graph input size: 0.000977 GB" in text
    assert "Intermediate tensor size: 0.001953 GB" in text


@pytest.mark.parametrize(
    ("form", "op"),
    [("text", "= aten::tanh(%0[3])"), ("stablehlo", "stablehlo.tanh"), ("dot", "input0 -> node0")],
)
def test_the_graph_of_every_cut_is_saved(setting, tmp_path, device, form, op):
    x = torch.ones(3).to(device)
    setting(XLA_SAVE_TENSORS_FILE=tmp_path / "graphs", XLA_SAVE_TENSORS_FMT=form)
    x = x.tanh()
    torch_xla.sync()
    torch_xla.sync()
    x.tanh().cpu()
    text = (tmp_path / "graphs.0").read_text()
    assert text.count("## BEGIN_GRAPH") == text.count("## END_GRAPH") == text.count(op) == 2


@pytest.mark.parametrize("name", ["XLA_SAVE_TENSORS_FMT", "PT_XLA_DEBUG_LEVEL"])
def test_a_bad_value_is_named(setting, name):
    with pytest.raises(ValueError, match=f"{name}=loud"):
        setting(PT_XLA_DEBUG=1, **{name: "loud"})


def test_a_file_that_cannot_be_written_loses_no_work(setting, tmp_path, device):
    setting(XLA_SAVE_TENSORS_FILE=tmp_path / "missing" / "graphs")
    x = torch.ones(2, device=device) * 3
    with pytest.raises(FileNotFoundError):
        torch_xla.sync()
    assert x.tolist() == [3, 3]


@pytest.mark.parametrize("is_on", [False, True])
def test_graphs_have_source_lines_on_request(device, is_on):
    with using_settings(XLA_IR_DEBUG=str(is_on), XLA_HLO_DEBUG=str(is_on)), using_plan("xla"):
        code = compile("x.argmax() + 1", 'a "quoted\\ é.py', "eval")
        y = eval(code, {"x": torch.ones(3, device=device)})
        assert ('# a "quoted\\ é.py:1' in torch_xla._XLAC._get_xla_tensors_text([y])) == is_on
        assert ('loc("aten::add at a \\22' in torch_xla._XLAC._get_xla_tensors_hlo([y])) == is_on
        assert y.item() == 1
