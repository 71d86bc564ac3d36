"""Saves a model's intermediate values in two runs, and tells where they differ.

`python -m torch_xla.debug.model_comparator FOLDER FOLDER` compares two runs too.
"""

import argparse
import collections
import os
import sys
from dataclasses import dataclass, field
from pathlib import Path

import torch

from torch_xla.core.xla_model import is_master_ordinal

_Path = str | os.PathLike[str]


@dataclass
class _Run:
    folder: _Path | None = None
    saved: collections.Counter[Path] = field(default_factory=collections.Counter)


_run = _Run()


def configure(save_dir: _Path | None) -> None:
    """Starts a run that saves in this folder or, given None, in `MODELCMP_SAVEDIR` if it is set."""
    global _run
    _run = _Run(save_dir)


def save(name: str | None, tensor: torch.Tensor, step: int | None = None) -> torch.Tensor:
    """Saves the tensor, on the master replica, and returns it. `name` defaults to the line."""
    if folder := _run.folder or os.environ.get("MODELCMP_SAVEDIR"):
        copy = tensor.detach().to("cpu", copy=True)
        if name is None:
            caller = sys._getframe(1)
            name = f"{Path(caller.f_code.co_filename).name}.l{caller.f_lineno}"
        if is_master_ordinal():
            stem = Path(folder, "" if step is None else f"step-{step}", name)
            stem.parent.mkdir(parents=True, exist_ok=True)
            torch.save(copy, f"{stem}.{_run.saved[stem]}")
            _run.saved[stem] += 1
    return tensor


def compare_tensors(
    tensor1: torch.Tensor,
    tensor2: torch.Tensor,
    rtol: float = 1e-5,
    atol: float = 1e-8,
    max_diffs: int = 25,
) -> str:
    """A line for each of the elements that differ most. A NaN equals only a NaN."""
    if tensor1.shape != tensor2.shape:
        return f"The shapes differ: {list(tensor1.shape)} vs. {list(tensor2.shape)}\n"
    wide = torch.cdouble if tensor1.is_complex() or tensor2.is_complex() else torch.double
    a, b = (tensor.detach().cpu().to(wide) for tensor in (tensor1, tensor2))
    errors = (a - b).abs()
    allowed = (rtol * torch.maximum(a.abs(), b.abs())).clamp(min=atol)
    agree = (a == b) | (a.isnan() & b.isnan()) | (errors.isfinite() & (errors <= allowed))
    places = (~agree).nonzero()
    worst = places[errors[~agree].argsort(descending=True, stable=True)[:max_diffs]]
    lines = [
        f"{list(at)}: {a[at].item()} vs. {b[at].item()}\terror={errors[at].item()}\n"
        for at in map(tuple, worst.tolist())
    ]
    if len(places) > max_diffs:
        lines.append(f"... and {len(places) - max_diffs} more\n")
    return "".join(lines)


def tensor_file_compare(
    path1: _Path, path2: _Path, rtol: float = 1e-5, atol: float = 1e-8, max_diffs: int = 25
) -> str:
    """`compare_tensors` for two files that `save` wrote."""
    a, b = (torch.load(path, weights_only=True) for path in (path1, path2))
    lines = compare_tensors(a, b, rtol, atol, max_diffs).splitlines(keepends=True)
    return "  ".join([f"Changes in saved tensor {path1}\n", *lines]) if lines else ""


def compare(
    save_dir1: _Path, save_dir2: _Path, rtol: float = 1e-5, atol: float = 1e-8, max_diffs: int = 25
) -> str:
    """How two runs differ, or "" if they agree."""
    first, second = _files(save_dir1), _files(save_dir2)
    report = ""
    for file in sorted(first | second):
        if file in first and file in second:
            paths = Path(save_dir1, file), Path(save_dir2, file)
            report += tensor_file_compare(*paths, rtol, atol, max_diffs)
        else:
            report += f"Mismatch: {file} not in {save_dir2 if file in first else save_dir1}\n"
    return report


def _files(folder: _Path) -> set[Path]:
    if not os.path.isdir(folder):
        raise NotADirectoryError(f"There is no folder {folder}.")
    saved = (path for path in Path(folder).rglob("*.*") if path.suffix[1:].isdecimal())
    return {path.relative_to(folder) for path in saved if path.is_file()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Compares the tensors that two runs saved.")
    parser.add_argument("save_dir1")
    parser.add_argument("save_dir2")
    parser.add_argument("--rtol", type=float, default=1e-5)
    parser.add_argument("--atol", type=float, default=1e-8)
    parser.add_argument("--max_diffs", type=int, default=25)
    sys.exit(compare(**vars(parser.parse_args())) or 0)
