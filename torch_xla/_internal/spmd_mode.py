"""Whether `xla:0` stands for all devices. As in PyTorch/XLA, `XLA_USE_SPMD` holds the answer."""

import os

from torch_xla import _lazuli
from torch_xla._internal import environment, place
from torch_xla._internal.unsupported import MARK_SHARDINGS, refuse

EXCLUDES_REPLICAS = "Under SPMD one thread drives all devices, so there are no replicas."


def turn_on(auto: bool | None) -> None:
    _check(auto)
    if _lazuli.is_started():
        _lazuli.set_spmd(True)
    os.environ["XLA_USE_SPMD"] = "1"


def is_spmd() -> bool:
    """Whether `xla:0` stands for all devices."""
    if _lazuli.is_started():
        follow_variable()
    return environment.is_on("XLA_USE_SPMD")


def follow_variable() -> None:
    """Called at the device's first use, and whenever the answer matters."""
    is_wanted = environment.is_on("XLA_USE_SPMD")
    if is_wanted != _lazuli.is_spmd():
        if is_wanted:
            _check()
        _lazuli.set_spmd(is_wanted)


def refuse_replicas(call: str) -> None:
    """Raises under SPMD."""
    if is_spmd():
        refuse(f"{call} under SPMD", f"{EXCLUDES_REPLICAS} Call the function directly.")


def _check(auto: bool | None = False) -> None:
    if auto or environment.is_on("XLA_AUTO_SPMD"):
        refuse(
            "Automatic sharding (auto=True, XLA_AUTO_SPMD)",
            f"XLA's CPU and CUDA plugins are built without its pass. {MARK_SHARDINGS}",
        )
    if (size := place.current().size) > 1:
        refuse(
            f"SPMD (use_spmd, XLA_USE_SPMD) in a job of {size} replicas",
            "Run one process, which drives all devices of its host. To shard a model over several "
            "hosts, give each device a process and use torch.distributed.fsdp.fully_shard.",
        )
