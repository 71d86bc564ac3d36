"""The core on a plugin that is not the CPU's: shim.cpp, installed as the CUDA plugin would be.

A process starts one plugin, so each `_check` function runs in a process of its own.
"""

import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pytest
import torch
from helpers import assert_close, compiles, run_python
from profiles import profiles_in, read

import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.debug.profiler as xp
import torch_xla.distributed.xla_multiprocessing as xmp
import torch_xla.runtime as xr
from plugins import fakes
from torch_xla import _lazuli

DEADLINE_EXCEEDED, NOT_FOUND = "error 4", "error 5"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Runs a function on a machine with two GPUs, a driver and the plugin's packages."""
    site = tmp_path_factory.mktemp("site")
    shim = fakes.make_shim(site)
    machine = fakes.make_driver(site) | {"SHIM": str(shim), "PJRT_DEVICE": "CUDA"}
    machine["PYTHONPATH"] = os.pathsep.join([str(site), *sys.path])
    fakes.install_for_jax(site, "xla_cuda13", shim)
    fakes.install_cuda_libraries(site, 13, Path(machine["FAKE_DRIVER"]))
    return lambda check: run_python(f"import {__name__} as it; it.{check.__name__}()", **machine)


def train(device, rows=slice(None)):
    torch.manual_seed(0)
    model = torch.nn.Sequential(
        torch.nn.Embedding(10, 6), torch.nn.LayerNorm(6), torch.nn.Tanh(), torch.nn.Linear(6, 10)
    ).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for batch in torch.randint(10, (5, 8)):
        tokens = batch[rows].to(device)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(tokens), 9 - tokens).backward()
        optimizer.step() if device == "cpu" else xm.optimizer_step(optimizer, barrier=True)
    return list(model.parameters())


def test_a_lone_process(run):
    run(_check_a_lone_process)


def _check_a_lone_process():
    for variables, message in [
        ({"SHIM_VERSION": "1.0"}, r"version 1\.0"),
        ({"SHIM_VERSION": "0.20"}, r"version 0\.20"),
        ({"SHIM_FUNCTIONS": "40"}, "fewer functions"),
        ({"SHIM_DEVICES": "0"}, "no device.*nvidia-smi"),
    ]:
        with mock.patch.dict(os.environ, variables), pytest.raises(RuntimeError, match=message):
            _lazuli.start()

    os.environ.update(SHIM_VERSION="0.200", SHIM_FUNCTIONS="120", SHIM_DEVICES="2")
    os.environ.update(PJRT_ALLOCATOR_PREALLOCATE="0", PJRT_ALLOCATOR_FRACTION="1")
    os.environ.update(PJRT_ALLOCATOR_CUDA_ASYNC="1")
    assert_close(train("xla"), train("cpu"))
    assert 0 < compiles() <= 3
    assert (_lazuli.platform(), _lazuli.api_version()) == ("shim", (0, 200))
    assert _lazuli.uses_device_memory()
    assert torch_xla.real_devices() == ["CUDA:0", "CUDA:1"]
    options = {"allocator": "cuda_async", "preallocate": False, "memory_fraction": 1.0}
    assert _lazuli.device_attributes(1) == {"id": 1, "process_index": 0, **options}

    x = torch.randn(3, 4)
    for dtype in (torch.bool, torch.uint8, torch.int64, torch.bfloat16, torch.complex64):
        on_device = x.to(dtype).t().to("xla:0").to("xla:1")
        assert_close(on_device + on_device, x.to(dtype).t() + x.to(dtype).t())
    assert_close(torch.linalg.svdvals(x.to("xla") * 2) + 1, torch.linalg.svdvals(x * 2) + 1)

    info = xm.get_memory_info()
    assert (info["bytes_used"], info["peak_bytes_used"], info["bytes_limit"]) == (100, 200, 300)
    weights = x.to("xla")
    for needs_memory in (lambda: x.to("xla"), lambda: weights.add_(1).cpu()):
        torch_xla.sync(wait=True)
        with mock.patch.dict(os.environ, SHIM_IS_FULL="1"), pytest.raises(torch.OutOfMemoryError):
            needs_memory()
        assert_close(weights * 2, x * 2)


def test_replicas_meet_through_the_store(run):
    run(_check_replicas)


def _check_replicas():
    xmp.spawn(_check_a_replica, start_method="fork")


def _check_a_replica(rank):
    # The first to get the lock must not wait there for the other's plugin to start.
    xmp.MpSerialExecutor().run(lambda: torch.ones(1, device="xla").item())
    assert (xr.world_size(), xr.device_type()) == (2, "CUDA")
    assert _lazuli.device_attributes(0) == {
        "id": 0,
        "process_index": 0,
        "node_id": rank,
        "num_nodes": 2,
        "visible_devices": [rank],
        "get": f"from\0{1 - rank}",
        "try-get": f"from\0{rank}",
        "get of nothing": DEADLINE_EXCEEDED,
        "try-get of nothing": NOT_FOUND,
    }
    assert_close(train("xla", slice(rank, None, 2)), train("cpu"))


def test_an_older_plugin_by_its_path_alone(run):
    run(_check_an_older_plugin)


def _check_an_older_plugin():
    """It rejects the CPU's option, and its table ends where it did in that version."""
    del os.environ["PJRT_DEVICE"]
    os.environ.update(PJRT_LIBRARY_PATH=os.environ["SHIM"])
    os.environ.update(SHIM_VERSION="0.70", SHIM_FUNCTIONS="109")
    assert_close(train("xla"), train("cpu"))
    assert (_lazuli.platform(), _lazuli.api_version()) == ("shim", (0, 70))


def test_a_profile_has_the_plugins_kernels_in_their_steps(run):
    run(_check_profiles)


def _check_profiles():
    def profile():
        with tempfile.TemporaryDirectory() as folder:
            xp.start_trace(folder)
            for step in range(3):
                with xp.StepTrace("train", step_num=step):
                    x = torch.ones(4, device="xla").exp()
            assert "dispatch" not in xp.stop_trace().read_text() and x.is_xla
            return read(*profiles_in(Path(folder)), clicked=["cuLaunchKernel"])[0]

    with pytest.warns(match="began before the device's first use"):
        assert "shim_kernel" not in {span["name"] for span in profile()}
    spans = profile()
    steps = [span for span in spans if span["name"].startswith("train") and "Main" in span["row"]]
    kernels = [span for span in spans if span["name"] == "shim_kernel"]
    launches = [span for span in spans if span["name"] == "cuLaunchKernel"]
    assert len(steps) == 3
    for step, launch, kernel in zip(steps, launches, kernels, strict=True):
        assert step["args"]["group_id"] == launch["args"]["group_id"] == kernel["args"]["group_id"]
        assert (launch["row"], launch["args"]["origin"]) == ("executor", "the shim")
        assert step["ts"] < kernel["ts"] < max(span["ts"] + span["dur"] for span in steps) + 60e6

    for fault, message in [("1", "CUPTI is missing"), ("2", "ends inside")]:
        os.environ["SHIM_PROFILER"] = fault
        with pytest.warns(match=f"profiler failed.*{message}"):
            names = {span["name"] for span in profile()}
        assert "train 2" in names and "shim_kernel" not in names
