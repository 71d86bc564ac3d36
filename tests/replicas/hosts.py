"""Two hosts for `torchrun`, and, as a script, what its workers do."""

import contextlib
import dataclasses
import os
import socket
import subprocess
import sys
import warnings
from pathlib import Path

import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.runtime as xr

from . import training

ADDRESSES = ["10.201.0.1", "10.201.0.2"]


@dataclasses.dataclass
class Host:
    index: int
    master: tuple[str, int]
    entrance: list[str]  # The command that runs another on this host.
    stack: contextlib.ExitStack

    def torchrun(self, module, *args):
        options = {
            "nnodes": 2,
            "node-rank": self.index,
            "nproc-per-node": 2,
            "master-addr": self.master[0],
            "master-port": self.master[1],
        }
        command = [sys.executable, "-m", "torch.distributed.run"]
        command += [f"--{name}={value}" for name, value in options.items()]
        process = subprocess.Popen(
            [*self.entrance, *command, "-m", module, *args],
            cwd=Path(__file__).parent.parent,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.stack.callback(process.kill)
        return process


@contextlib.contextmanager
def two_hosts():
    """Two network namespaces joined by a cable and by nothing else, or else this host twice."""
    with contextlib.ExitStack() as stack:
        try:
            master, entrances = (ADDRESSES[0], 29500), _make_namespaces(stack)
        except (OSError, subprocess.CalledProcessError) as error:
            warnings.warn(
                f"No network namespaces, so both hosts use loopback: {error}", stacklevel=1
            )
            with socket.create_server(("127.0.0.1", 0)) as free:
                master, entrances = free.getsockname(), [[], []]
        yield [Host(index, master, entrance, stack) for index, entrance in enumerate(entrances)]


def _make_namespaces(stack):
    def ip(*words):
        subprocess.run(["ip", *words], check=True, capture_output=True)

    names = [f"lazuli-{os.getpid()}-{index}" for index in range(2)]
    for name in names:
        ip("netns", "add", name)
        stack.callback(ip, "netns", "delete", name)
    ip("-n", names[0], "link", "add", "cable", "type", "veth", "peer", "cable", "netns", names[1])
    for name, address in zip(names, ADDRESSES, strict=True):
        ip("-n", name, "address", "add", f"{address}/24", "dev", "cable")
        for link in "cable", "lo":
            ip("-n", name, "link", "set", link, "up")
    return [["ip", "netns", "exec", name] for name in names]


def _work(index, folder):
    place = (
        index,
        xr.local_ordinal(),
        xr.host_index(),
        xm.is_master_ordinal(),
        xr.local_process_count(),
    )
    result = {"place": place, "weights": training.as_replica()}
    xm.save(result, folder / f"{xr.global_ordinal()}.pt", master_only=False)


if __name__ == "__main__":
    torch_xla.launch(_work, (Path(sys.argv[1]),))
