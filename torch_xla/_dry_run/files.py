"""Keeps a dry run from changing the user's files, and from saving what it has not computed."""

import builtins
import contextlib
import importlib
import io
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

# These write from C++ or Rust, where Python's audit events do not reach.
_SAVERS = [
    ("torch", "save"),
    ("torch.serialization", "save"),
    ("torch.jit", "save"),
    ("safetensors.torch", "serialize_file"),
]


class Guard:
    """New files may be made until training begins: a data set may have to be downloaded.

    A log, which is text or is appended to, goes to a scratch copy if it is older than the run or
    training has begun. Any other write, removal or renaming then ends the run before it happens.
    """

    def __init__(self, scratch: Path, end: Callable[[str], NoReturn]) -> None:
        self.is_training = False
        self._scratch = scratch.resolve()
        self._end = end
        self._made: set[Path] = set()
        self._temporary: set[Path] = set()
        self._copies: dict[Path, Path] = {}
        self._open = builtins.open

    def install(self) -> None:
        tempfile.gettempdir()  # The first call tries a write.
        for module, name in _SAVERS:
            with contextlib.suppress(ImportError):
                owner = importlib.import_module(module)
                setattr(owner, name, self._refusing(getattr(owner, name)))
        builtins.open = io.open = self._open_or_divert
        sys.addaudithook(self._audit)

    def clean_up(self) -> None:
        """Removes the run's temporary files, and what it has made and left empty."""
        for path in sorted(self._made | self._temporary, reverse=True):
            with contextlib.suppress(OSError):
                if path.is_dir():
                    shutil.rmtree(path) if path in self._temporary else path.rmdir()
                elif path in self._temporary or path.stat().st_size == 0:
                    path.unlink()

    def _refusing(self, save: Callable[..., Any]) -> Callable[..., Any]:
        def patched(*args: Any, **kwargs: Any) -> Any:
            if not any(isinstance(x, io.BytesIO) for x in (*args, *kwargs.values())):
                self._end("saves")
            return save(*args, **kwargs)

        return patched

    def _open_or_divert(self, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if isinstance(file, str | bytes | os.PathLike):
            path = _resolved(file)
            is_log = "a" in mode or ("b" not in mode and bool(set(mode) & set("wx+")))
            if is_log and path not in self._copies and not self._may_write(path):
                self._divert(path, keeps_contents="w" not in mode)
            if is_log or not set(mode) & set("wx+"):
                file = self._copies.get(path, file)
        return self._open(file, mode, *args, **kwargs)

    def _divert(self, path: Path, keeps_contents: bool) -> None:
        copy = self._scratch / f"log-{len(self._copies)}"
        if keeps_contents and path.is_file():
            shutil.copyfile(path, copy)
        self._copies[path] = copy

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(args[0], int):
            if args[2] & (os.O_WRONLY | os.O_RDWR):
                self._write(_resolved(args[0]))
        elif event in ("tempfile.mkstemp", "tempfile.mkdtemp"):
            if not os.path.lexists(args[0]):
                self._temporary.add(_resolved(args[0]))
        elif event == "os.mkdir":
            if not os.path.lexists(path := _resolved(args[0], args[2])):
                self._made.add(path)
        elif event in ("os.remove", "os.rmdir", "shutil.rmtree"):
            self._remove(_entry(*args[:2]))
        elif event == "os.truncate" and not isinstance(args[0], int):
            self._write(_resolved(args[0]))
        elif event == "os.rename":
            self._remove(_entry(args[0], args[2]))
            self._remove(_entry(args[1], args[3]))
            self._write(_entry(args[1], args[3]))

    def _write(self, path: Path) -> None:
        if not self._may_write(path):
            self._end(f"opens {path} for writing, as a save does")
        if not os.path.lexists(path):
            self._made.add(path)

    def _remove(self, path: Path) -> None:
        if not self._is_incidental(path) and not self._is_new(path):
            self._end(f"removes or replaces {path}")

    def _may_write(self, path: Path) -> bool:
        is_special = path.exists() and not path.is_file()
        return (
            is_special or self._is_incidental(path) or (self._is_new(path) and not self.is_training)
        )

    def _is_new(self, path: Path) -> bool:
        return not os.path.lexists(path) or not self._made.isdisjoint([path, *path.parents])

    def _is_incidental(self, path: Path) -> bool:
        if path.suffix == ".lock" or "__pycache__" in path.parts or path.parts[1:2] == ("proc",):
            return True
        if path.parent == Path("/dev/shm") and path.name.startswith(("psm_", "torch_", "sem.")):
            return True
        return not {self._scratch, *self._temporary}.isdisjoint([path, *path.parents])


def _resolved(name: Any, folder: int | None = None) -> Path:
    base = f"/proc/self/fd/{folder}" if folder not in (None, -1) else ""
    return Path(os.path.realpath(os.path.join(base, os.fsdecode(name))))


def _entry(name: Any, folder: int | None = None) -> Path:
    """The same, but a link is not followed."""
    head, tail = os.path.split(os.fsdecode(name).rstrip("/"))
    return _resolved(head or ".", folder) / tail
