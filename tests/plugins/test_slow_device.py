"""A device that is kept busy: shim.cpp ends no program until it is told to.

A process starts one plugin, so the tests of the class run in a process of their own.
"""

import ctypes
import os
import subprocess
import sys
import time

import pytest
import torch
from helpers import assert_close, compiles, counted, fallbacks

import torch_xla
import torch_xla.debug.metrics as met
from plugins import fakes

SHIM = os.environ.get("LAZULI_TEST_SHIM")


@pytest.mark.skipif(bool(SHIM), reason="this is that process")
def test_on_the_shim(tmp_path):
    shim = str(fakes.make_shim(tmp_path))
    environment = os.environ | {"LAZULI_TEST_SHIM": shim, "PJRT_LIBRARY_PATH": shim}
    command = [sys.executable, "-m", "pytest", "-q", f"{__file__}::TestOnTheShim"]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert process.returncode == 0 and "skipped" not in process.stdout, process.stdout


@pytest.fixture
def shim():
    library = ctypes.CDLL(SHIM)
    yield library
    library.shim_release(0)


def await_launches(shim, count):
    deadline = time.monotonic() + 60
    while shim.shim_held_programs() < count:
        assert time.monotonic() < deadline, "the executor waits for the device"
        time.sleep(0.01)


def trainer(device, checks):
    """With `checks` the indices are computed, so that only the device can judge them."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Embedding(50, 64), torch.nn.Linear(64, 64)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)

    def step(first):
        tokens = torch.arange(first, first + 8).to(device)
        model(tokens * 1 if checks else tokens).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        torch_xla.sync()

    for first in range(3):
        step(first)
    torch_xla.sync(wait=True)
    met.clear_all()
    return step, list(model.parameters())


@pytest.mark.skipif(not SHIM, reason="test_on_the_shim runs these")
class TestOnTheShim:
    @pytest.mark.parametrize("checks", [False, True])
    def test_a_step_is_queued_before_the_last_has_ended(self, shim, checks):
        eager, want = trainer("cpu", checks)
        step, got = trainer("xla", checks)
        shim.shim_hold()
        step(10), step(20)
        await_launches(shim, 2)
        assert met.metric_data("InputOutputAliasCount")[1] == 2 * 2 * len(got)
        shim.shim_release(0)
        eager(10), eager(20)
        assert compiles() == 0
        assert_close(got, want)

    def test_a_step_behind_a_failed_one_writes_nothing(self, shim):
        eager, want = trainer("cpu", True)
        step, got = trainer("xla", True)
        shim.shim_hold()
        step(45), step(20)
        await_launches(shim, 2)
        shim.shim_release(0)
        with pytest.raises(IndexError, match="index out of range"):
            torch_xla.sync(wait=True)
        assert_close(got, want)
        step(30), eager(30)
        assert_close(got, want)

    def test_nor_does_one_that_has_no_checks_itself(self, shim):
        table, total = torch.arange(4.0).to("xla"), torch.zeros(1).to("xla")

        def steps(index):
            picked = table[torch.tensor([index]).to("xla") * 1]
            torch_xla.sync()
            total.add_(picked), table.add_(1)
            torch_xla.sync()

        for index in (1, 2):
            steps(index)
        torch_xla.sync(wait=True)
        shim.shim_hold()
        steps(9)
        await_launches(shim, 2)
        shim.shim_release(0)
        with pytest.raises(IndexError, match="out of bounds"):
            torch_xla.sync(wait=True)
        assert (total.item(), table.tolist()) == (4, [2, 3, 4, 5])

    def test_a_late_failure_of_the_device_spoils_only_what_it_took(self, shim):
        taken, read = torch.ones(8).to("xla"), torch.ones(8).to("xla")
        for _ in range(2):
            taken.add_(read)
            torch_xla.sync(wait=True)
        shim.shim_hold()
        for _ in range(2):
            taken.add_(read)
            torch_xla.sync()
        await_launches(shim, 2)
        shim.shim_release(1)
        for use in (lambda: torch_xla.sync(wait=True), taken.cpu):
            with pytest.raises(torch.OutOfMemoryError):
                use()
        assert (read * 2).tolist() == [2] * 8

    def test_regions_compile_at_the_same_time(self, shim):
        x = torch.randn(5, 5)
        on_device = x.to("xla")
        shim.shim_await_compiles(2)
        got = torch.linalg.svdvals(on_device.cos() * 3).sin() + 1
        assert_close(got, torch.linalg.svdvals(x.cos() * 3).sin() + 1)
        assert (compiles(), counted("XlaRegionsExecuted")) == (2, 2)

    def test_no_float64_is_bitcast(self):
        """A TPU's compiler refuses that, and so does the shim's."""
        x = torch.tensor([-0.0, 0.0, -1e-200, 3], dtype=torch.float64)

        def program(x):
            draws = torch.randint(9, (4,), device=x.device), torch.rand_like(x)
            return x * 0.1 + 2.5, x.signbit(), x.copysign(-x), [each < 9 for each in draws]

        assert_close(program(x.to("xla")), program(x))
        assert fallbacks() == []
        assert_close(x.to("xla").nextafter(x.to("xla") + 1), x.nextafter(x + 1))
