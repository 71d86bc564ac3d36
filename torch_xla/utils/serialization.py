"""Checkpoints with one file per tensor, so that saving holds only one CPU copy at a time."""

import dataclasses
import fcntl
import itertools
import os
from pathlib import Path
from typing import Any

import torch

from torch_xla._internal import checkpoints, nested


@dataclasses.dataclass(eq=False)
class TensorReference:
    """Stands in the index for the file `tensor_<tid>.pt`."""

    tid: int


def save(
    data: Any, path: str | os.PathLike[str], master_only: bool = True, global_master: bool = False
) -> None:
    """Like `xm.save`, but writes an index to `path`, and the XLA tensors to `path.tensors/`.

    An earlier checkpoint stays whole until the index is replaced, which happens last.
    """
    if not checkpoints.is_writer(master_only, global_master):
        return
    folder = _folder(path)
    folder.mkdir(exist_ok=True)
    lock = os.open(folder, os.O_RDONLY)  # The masters of several hosts may share a disk.
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        _replace(data, path)
    finally:
        os.close(lock)


def load(path: str | os.PathLike[str]) -> Any:
    """What `save` wrote, on the CPU. The index is a pickle, so load only files that you trust."""
    return nested.rewrite(
        torch.load(path, weights_only=False),
        lambda item: isinstance(item, TensorReference),
        lambda reference: torch.load(_file(path, reference.tid)),
    )


def _replace(data: Any, path: str | os.PathLike[str]) -> None:
    earlier = set(_folder(path).glob("tensor_*.pt"))
    unused = (tid for tid in itertools.count() if _file(path, tid) not in earlier)

    def store(copy: torch.Tensor) -> TensorReference:
        reference = TensorReference(next(unused))
        checkpoints.write(copy, _file(path, reference.tid))
        return reference

    checkpoints.write(nested.to_cpu(data, then=store), path)
    for file in earlier:
        file.unlink()


def _folder(path: str | os.PathLike[str]) -> Path:
    return Path(f"{os.fspath(path)}.tensors")


def _file(path: str | os.PathLike[str], tid: int) -> Path:
    return _folder(path) / f"tensor_{tid}.pt"
