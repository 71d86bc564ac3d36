"""Importing, finding the plugin, and what the environment can get wrong."""

import importlib.metadata

import pytest
import torch
from helpers import run_python

from torch_xla._internal import plugin


def test_another_torch_is_refused_before_the_extension_loads():
    run_python("""
import sys, pytest, torch
built_against = torch.__version__.split("+")[0]
torch.__version__ = "2.99.0"
with pytest.raises(ImportError, match=f"against torch {built_against}, but torch 2.99.0"):
    import torch_xla
assert "torch_xla._lazuli" not in sys.modules
""")


def test_each_bad_setting_is_named_and_can_be_corrected(tmp_path):
    (tmp_path / "text.so").write_text("This is not a library.")
    mistakes = [
        ("LAZULI_PLAN", "fast", "LAZULI_PLAN=fast.*auto, xla, aten"),
        ("LAZULI_PLANN", "xla", "LAZULI_PLANN.*LAZULI_PLAN,"),
        ("PJRT_DEVICE", "ABACUS", "PJRT_DEVICE=ABACUS names no plugin"),
        ("PJRT_SELECT_DEFAULT_DEVICE", "0", "Set PJRT_DEVICE=CPU"),
        ("PJRT_LIBRARY_PATH", str(tmp_path / "missing.so"), "missing.so is not a file"),
        ("PJRT_LIBRARY_PATH", str(tmp_path / "text.so"), "text.so"),
        ("PJRT_LIBRARY_PATH", torch._C.__file__, "GetPjrtApi"),
        ("CPU_NUM_DEVICES", "many", "CPU_NUM_DEVICES=many"),
    ]
    code = f"""
import os, pytest, torch, torch_xla

for name, value, message in {mistakes}:
    os.environ[name] = value
    with pytest.raises((RuntimeError, ValueError), match=message):
        torch.ones(2, device="xla")
    del os.environ[name]

os.environ["XLA_USE_F16"] = "1"
os.environ["XLA_USE_FP16"] = "0"
with pytest.warns(UserWarning, match="XLA_USE_F16=1 is not supported") as warnings:
    assert torch.ones(2, device="xla").sum().item() == 2
assert len(warnings) == 1

import torch_xla.distributed.xla_backend
torch.distributed.init_process_group("xla", init_method="xla://")
torch.distributed.all_reduce(alone := torch.ones(2, device="xla"))
assert alone.tolist() == [1, 1]
"""
    assert run_python(code, PJRT_DEVICE="").stderr == ""


def test_a_missing_plugin_says_what_to_install(monkeypatch):
    monkeypatch.delenv("PJRT_LIBRARY_PATH", raising=False)
    monkeypatch.setattr(importlib.metadata, "entry_points", lambda **_: [])
    with pytest.raises(RuntimeError, match=r"pip install .*xla-cpu-pjrt"):
        plugin.prepare()


def test_the_variables_name_a_persistent_cache(tmp_path):
    run_python(
        "import torch, torch_xla; torch.ones(3).to('xla').sin().cpu()",
        LAZULI_PLAN="xla",
        XLA_PERSISTENT_CACHE_PATH=str(tmp_path),
    )
    entries = set(tmp_path.iterdir())
    code = """
import torch, torch_xla.debug.metrics as met
x = torch.ones(3).to("xla")
x.sin().cpu()
assert met.metric_data("CompileTime") is None
x.cos().cpu()
assert met.metric_data("CompileTime")
"""
    run_python(
        code,
        LAZULI_PLAN="xla",
        XLA_PERSISTENT_CACHE_PATH=str(tmp_path),
        XLA_PERSISTENT_CACHE_READ_ONLY="1",
    )
    assert set(tmp_path.iterdir()) == entries
