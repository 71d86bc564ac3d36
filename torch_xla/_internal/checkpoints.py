"""Writing checkpoints so that a crash never leaves half of one."""

import contextlib
import os
import uuid
from pathlib import Path
from typing import IO, Any

import torch

from torch_xla._internal import nested, place


def save(
    data: Any,
    file_or_path: str | os.PathLike[str] | IO[bytes],
    master_only: bool = True,
    global_master: bool = False,
) -> None:
    """`torch.save` with CPU copies of the tensors, so that the file opens without Lazuli.

    Each host's first replica writes; with `global_master` only the first of all, and without
    `master_only` every one. It is no collective, and waits for no other replica. A named file is
    replaced only once the new one is complete.
    """
    if is_writer(master_only, global_master):
        write(nested.to_cpu(data), file_or_path)


def is_writer(master_only: bool, global_master: bool) -> bool:
    here = place.current()
    return not master_only or (here.rank if global_master else here.local_rank) == 0


def write(data: Any, file_or_path: str | os.PathLike[str] | IO[bytes]) -> None:
    """`torch.save`, which replaces a named file atomically."""
    if isinstance(file_or_path, (str, os.PathLike)) and _is_replaceable(Path(file_or_path)):
        _replace(data, Path(file_or_path).resolve())
    else:
        torch.save(data, file_or_path)


def _is_replaceable(path: Path) -> bool:
    """False for a pipe or a device, and for a bad path, which `torch.save` then reports."""
    return path.is_file() or (path.parent.is_dir() and not path.exists())


def _replace(data: Any, path: Path) -> None:
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with _open_nameless(path.parent) or partial.open("xb") as file:
            if path.exists():
                os.fchmod(file.fileno(), path.stat().st_mode)
            torch.save(data, file)
            file.flush()
            os.fsync(file.fileno())
            if not partial.exists():
                # Only when given a descriptor does Python make the call that follows the link.
                os.link(f"/proc/self/fd/{file.fileno()}", partial, src_dir_fd=file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _open_nameless(folder: Path) -> IO[bytes] | None:
    """A file that vanishes if the process is killed; None where the system has no such files."""
    with contextlib.suppress(OSError):
        if os.path.isdir("/proc/self/fd"):
            return open(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    return None
