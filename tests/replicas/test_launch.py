"""Starting replicas with `spawn` and `torchrun`, and what each then knows about itself."""

import multiprocessing
import os
import time
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from helpers import run_python
from torch.multiprocessing import start_processes

import torch_xla.core.xla_model as xm
import torch_xla.distributed.xla_multiprocessing as xmp
import torch_xla.runtime as xr
import torch_xla.utils.serialization as xser

from . import hosts, training
from .jobs import in_replicas

SCRIPT = """
import os, torch, torch_xla
import torch_xla.core.xla_model as xm, torch_xla.distributed.xla_multiprocessing as xmp

def main(ordinal, word):
    torch.ones(300, 300).sum(0)  # OpenMP's workers do not survive a fork.
    ordinals = xm.all_gather(torch.tensor([ordinal], device="xla")).tolist()
    xm.master_print(word, ordinals, torch.get_num_threads())

if __name__ == "__main__":
    torch.set_num_threads(6)
    torch.ones(300, 300).sum(0)
    xmp.spawn(main, ("fork",), nprocs=3, start_method="fork")
    os.environ["CPU_NUM_DEVICES"] = "4"
    torch_xla.launch(main, ("launch",), start_method="fork")
    torch.ones(1, device="xla")
    xmp.spawn(main, ("spawn",), nprocs=2)
"""


def test_spawning_again_and_again_shares_the_threads(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    process = run_python(
        f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')", OMP_NUM_THREADS=""
    )
    assert process.stdout == "fork [0, 1, 2] 2\nlaunch [0, 1, 2, 3] 1\nspawn [0, 1] 3\n"


def test_spawn_refuses_what_cannot_work(device, monkeypatch):
    torch.ones(1, device=device)
    with pytest.raises(RuntimeError, match='start_method="spawn"'):
        xmp.spawn(print, nprocs=2, start_method="fork")
    with pytest.raises(ValueError, match="nprocs is 0"):
        xmp.spawn(print, nprocs=0)
    monkeypatch.setenv("LAZULI_COLLECTIVE_TIMEOUT", "soon")
    with pytest.raises(ValueError, match="LAZULI_COLLECTIVE_TIMEOUT=soon"):
        xmp.spawn(print, nprocs=2)


def _listening_addresses():
    sockets = {
        os.path.realpath(fd).rpartition("[")[2][:-1] for fd in Path("/proc/self/fd").iterdir()
    }
    tables = (table.read_text() for table in Path("/proc/net").glob("tcp*"))
    rows = [line.split() for table in tables for line in table.splitlines()]
    return {row[1].partition(":")[0] for row in rows if row[3] == "0A" and row[9] in sockets}


def _look_around(folder):
    dist.init_process_group("xla")  # With no rendezvous named, PyTorch starts a store itself.
    seen = []
    x = torch.ones(1, device="xla", requires_grad=True)
    x.register_hook(lambda _: seen.extend([xr.global_ordinal(), xr.local_ordinal()]))
    x.sum().backward()

    def be_alone():
        (folder / "busy").touch(exist_ok=False)
        time.sleep(0.05)
        (folder / "busy").unlink()

    xmp.MpSerialExecutor().run(be_alone)
    return seen, xr.world_size(), xm.is_master_ordinal(), _listening_addresses()


def test_replicas_know_their_place_and_listen_on_loopback_only(tmp_path):
    assert in_replicas(_look_around, 3, tmp_path) == [
        ([rank, rank], 3, rank == 0, {"0100007F"}) for rank in range(3)
    ]


def _join_by_hand(rank, file, results):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("xla", file.as_uri(), rank=rank, world_size=2)
    total = xm.all_reduce("sum", torch.ones((), device="xla"))
    results.put((xr.global_ordinal(), total.item()))
    last = xm.all_reduce("sum", total)  # Rank 0 ends without waiting for it.
    assert rank == 0 or last.item() == 4


def test_processes_of_any_origin_become_replicas_with_init_process_group(tmp_path):
    results = multiprocessing.get_context("forkserver").SimpleQueue()
    start_processes(
        _join_by_hand, (tmp_path / "store", results), nprocs=2, start_method="forkserver"
    )
    assert {results.get(), results.get()} == {(0, 2), (1, 2)}


def _save(folder):
    rank = xr.global_ordinal()
    data = {"rank": torch.full((2,), rank, device="xla")}
    xm.save(data, folder / f"master {rank}")
    xm.save(data, folder / f"each {rank}", master_only=False)
    if rank == 0:
        xm.save(data, folder / "alone")
    xser.save(data, folder / f"pieces {rank}")


def test_who_saves(tmp_path):
    in_replicas(_save, 2, tmp_path)
    names = ["alone", "each 0", "each 1", "master 0", "pieces 0", "pieces 0.tensors"]
    assert sorted(os.listdir(tmp_path)) == names
    assert torch.load(tmp_path / "each 1")["rank"].tolist() == [1, 1]


def test_a_checkpoint_in_pieces_is_replaced_whole(device, tmp_path):
    path, tied = tmp_path / "pieces", torch.ones(2, device=device)
    xser.save({"tied": (tied, tied.detach()), "step": 1}, path)
    with pytest.raises(Exception, match="pickle"):
        xser.save([tied + 1, lambda: None], path)
    loaded = xser.load(path)
    assert loaded["tied"][0] is loaded["tied"][1] and loaded["tied"][0].tolist() == [1, 1]
    xser.save([tied + 2], path)
    assert xser.load(path)[0].tolist() == [3, 3]
    assert len(os.listdir(f"{path}.tensors")) == 1


def test_torchrun_on_two_hosts(tmp_path):
    with hosts.two_hosts() as pair:
        for process in [host.torchrun("replicas.hosts", tmp_path) for host in pair]:
            _, errors = process.communicate(timeout=600)
            assert process.returncode == 0, errors
    results = [torch.load(tmp_path / f"{rank}.pt") for rank in range(4)]
    assert [result["place"] for result in results] == [
        (rank % 2, rank % 2, rank // 2, rank % 2 == 0, 2) for rank in range(4)
    ]
    training.check([result["weights"] for result in results])
