"""Exported models, run by another XLA in a process without PyTorch."""

import importlib.util
import itertools
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import run_python
from torch import nn
from torch.export import Dim
from torch.utils import _pytree as pytree

import torch_xla
import torch_xla.core.xla_model as xm
from export.exporting import export_dynamic
from export.test_dynamic_sizes import CASES

ROOT = Path(__file__).parents[2]
WORKLOADS = runpy.run_path(str(ROOT / "benchmarks" / "workloads.py"))
needs_jax = pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="JAX is not installed")


def narrow_resnet18():
    widths = [4, 4, 4, 8, 8, 16, 16, 32, 32]
    blocks = (WORKLOADS["_Residual"](a, b, 1 + (a != b)) for a, b in itertools.pairwise(widths))
    stem = nn.Conv2d(3, 4, 7, 2, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
    model = nn.Sequential(*stem, *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10))
    model(torch.randn(4, 3, 32, 32))  # It gathers statistics.
    return model


@needs_jax
def test_a_resnet_and_a_gpt_give_eagers_outputs(tmp_path):
    cases = {
        "resnet": (narrow_resnet18(), lambda: torch.randn(2, 3, 32, 32)),
        "gpt": (WORKLOADS["_Gpt"](50, 8, 16, depth=2), lambda: torch.randint(50, (2, 8))),
    }
    wanted = {}
    for name, (model, draw) in cases.items():
        torch_xla.save_torch_model_as_stablehlo(model.eval(), (draw(),), tmp_path / name)
        np.save(tmp_path / f"{name}.npy", x := draw())
        wanted[name] = model(x).detach()
    run_python(
        f"""
        import os, runpy, sys
        from pathlib import Path
        import numpy as np

        os.chdir({str(tmp_path)!r})
        runner = {str(ROOT / "examples" / "run_with_jax.py")!r}
        for name in ("resnet", "gpt"):
            sys.argv[1:] = name, name + ".npz", name + ".npy"
            run = runpy.run_path(runner, run_name="__main__")["run"]

        sample = Path({str(Path(__file__).parent / "format_1")!r})
        assert run(sample, [np.array([2, 0])])["output['rows']"].tolist() == [[2.5, 0], [0.5, 0]]
        for bad in ([3, 0], [0]):
            np.testing.assert_raises(ValueError, run, sample, [np.array(bad)])
        assert not any(name.startswith("torch") for name in sys.modules)
        """,
        JAX_PLATFORMS="cpu",
    )
    for name, want in wanted.items():
        got = torch.from_numpy(np.load(tmp_path / f"{name}.npz")["output"])
        torch.testing.assert_close(got, want)


@needs_jax
def test_dynamic_sizes(tmp_path):
    gpt = WORKLOADS["_Gpt"](50, 64, 16, depth=2).eval()
    sizes = {0: Dim("batch", min=1, max=4), 1: Dim("length", min=1, max=64)}
    module = export_dynamic(gpt, (torch.randint(50, (2, 8)), sizes))
    module.save(tmp_path / "gpt")
    calls = [("gpt", gpt, torch.randint(50, shape)) for shape in ((1, 1), (4, 4), (3, 64))]
    for _, _, x in calls:
        torch.testing.assert_close(module(x).cpu(), gpt(x), rtol=0, atol=1e-5)

    def all_cases(x):
        return [case(x) for case in CASES.values()]

    export_dynamic(all_cases, (torch.randn(3, 12), {1: Dim.DYNAMIC})).save(tmp_path / "ops")
    calls.append(("ops", all_cases, torch.randn(3, 21)))
    for i, (_, _, x) in enumerate(calls):
        np.save(tmp_path / f"{i}.npy", x)
    run_python(
        f"""
        import os, runpy
        from pathlib import Path
        import numpy as np

        os.chdir({str(tmp_path)!r})
        run = runpy.run_path({str(ROOT / "examples" / "run_with_jax.py")!r})["run"]
        for i, name in enumerate({[name for name, _, _ in calls]}):
            np.savez(f"{{i}}.npz", **run(Path(name), [np.load(f"{{i}}.npy")]))
        with np.testing.assert_raises_regex(Exception, r"exported for .* <= 4"):
            run(Path("gpt"), [np.zeros((5, 8), np.int64)])
        """,
        JAX_PLATFORMS="cpu",
    )
    for i, (_, model, x) in enumerate(calls):
        got = [torch.from_numpy(y) for y in np.load(tmp_path / f"{i}.npz").values()]
        torch.testing.assert_close(got, pytree.tree_leaves(model(x)), rtol=0, atol=1e-5)


@needs_jax
def test_bytecode_runs(device, tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    x = torch.tensor([0.5, -1.0])
    code = xm.get_stablehlo_bytecode([x.to(device).erf().asin() * 2])
    assert code.startswith(b"ML\xefR")
    (tmp_path / "code").write_bytes(code)
    run_python(f"""
        import jax, numpy as np
        from jax.extend import backend

        device, code = jax.devices()[0], open({str(tmp_path / "code")!r}, "rb").read()
        program = device.client.compile_and_load(code, [device], backend.get_compile_options(1, 1))
        (y,) = program.execute([jax.numpy.array({x.tolist()})])
        np.testing.assert_allclose(y, {(x.erf().asin() * 2).tolist()}, rtol=1e-6)
    """)


def test_bytecode_needs_jax(device, monkeypatch):
    monkeypatch.setitem(sys.modules, "jax.extend.mlir", None)
    with pytest.raises(ImportError, match="pip install jax"):
        xm.get_stablehlo_bytecode([torch.ones(1, device=device)])
