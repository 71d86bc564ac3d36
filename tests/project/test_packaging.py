"""What an install checks. `make check-install` does a real one."""

import os
import runpy
import sys
import venv
from pathlib import Path
from unittest import mock

import pytest
import torch

from torch_xla._internal import distribution

installed_torch = runpy.run_path(Path(__file__).parents[2] / "tools/installed_torch.py")


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Makes a distribution's metadata the first that a new interpreter finds."""
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.delenv("LAZULI_BUILD_PYTHON", raising=False)

    def write_metadata(name, version):
        folder = tmp_path / f"{name}-{version}.dist-info"
        folder.mkdir()
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")

    return write_metadata


def dependencies():
    return installed_torch["Provider"]().dynamic_metadata({"requirements": []}, {})["dependencies"]


def test_the_wheel_requires_the_installed_release_of_torch(install):
    install("torch_xla", distribution.VERSION)  # An earlier Lazuli is no obstacle.
    assert dependencies() == ["torch>=2.11,=={}.{}.*".format(*torch.__version__.split("."))]


@pytest.mark.parametrize("is_active", [True, False])
def test_under_uv_the_target_environment_is_found(tmp_path, monkeypatch, is_active):
    target = tmp_path / ("active" if is_active else ".venv")
    venv.create(target, symlinks=True)
    (site,) = target.glob("lib/*/site-packages")
    (site / "torch").mkdir()
    (site / "torch-2.99.0.egg-info").write_text("Name: torch\nVersion: 2.99.0\n")
    builder = tmp_path / "builder"
    venv.create(builder, symlinks=True)
    path = f"{builder}/bin:{target}/bin" if is_active else f"{builder}/bin"
    environment = {"VIRTUAL_ENV": str(builder), "PATH": path, "PWD": str(tmp_path)}
    monkeypatch.setattr(sys, "executable", str(builder / "bin/python"))
    with mock.patch.dict(os.environ, environment, clear=True):
        assert dependencies() == ["torch>=2.11,==2.99.*"]


@pytest.mark.parametrize(
    ("name", "message"),
    [("torch", "torch 2.9.0 is installed"), ("torch_xla", "pip uninstall torch_xla")],
)
def test_a_build_that_could_not_work_is_refused(install, name, message):
    install(name, "2.9.0")
    with pytest.raises(SystemExit, match=message):
        dependencies()


def test_a_wheel_installed_over_pytorch_xla_says_so(install, tmp_path, monkeypatch):
    monkeypatch.setattr(distribution, "SITE", tmp_path)
    install("torch_xla", distribution.VERSION)
    distribution.check()
    install("torch_xla", "2.8.1")
    with pytest.raises(ImportError, match=r"installed over PyTorch/XLA 2\.8\.1"):
        distribution.check()
