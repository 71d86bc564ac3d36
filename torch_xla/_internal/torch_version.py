"""Refuses a torch other than the one that the extension was built against."""

import importlib.util
from pathlib import Path

import torch


def check() -> None:
    """Raises ImportError unless the extension exists and fits this torch. Does not load it."""
    extension = importlib.util.find_spec("torch_xla._lazuli")
    if extension is None or extension.origin is None:
        raise ImportError(
            "Lazuli's C++ extension is not built. Run `make build` in the checkout and use its "
            ".venv, or `pip install` the checkout and import it from another folder."
        )
    stamp = Path(extension.origin).with_name("torch_version.txt")
    if not stamp.exists():
        return
    built_against = stamp.read_text().strip()
    if torch.__version__.split(".")[:2] != built_against.split(".")[:2]:
        raise ImportError(
            f"Lazuli was built against torch {built_against}, but torch {torch.__version__} is "
            f"installed. Install torch=={built_against}, or build Lazuli again: `pip install "
            "--force-reinstall --no-deps --no-cache-dir <source>`."
        )
