"""Gives the thread of `torch.distributed.checkpoint.async_save` a group of its own.

PyTorch counts on a group's collectives for the CPU having an order apart from the device's. Ours
have one order, in which the thread's would fall between the training's at random.
"""

import functools
from types import ModuleType
from typing import Any

import torch.distributed as dist

from torch_xla._internal.patches import on_import


def install() -> None:
    on_import.apply("torch.distributed.checkpoint._async_thread_executor", _patch_executor)


def _patch_executor(module: ModuleType) -> None:
    executor = module._ThreadBasedAsyncCheckpointExecutor
    stock = executor.execute_save

    @functools.wraps(stock)
    def execute_save(*args: Any, process_group: Any = None, **kwargs: Any) -> Any:
        group: Any = process_group or dist.group.WORLD
        if group is not None and group.name() == "xla" and not kwargs.get("no_dist"):
            process_group = group.twin_over_gloo
        return stock(*args, process_group=process_group, **kwargs)

    executor.execute_save = execute_save
