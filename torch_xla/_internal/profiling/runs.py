"""The folders in which XProf looks for profiles: one for each run, with a file for each host."""

import contextlib
import fcntl
import itertools
import os
import time
from pathlib import Path


def save(log_dir: Path, host_name: str, space: bytes, start: float) -> Path:
    """Joins the run that another process has begun since `start`, or else begins one."""
    root = log_dir / "plugins" / "profile"
    root.mkdir(parents=True, exist_ok=True)
    name = f"{host_name}.xplane.pb"
    lock = os.open(root, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # Some network file systems have no locks.
            fcntl.flock(lock, fcntl.LOCK_EX)
        first, now = _stamp(start), _stamp(time.time())
        recent = sorted(run for run in root.glob("*/") if first <= run.name[: len(now)] <= now)
        new = (root / (f"{now}_{n}" if n else now) for n in itertools.count())
        run = next(run for run in itertools.chain(recent, new) if not (run / name).exists())
        run.mkdir(exist_ok=True)
        partial = run / f".{host_name}.partial"
        partial.write_bytes(space)
        return partial.replace(run / name)
    finally:
        os.close(lock)


def _stamp(seconds: float) -> str:
    return time.strftime("%Y_%m_%d_%H_%M_%S", time.localtime(seconds))
