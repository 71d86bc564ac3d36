"""Keeps a dry run from changing the user's files, and from saving what it has not computed."""

import builtins
import contextlib
import functools
import importlib
import io
import os
import re
import shutil
import sys
import tempfile
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

# These write from C++ or Rust, where Python's audit events do not reach.
_SAVERS = [
    ("torch", "save"),
    ("torch.serialization", "save"),
    ("torch._C", "PyTorchFileWriter.__init__"),
    ("torch._C", "ScriptModule.save"),
    ("torch._C", "ScriptModule._save_for_mobile"),
    ("torch._C", "ScriptFunction.save"),
    ("safetensors", "serialize_file"),
    ("safetensors.numpy", "serialize_file"),
    ("safetensors.torch", "serialize_file"),
]
_LOG_NAMES = re.compile(r"tfevents|\.(csv|jsonl?|log|png|tsv|txt|ya?ml)$")
_COMMANDS = re.compile(r"(?<![\w.-])(rm|rmdir|mv|cp|rsync|ln|truncate)(?![\w./-])")


class Guard:
    """New files may be made until training begins: a data set may have to be downloaded.

    A log is text, is appended to, or is named like one. It goes to a scratch copy if it is older
    than the run or training has begun. Any other write, removal or renaming then ends the run
    before it happens, and so does `torch.save` at any time.
    """

    def __init__(self, scratch: Path, end: Callable[[str], NoReturn]) -> None:
        self.is_training = False
        self._scratch = scratch.resolve()
        self._end = end
        self._made: set[Path] = set()
        self._temporary: set[Path] = set()
        self._late_folders: set[Path] = set()
        self._copies: dict[Path, Path] = {}
        self._open = builtins.open

    def install(self) -> None:
        tempfile.gettempdir()  # The first call tries a write.
        for module, name in _SAVERS:
            with contextlib.suppress(ImportError):
                *path, name = name.split(".")
                owner = functools.reduce(getattr, path, importlib.import_module(module))
                setattr(owner, name, self._refusing(getattr(owner, name)))
        with contextlib.suppress(ImportError):
            hdf5 = importlib.import_module("h5py").File
            hdf5.__init__ = self._checking_hdf5(hdf5.__init__)
        builtins.open = io.open = self._open_or_divert
        os.stat = self._stat_of_copy(os.stat)
        os.rename, os.replace = map(self._renaming_copy, (os.rename, os.replace))
        sys.addaudithook(self._audit)

    def clean_up(self) -> None:
        """Removes the run's temporary files, and the folders that it made for a save."""
        for path in self._temporary:
            with contextlib.suppress(OSError):
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        for path in sorted(self._late_folders, reverse=True):
            with contextlib.suppress(OSError):
                path.rmdir()

    def _refusing(self, save: Callable[..., Any]) -> Callable[..., Any]:
        def patched(*args: Any, **kwargs: Any) -> Any:
            files = [x for x in (*args, *kwargs.values()) if isinstance(x, io.IOBase)]
            if any(isinstance(file, io.BytesIO) for file in files):
                return save(*args, **kwargs)
            names = [getattr(file, "name", None) for file in files]
            self._temporary |= self._made & {_resolved(x) for x in names if isinstance(x, str)}
            self._end("saves")

        return patched

    def _checking_hdf5(self, make: Callable[..., None]) -> Callable[..., None]:
        def patched(file: Any, name: Any, mode: str = "r", *args: Any, **kwargs: Any) -> None:
            if mode != "r" and isinstance(name, str | bytes | os.PathLike):
                self._write(_resolved(name))
            make(file, name, mode, *args, **kwargs)

        return patched

    def _open_or_divert(self, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if isinstance(file, str | bytes | os.PathLike):
            path = _resolved(file)
            writes = not set(mode).isdisjoint("awx+")
            is_log = "a" in mode or "b" not in mode or _LOG_NAMES.search(path.name)
            if writes and is_log and path not in self._copies and not self._may_write(path):
                self._divert(path, keeps_contents="w" not in mode)
            if is_log or not writes:
                file = self._copies.get(path, file)
        return self._open(file, mode, *args, **kwargs)

    def _stat_of_copy(self, stat: Callable[..., Any]) -> Callable[..., Any]:
        def patched(path: Any, **kwargs: Any) -> Any:
            if self._copies and isinstance(path, str | os.PathLike) and not kwargs.get("dir_fd"):
                path = self._copies.get(_resolved(path), path)
            return stat(path, **kwargs)

        for supports in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
            supports.add(patched)
        return patched

    def _renaming_copy(self, rename: Callable[..., None]) -> Callable[..., None]:
        def patched(source: Any, target: Any, **kwargs: Any) -> None:
            if kwargs or _resolved(source) not in self._copies:
                return rename(source, target, **kwargs)
            self._copies[_resolved(target)] = self._copies.pop(_resolved(source))

        return patched

    def _divert(self, path: Path, keeps_contents: bool) -> None:
        copy = self._scratch / uuid.uuid4().hex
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
                if self.is_training:
                    self._late_folders.add(path)
        elif event in ("os.system", "subprocess.Popen"):
            if found := _COMMANDS.search(str(args[0 if event == "os.system" else 1])):
                self._end(f"runs {found[1]}")
        elif event == "os.symlink":
            self._write(_entry(*args[1:]))
        elif event == "os.link":
            self._write(_resolved(args[0], args[2]))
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
        is_lock = path.suffix == ".lock" and not (path.exists() and path.stat().st_size)
        if is_lock or "__pycache__" in path.parts or path.parts[1:2] == ("proc",):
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
