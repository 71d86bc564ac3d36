"""An error belongs to the thread that recorded its op."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers import run_python

import torch_xla


@pytest.fixture
def in_other_thread():
    with ThreadPoolExecutor(1) as pool:
        yield lambda function: pool.submit(function).result()


def bad_lookup():
    return torch.zeros(4).to("xla")[torch.tensor([2]).to("xla") + 7]


@pytest.mark.parametrize("launches_between", [0, 1, 5])
def test_it_neither_reaches_another_thread_nor_cancels_its_writes(
    launches_between, plan, in_other_thread
):
    mine, theirs, shared = (torch.zeros(3).to("xla") for _ in range(3))
    row = in_other_thread(bad_lookup)
    in_other_thread(lambda: (theirs.add_(1), shared.add_(10)))
    for _ in range(launches_between):
        mine.add_(1)
        torch_xla.sync()
    shared.add_(1)
    assert (mine.tolist(), shared.tolist()) == ([launches_between] * 3, [1] * 3)
    with pytest.raises(IndexError):
        in_other_thread(theirs.tolist)
    assert in_other_thread(lambda: theirs.add_(2).tolist()) == [2] * 3
    with pytest.raises(IndexError):
        row.cpu()


def test_each_thread_hears_of_its_own(plan, in_other_thread):
    weight = torch.ones(3, dtype=torch.int64).to("xla")
    in_other_thread(bad_lookup)
    weight.floor_divide_(weight - 1)
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        weight.cpu()
    with pytest.raises(IndexError):
        in_other_thread(weight.cpu)
    assert weight.tolist() == in_other_thread(weight.tolist) == [1] * 3


def test_a_thread_that_uses_a_failed_result_fails_too(in_other_thread):
    weight = torch.ones(1).to("xla")
    weight.add_(in_other_thread(bad_lookup))
    for read in weight.item, lambda: in_other_thread(weight.item):
        with pytest.raises(IndexError):
            read()
    assert weight.item() == 1


def test_that_of_a_thread_which_has_ended_becomes_a_warning():
    weight = torch.ones(1).to("xla")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: (bad_lookup(), weight.add_(1)))
    with pytest.warns(UserWarning, match="another thread failed.*out of bounds"):
        for _ in range(20):  # The thread is joined a little before it has gone.
            assert weight.item() == 1
            time.sleep(0.01)


def test_and_so_does_one_that_is_left_at_exit():
    process = run_python("""
        import threading, torch, torch_xla
        done = threading.Event()
        def work():
            torch.zeros(4).to("xla")[torch.tensor([2]).to("xla") + 7]
            done.set()
            threading.Event().wait()
        threading.Thread(target=work, daemon=True).start()
        done.wait()
        torch_xla.sync()
    """)
    assert "another thread failed" in process.stderr


@pytest.mark.parametrize(
    "waiting",
    ["torch_xla.lazuli.wait_for_compiles()", "slow().item()", "slow(); torch_xla.sync(wait=True)"],
)
def test_a_daemon_that_waits_does_not_abort_the_exit(waiting):
    process = run_python(f"""
        import threading, time, torch, torch_xla
        x, big = torch.arange(20000, device="xla"), torch.ones(1500, 1500, device="xla")
        for step in range(3):
            y = x
            for j in range(300):
                y = (y * 3 + j) % 1001
            torch_xla.sync()
        def slow():
            return torch.linalg.matrix_power(big / 1500, 255).sum()
        def work():
            while True:
                {waiting}
        threading.Thread(target=work, daemon=True).start()
        time.sleep(0.2)
    """)
    assert "terminate" not in process.stderr
