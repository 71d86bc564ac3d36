"""Whole batches and checkpoints, to and from the device."""

import os
import uuid
from pathlib import Path
from typing import IO, Any

import torch

from torch_xla._internal import nested
from torch_xla._internal.devices import DeviceLike, resolve
from torch_xla._internal.unsupported import ONE_REPLICA, refuse


def send_cpu_data_to_device(datas: Any, device: DeviceLike, input_sharding: None = None) -> Any:
    """Copies the CPU tensors in nested data. A lone tensor comes back as a list of one."""
    if input_sharding is not None:
        refuse("input_sharding", ONE_REPLICA)
    return nested.to_device([datas] if isinstance(datas, torch.Tensor) else datas, resolve(device))


def maybe_convert_to_cpu(data: Any, convert: bool = True) -> Any:
    """`data` with its XLA tensors copied to the CPU, or as it is without `convert`."""
    return nested.to_cpu(data) if convert else data


def save(
    data: Any,
    file_or_path: str | os.PathLike[str] | IO[bytes],
    master_only: bool = True,
    global_master: bool = False,
) -> None:
    """`torch.save` with CPU copies of the tensors, so that the file opens without Lazuli.

    A named file is replaced only once the new one is complete.
    """
    data = nested.to_cpu(data)
    if isinstance(file_or_path, (str, os.PathLike)) and _is_replaceable(Path(file_or_path)):
        _save_atomically(data, Path(file_or_path).resolve())
    else:
        torch.save(data, file_or_path)


def _is_replaceable(path: Path) -> bool:
    """False for a pipe or a device, and for a bad path, which `torch.save` then reports."""
    return path.is_file() or (path.parent.is_dir() and not path.exists())


def _save_atomically(data: Any, path: Path) -> None:
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            if path.exists():
                partial.chmod(path.stat().st_mode)
            torch.save(data, file)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
