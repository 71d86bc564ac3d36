"""A tiny step that is read at once runs on the thread that reads it."""

import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from helpers import assert_close, executions

import torch_xla

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it watches threads in /proc")


def executor_naps():
    """How often the executors' threads have gone to sleep, once they all have."""
    torch_xla._lazuli.wait()
    tasks = Path("/proc/self/task").iterdir()
    tasks = [task for task in tasks if (task / "comm").read_text() == "lazuli-run\n"]
    assert tasks
    for _ in range(10_000):
        states = "".join((task / "status").read_text() for task in tasks)
        if set(re.findall(r"State:\s+(\w)", states)) == {"S"}:
            return sum(map(int, re.findall(r"\nvoluntary_ctxt_switches:\s+(\d+)", states)))
        time.sleep(0.001)
    pytest.fail("an executor never went to sleep")


def policy(observation, weight, state):
    state.mul_(0.5).add_((observation @ weight).tanh().sum(0))
    return state.softmax(0).cpu()


@pytest.mark.parametrize(("rows", "wakes"), [(1, False), (50_000, True)])
def test_only_a_large_step_wakes_the_executor(rows, wakes, device):
    tensors = torch.randn(1, 8).repeat(rows, 1), torch.randn(8, 4), torch.zeros(4)
    on_device = [x.to(device) for x in tensors]
    assert_close(policy(*on_device), policy(*tensors))
    before = executor_naps(), executions()
    for _ in range(20):
        assert_close(policy(*on_device), policy(*tensors))
    assert (executor_naps() > before[0], executions()) == (wakes, before[1] + 20)


def test_it_waits_for_the_steps_before_it(device):
    big, total = torch.ones(400, 400).to(device), torch.zeros(()).to(device)
    for count in range(1, 20):
        total.add_((big @ big)[0, 0])
        torch_xla.sync()
        assert total.add_(1).item() == 401 * count


def test_an_error_is_raised_at_the_read_and_cancels_later_writes(device):
    table, before, after = (torch.zeros(shape).to(device) for shape in (5, (), ()))

    def look_up(index):
        before.add_(1)
        row = table[torch.tensor([index]).to(device) + 0]
        after.add_(1)
        return row.item()

    look_up(0)
    naps = executor_naps()
    assert [look_up(1) for _ in range(9)] == [0] * 9
    assert executor_naps() == naps
    with pytest.raises(IndexError):
        look_up(5)
    assert (look_up(2), before.item(), after.item()) == (0, 12, 11)


def test_the_modes_of_the_reader_neither_reach_the_step_nor_change(device):
    x = torch.randn(4, 4, dtype=torch.float32)
    on_device, threads = x.to(device), torch.get_num_threads()
    for mode in (torch.autocast("cpu"), torch.inference_mode(), torch.device("meta")):
        y = torch.addmv(on_device[0], on_device, on_device[1]).prod()
        with mode:
            got = y.item()
        assert_close(got, torch.addmv(x[0], x, x[1]).prod().item())
    with torch.autocast("cpu"):
        (on_device + 1).cpu()
        assert (x @ x).dtype == torch.bfloat16
    assert (torch.get_num_threads(), torch.is_grad_enabled()) == (threads, True)


def test_several_threads_read_at_once(device):
    shared, big = torch.zeros((), dtype=torch.int64).to(device), torch.ones(200, 200).to(device)

    def count(stride):
        own, seen = torch.zeros((), dtype=torch.int64).to(device), []
        for i in range(300):
            shared.add_(1)
            if stride == 1 and i % 10 == 0:  # This one is for the executor's thread.
                assert (big @ big).sum().item() == 200**3
            seen.append(own.add_(stride).item())
        return seen == [stride * i for i in range(1, 301)]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(count, range(1, 5))) == [True] * 4
    assert shared.item() == 1200


def test_a_tiny_step_keeps_subnormals_as_others_do(device):
    x = torch.full((4,), 1e-20).to(device)
    want = (x * x).cpu().view(torch.int32)
    torch.set_flush_denormal(True)
    try:
        assert (x * x).cpu().view(torch.int32).equal(want)
    finally:
        torch.set_flush_denormal(False)
    assert want.all()
