"""In device memory, a step that repeats itself is cut into pieces that share executables."""

from pathlib import Path

import pytest
import torch
from helpers import assert_close, counted, regions_executed, run_python, using_plan

import torch_xla
import torch_xla.debug.metrics as met
from torch_xla._lazuli import Replay

QUICKLY = (
    "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true "
    "--xla_cpu_use_fusion_emitters=false"
)


@pytest.fixture(autouse=True)
def _in_device_memory():
    with using_plan("device"):
        yield


def test_deep_models():
    arguments = ["-q", "-p", "no:cacheprovider", str(Path(__file__).with_name("deep_models.py"))]
    code = f"import pytest, sys; sys.exit(pytest.main({arguments}))"
    process = run_python(code, check=False, XLA_FLAGS=QUICKLY)
    assert process.returncode == 0, process.stdout + process.stderr


@pytest.mark.parametrize("fails_early", [True, False])
def test_a_failed_check_in_one_piece_loses_nothing_in_any(fails_early, device):
    def step(weights, x, indices):
        x = x[indices[0] * 1]
        for weight in weights:
            x = (x.double() @ weight.double() + x.double()).tanh().float()
        change = x[indices[1] * 1].mean() + 1
        for weight in weights:
            weight.mul_(0.99).add_(change, alpha=0.01)
        torch_xla.sync()

    torch.manual_seed(0)
    wanted, x = [torch.randn(4, 4) / 8 for _ in range(200)], torch.randn(4, 4)
    good = [torch.arange(4), torch.arange(4)]
    bad = [good[0] + 9 * fails_early, good[1] + 9 * (not fails_early)]
    weights = [each.to(device) for each in wanted]
    on_device = [[index.to(device) for index in indices] for indices in (good, good, bad, good)]
    with pytest.raises(IndexError, match="out of bounds"):
        for indices in on_device:
            step(weights, x.to(device), indices)
        torch_xla.sync(wait=True)
    assert counted("rule::repeats") > 0
    step(weights, x.to(device), on_device[0])
    for _ in range(3):
        step(wanted, x, good)
    assert_close(weights, wanted)


def test_a_replayed_step_is_one_launch(device):
    def power(tensors):
        x, weight = tensors
        for _ in range(1300):
            x = x @ weight
        return [x]

    wanted = [torch.randn(4, 4), torch.eye(4).roll(1, 0)]
    tensors = [each.to(device) for each in wanted]
    assert_close(power(tensors), power(wanted))
    assert regions_executed() > 3
    _, replay = Replay.capture(power, tensors)
    torch_xla.sync(wait=True)
    met.clear_all()
    assert_close(replay(tensors), power(wanted))
    assert regions_executed() == 1
