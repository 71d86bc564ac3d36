"""Whatever goes wrong, the job ends, says why, and leaves no process."""

import multiprocessing
import os
import re
import signal
import subprocess
import time

import pytest
import torch
from torch import nn
from torch.multiprocessing import ProcessExitedException, ProcessRaisedException

import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.distributed.xla_multiprocessing as xmp
import torch_xla.runtime as xr

from . import kills
from .jobs import in_replicas, is_running, wait_until


def _total(*shape, dtype=torch.float32):
    return xm.all_reduce("sum", torch.ones(shape, dtype=dtype, device="xla")).cpu()


def _start_a_child(folder):
    child = subprocess.Popen(["sleep", "600"])
    for pid in os.getpid(), child.pid:
        (folder / str(pid)).touch()
    xm.rendezvous("started")


def _assert_all_gone(folder, count):
    pids = [path.name for path in folder.iterdir()]
    assert len(pids) == count
    wait_until(lambda: not any(map(is_running, pids)), seconds=60)


class Unpicklable(Exception):
    def __init__(self, first, second):
        super().__init__(first + second)


def _fail(folder, how):
    _start_a_child(folder)
    if xr.global_ordinal() == 0:
        _total(2)
    if xr.global_ordinal() == 2:
        signal.signal(signal.SIGTERM, signal.SIG_IGN if how == "exit" else signal.SIG_DFL)
        time.sleep(600)
    if how == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    raise {"raise": KeyError("oops"), "odd": Unpicklable("oo", "ps"), "exit": SystemExit(3)}[how]


@pytest.mark.parametrize(
    ("how", "error", "message"),
    [
        ("raise", KeyError, r"(?s)rank 1 raised.*in _fail.*oops"),
        ("odd", ProcessRaisedException, r"(?s)rank 1 raised.*Unpicklable: oops"),
        ("kill", ProcessExitedException, "rank 1 was killed by signal SIGKILL"),
        ("exit", ProcessExitedException, "rank 1 exited with code 3"),
    ],
)
def test_one_failure_ends_the_job(tmp_path, how, error, message):
    with pytest.raises(error) as caught:
        in_replicas(_fail, 3, tmp_path, how)
    assert re.search(message, f"{caught.value}{caught.value.__cause__}")
    _assert_all_gone(tmp_path, 6)


def _hang(ordinal, folder):
    _start_a_child(folder)
    if ordinal == 0:
        _total(2)
    time.sleep(600)


def _launch_and_hang(folder):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    xmp.spawn(_hang, (folder,), nprocs=2, start_method="fork")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_replicas_end_with_their_launcher(tmp_path, number):
    parent = multiprocessing.get_context("forkserver").Process(
        target=_launch_and_hang, args=[tmp_path]
    )
    parent.start()
    wait_until(lambda: len(list(tmp_path.iterdir())) == 4)
    os.kill(parent.pid, number)
    parent.join(60)
    assert parent.exitcode == (1 if number == signal.SIGINT else -number)
    _assert_all_gone(tmp_path, 4)


def _stay_away(groups):
    _total(1)
    if xr.global_ordinal() == 2:
        time.sleep(600)  # Rank 2 is here.
    if xr.global_ordinal() == 3:
        time.sleep(600 if groups else 0.5)
        os.kill(os.getpid(), signal.SIGSTOP)
    os.environ["LAZULI_COLLECTIVE_TIMEOUT"] = "1"
    xm.all_reduce("sum", torch.ones(2, device="xla"), groups=groups).cpu()


@pytest.mark.parametrize("groups", [None, [[3, 2, 1, 0]]])
def test_a_timeout_names_each_missing_rank_and_its_line(groups):
    with pytest.raises(RuntimeError, match="gave up after") as caught:
        in_replicas(_stay_away, 4, groups)
    missing = dict(re.findall(r"rank (\d) is missing: (.*)", str(caught.value)))
    assert missing.keys() == {"2", "3"}
    line = _stay_away.__code__.co_firstlineno + 3
    assert missing["2"].endswith(f"at {__file__}:{line} in _stay_away")
    assert groups or "does not answer" in missing["3"]


def _train(model, optimizer, labels):
    optimizer.zero_grad()
    labels = torch.tensor(labels, device="xla") + 0  # So that only running it shows a bad one.
    nn.functional.cross_entropy(model(torch.ones(len(labels), 2, device="xla")), labels).backward()
    xm.optimizer_step(optimizer)


def _run_out_of_batches():
    model = nn.Linear(2, 2).to("xla")
    optimizer = torch.optim.SGD(model.parameters())
    for _ in range(3 if xr.global_ordinal() == 1 else 4):
        _train(model, optimizer, [0])


def test_a_replica_that_finishes_early_has_uneven_data():
    with pytest.raises(
        RuntimeError, match=r"(?s)reduce_gradients.*rank 1 .* finished.*uneven data"
    ):
        in_replicas(_run_out_of_batches, 3)


def _disagree():
    is_odd = xr.global_ordinal() == 1
    heads = nn.ModuleList([nn.Linear(1, 1), nn.Linear(1, 1)]).to("xla")

    def use_other_parameters():
        heads[is_odd](torch.ones(1, device="xla")).backward()
        xm.reduce_gradients(torch.optim.SGD(heads.parameters()))
        torch_xla.sync(wait=True)

    def log_after_an_uneven_epoch():
        _run_out_of_batches()
        torch_xla.sync(wait=True)  # Else the others may queue a collective that nobody will meet.
        xm.mesh_reduce("loss", 1.0, sum)

    for call, odd_one, others in [
        (lambda: _total(*[(2, 3), (3, 2)][is_odd]), r"float32\[3, 2\]", r"float32\[2, 3\]"),
        (lambda: _total(2, dtype=[torch.float32, torch.int32][is_odd]), "int32", "float32"),
        (lambda: xm.rendezvous("") if is_odd else _total(), "rendezvous", "all_reduce"),
        (use_other_parameters, r"parameters \[0, 1\]", r"parameters \[2, 3\]"),
        (log_after_an_uneven_epoch, "mesh_reduce(.|\n)*data is uneven", "reduce_gradients"),
    ]:
        with pytest.raises(RuntimeError, match=f"rank 1: .*{odd_one}") as caught:
            call()
        assert re.search(f"rank 0, rank 2: .*{others}.*test_faults.py", str(caught.value))
        if call is not log_after_an_uneven_epoch:
            assert _total(1).item() == 3


def test_a_disagreement_shows_both_calls_and_can_be_survived():
    in_replicas(_disagree, 3)


def _give_one_a_bad_label():
    torch.manual_seed(0)
    model = nn.Linear(2, 2).to("xla")
    optimizer = torch.optim.AdamW(model.parameters())
    _train(model, optimizer, [0])
    before = model.weight.cpu()
    is_culprit = xr.global_ordinal() == 1
    with pytest.raises(IndexError if is_culprit else RuntimeError, match="Target 7") as caught:
        _train(model, optimizer, [7 if is_culprit else 1])
        torch_xla.sync(wait=True)
    assert is_culprit or "rank 1: reduce_gradients" in str(caught.value)
    assert torch.equal(model.weight.cpu(), before)
    assert _total(1).item() == 2


def test_an_error_in_one_replicas_data_stops_the_update_on_all():
    in_replicas(_give_one_a_bad_label, 2)


def test_kills_leave_a_whole_checkpoint(tmp_path):
    for seed in range(4):
        kills.kill_once(tmp_path, seed)
