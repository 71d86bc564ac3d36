"""Kills a job that trains and saves, at a random moment, and checks what is left.

python -m replicas.kills 50     # in tests/
"""

import collections
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
from pathlib import Path

import torch

import torch_xla.core.xla_model as xm
import torch_xla.distributed.xla_multiprocessing as xmp

from .jobs import is_running, wait_until

VICTIMS = ["rank 0", "launcher", "rank 1", "rank 0"]


def _train(ordinal, folder):
    (folder / "pids" / str(ordinal)).write_text(str(os.getpid()))
    weights = [torch.zeros(2**19, device="xla") for _ in range(4)]
    for step in range(1, sys.maxsize):
        for weight in weights:
            weight += xm.all_reduce("sum", torch.ones(1, device="xla"), scale=0.5)
        if ordinal == 0:
            (folder / "saving").touch()
            xm.save({"step": step, "weights": weights}, folder / "saved" / "checkpoint.pt")
            (folder / "saving").unlink()
            (folder / "ready").touch()


def _launch(folder):
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
    xmp.spawn(_train, (folder,), nprocs=2, start_method="fork")


def kill_once(folder, seed):
    """Gives the victim, and whether the master died inside `xm.save`."""
    for name in "pids", "saved":
        (folder / name).mkdir(exist_ok=True)
    (folder / "ready").unlink(missing_ok=True)
    launcher = multiprocessing.get_context("forkserver").Process(target=_launch, args=[folder])
    launcher.start()
    wait_until((folder / "ready").exists)
    pids = {f"rank {path.name}": int(path.read_text()) for path in (folder / "pids").iterdir()}
    pids["launcher"] = launcher.pid

    time.sleep(random.Random(seed).uniform(0, 0.3))
    os.kill(pids[victim := VICTIMS[seed % len(VICTIMS)]], signal.SIGKILL)
    launcher.join(60)
    assert launcher.exitcode
    wait_until(lambda: not any(map(is_running, pids.values())), seconds=60)

    checkpoint = torch.load(folder / "saved" / "checkpoint.pt")
    assert [weight.unique().tolist() for weight in checkpoint["weights"]] == [
        [checkpoint["step"]]
    ] * 4
    return victim, (folder / "saving").exists()


if __name__ == "__main__":
    from . import kills  # The children find functions by this name.

    with tempfile.TemporaryDirectory() as temporary:
        outcomes = [kills.kill_once(Path(temporary), seed) for seed in range(int(sys.argv[1]))]
        print("Victims:", dict(collections.Counter(victim for victim, _ in outcomes)))
        print("During a save:", sum(was_saving for _, was_saving in outcomes))
        print("Files left:", sorted(os.listdir(Path(temporary) / "saved")))
