"""Runs a test's function in replicas, forked from a server that has done the imports."""

import functools
import multiprocessing
import os
import time
from pathlib import Path

from plans import PLANS

from torch_xla._internal.replicas import launcher

multiprocessing.set_forkserver_preload(
    [
        "pytest",
        "torch._dynamo",
        "torch_xla",
        "torch.distributed.fsdp",
        "torch.distributed.checkpoint",
    ]
)


def in_replicas(function, count, *args, plan="auto", **environment):
    """The results of `function(*args)`, by ordinal. It must be a module's own function."""
    variables = {"LAZULI_COLLECTIVE_TIMEOUT": "300", **PLANS[plan], **environment}
    return launcher.run(functools.partial(_call, function, args, variables), count, "forkserver")


def _call(function, args, variables):
    os.environ.update(variables)
    return function(*args)


def wait_until(is_done, seconds=300):
    deadline = time.monotonic() + seconds
    while not is_done():
        assert time.monotonic() < deadline, "It took too long."
        time.sleep(0.01)


def is_running(pid):
    """False for a zombie too: a container may have nothing that reaps orphans."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False
