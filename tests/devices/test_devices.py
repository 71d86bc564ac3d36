"""Several devices in one process. Their number is fixed at the start, so it takes a new process."""

from pathlib import Path

from helpers import run_python


def test_on_four_devices():
    """To run one of these files by hand, give pytest its path, with CPU_NUM_DEVICES=4."""
    files = sorted(map(str, Path(__file__).parent.glob("on_four_*.py")))
    code = f"import pytest; raise SystemExit(pytest.main(['-q', '-pno:cacheprovider', *{files}]))"
    process = run_python(code, check=False, CPU_NUM_DEVICES="4")
    assert process.returncode == 0, process.stdout + process.stderr


def test_before_the_start():
    code = """
import os, pytest, torch, torch_xla
import torch_xla.core.xla_model as xm, torch_xla.distributed.xla_multiprocessing as xmp
import torch_xla.runtime as xr

def replica(index):
    assert torch_xla.devices() == [torch_xla.device()] == [torch.device("xla:0")]
    assert (xr.global_device_count(), xr.global_runtime_device_count()) == (2, 2)
    assert [each["process_index"] for each in xr.global_runtime_device_attributes()] == [0, 1]
    assert xm.all_reduce("sum", torch.ones(1, device="xla")).item() == 2
    with pytest.raises(IndexError, match="each replica calls its own device 'xla:0'"):
        torch_xla.device(2 if index else 1)
    with pytest.raises(NotImplementedError, match="SPMD .* in a job of 2 replicas.*fully_shard"):
        xr.use_spmd()
    assert not xr.is_spmd()

# Counting, choosing and seeding devices start nothing, so the process can still fork.
assert torch_xla.device_count() == 3 and torch_xla.device(2) == torch.device("xla:2")
torch.manual_seed(0), xm.get_rng_state("xla:1"), torch_xla.real_devices()
xmp.spawn(replica, nprocs=2, start_method="fork")

torch_xla.device(0)
os.environ.update(XLA_USE_SPMD="1", XLA_AUTO_SPMD="1")
assert (torch_xla.device_count(), xr.global_runtime_device_count()) == (1, 3)
with pytest.raises(NotImplementedError, match="XLA_AUTO_SPMD"):
    torch.ones(2, device="xla")
del os.environ["XLA_AUTO_SPMD"]
assert torch.ones(2, device="xla").sum().item() == 2
assert torch_xla._lazuli.is_spmd()
"""
    run_python(code, CPU_NUM_DEVICES="3")
