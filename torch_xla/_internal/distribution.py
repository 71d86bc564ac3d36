"""Answers for the distribution `torch_xla`, whose version Lightning and diffusers look up.

The wheel ships an egg-info folder of that name. Installers do not expect one, and may drop it.
"""

import importlib.metadata
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

NAME = "torch_xla"
# The PyTorch/XLA release whose API this is. Libraries choose their code path by it.
VERSION = "2.9.0+lazuli"
SITE = Path(__file__).parents[2]


class _StandIn(importlib.metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        if filename != "METADATA":
            return None
        return f"Metadata-Version: 2.1\nName: {NAME}\nVersion: {VERSION}\n"

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return SITE / path


class _Finder(importlib.metadata.DistributionFinder):
    def find_spec(self, *_: object) -> None:
        return None

    def find_distributions(self, context: Any = None) -> Iterator[_StandIn]:
        """Only a lookup by name finds it, so that no list of distributions has it twice."""
        if (getattr(context, "name", None) or "").lower().replace("-", "_") == NAME:
            yield _StandIn()


def check() -> None:
    """Raises ImportError if PyTorch/XLA shares this folder, whose files are then a mixture."""
    for other in importlib.metadata.distributions(name=NAME, path=[str(SITE)]):
        if other.version != VERSION:
            raise ImportError(
                f"Lazuli was installed over PyTorch/XLA {other.version}, and both own the package "
                "torch_xla. Run `pip uninstall torch-lazuli`, then `pip uninstall torch_xla`, and "
                "install the one that you want."
            )


def install() -> None:
    sys.meta_path.append(_Finder())
