"""Writes pending graphs to files."""

import collections
import os
import threading
from collections.abc import Iterable
from pathlib import Path

import torch

from torch_xla import _lazuli

_FORMATS = {
    "text": _lazuli.graph_text,
    "dot": _lazuli.graph_dot,
    "hlo": _lazuli.stablehlo_text,
    "stablehlo": _lazuli.stablehlo_text,
}

_saved: collections.Counter[str] = collections.Counter()


def save_tensors_graph(
    save_dir: str | os.PathLike[str], name: str, tensors: Iterable[torch.Tensor]
) -> None:
    """Writes the pending ops behind `tensors` to `<name>-<thread>-<number>.<format>`.

    `SAVE_GRAPH_FMT` is the format: `text`, `dot`, or `hlo` or `stablehlo` for StableHLO.
    """
    kind = os.environ.get("SAVE_GRAPH_FMT") or "text"
    if kind not in _FORMATS:
        raise ValueError(f"SAVE_GRAPH_FMT={kind} is none of {', '.join(_FORMATS)}.")
    stem = f"{name}-{threading.get_ident()}"
    Path(save_dir, f"{stem}-{_saved[stem]}.{kind}").write_text(_FORMATS[kind](list(tensors)))
    _saved[stem] += 1
