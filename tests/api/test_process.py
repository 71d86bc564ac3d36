"""Threads, fork, Ctrl-C and exit."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers import run_python

import torch_xla


def test_threads_train_side_by_side(device, plan):
    def train(target, seed):
        data = torch.randn(8, 4, generator=torch.Generator().manual_seed(seed)).to(target)
        weight = torch.ones(4, device=target, requires_grad=True)
        optimizer = torch.optim.SGD([weight], lr=0.05, momentum=0.5)
        for step in range(8):
            optimizer.zero_grad()
            loss = (data @ weight).square().mean()
            loss.backward()
            optimizer.step()
            if step % 2:
                torch_xla.sync() if seed % 2 else loss.item()
        return weight.detach().cpu()

    with ThreadPoolExecutor(3) as pool:
        got = list(pool.map(lambda seed: train(device, seed), range(3)))
    torch.testing.assert_close(got, [train("cpu", seed) for seed in range(3)])


def test_a_pending_tensor_outlives_the_thread_that_made_it(device):
    with ThreadPoolExecutor(1) as pool:
        made = pool.submit(lambda: torch.ones(2, device=device) * 3).result()
    assert (made + 1).tolist() == [4, 4]


def test_a_backward_hook_may_read_and_raise(device):
    def reject(grad):
        raise ValueError(f"gradient {grad.tolist()}")

    weight = torch.ones(2, device=device, requires_grad=True)
    hook = weight.register_hook(reject)
    with pytest.raises(ValueError, match=r"gradient \[3.0, 3.0\]"):
        (weight * 3).sum().backward()
    hook.remove()
    (weight * 5).sum().backward()
    assert weight.grad.tolist() == [5, 5]


def test_a_child_can_use_the_device_only_if_forked_before_its_first_use():
    run_python("""
import os, torch, torch_xla

def outcome_in_child(action):
    reader, writer = os.pipe()
    if os.fork() == 0:
        try:
            outcome = action()
        except RuntimeError as error:
            outcome = error
        os.write(writer, str(outcome).encode())
        raise SystemExit  # Exit handlers run too.
    os.close(writer)
    assert os.wait()[1] == 0
    return os.read(reader, 4096).decode()

def compute():
    return (torch.ones(2, device=torch_xla.device()) + 1).tolist()

torch_xla.real_devices(), torch_xla.runtime.world_size()
assert outcome_in_child(compute) == "[2.0, 2.0]"
pending = torch.ones(2, device="xla") * 3
assert "fork" in outcome_in_child(compute)
assert "fork" in outcome_in_child(pending.cpu)
assert outcome_in_child(lambda: torch.ones(2).sum().item()) == "2.0"
assert pending.tolist() == [3, 3]
""")


INTERRUPT = """
import os, signal, threading, torch, torch_xla
import torch_xla.debug.metrics as met

def interrupt(wait):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        wait()
    except KeyboardInterrupt:
        return
    raise AssertionError("It was not interrupted.")
"""


def test_ctrl_c_ends_a_wait_and_loses_no_work():
    code = """
identity = x = torch.eye(1024).to("xla")
torch_xla.sync(wait=True)
met.clear_all()
for _ in range(60):
    x = x @ identity
interrupt(x.cpu)
assert met.metric_data("ExecuteTime") is None
assert torch.equal(x.cpu(), torch.eye(1024))
"""
    run_python(INTERRUPT + code, LAZULI_PLAN="aten", OMP_NUM_THREADS="1")


def test_ctrl_c_ends_the_wait_for_a_compile_and_exit_abandons_it():
    code = """
pieces = [torch.ones(size).to("xla").sin().cumsum(0) for size in range(2, 150)]
interrupt(pieces[-1].cpu)
assert met.metric_data("CompileTime") is None
"""
    run_python(INTERRUPT + code, LAZULI_PLAN="xla")


def test_exit_with_work_a_loader_and_closures_pending():
    result = run_python("""
import itertools, time, torch, torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.distributed.parallel_loader as pl

def report(value):
    time.sleep(0.2)
    print(value.item())
    raise ValueError("from the last closure")

batches = iter(pl.MpDeviceLoader(itertools.repeat(torch.ones(64, 64)), "xla"))
launched = next(batches) @ next(batches)
xm.add_step_closure(report, (launched.mean(),), run_async=True)
torch_xla.sync()
recorded = launched + 1
xm.add_step_closure(print, ("never",))
""")
    assert result.stdout == "64.0\n"
    assert "from the last closure" in result.stderr
    assert "1 step closure(s) never ran" in result.stderr
