"""Makes the zoo's own packages importable. `make zoo` installs them outside the environment."""

import os
import sys
from pathlib import Path

FOLDER = Path(__file__).parents[2] / "build" / "zoo-packages"


def add_to_path():
    """Comes before any import of transformers, which looks for its optional packages once."""
    if not FOLDER.is_dir():
        sys.exit(f"{FOLDER} is missing. `make zoo` installs it.")
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", USE_HUB_KERNELS="0")
    sys.path.insert(0, str(FOLDER))

    import torch

    # PyPI's torchvision cannot load its ops beside a CPU-only torch, and then fails to describe
    # these two. No model here calls them.
    if torch.version.cuda is None:
        for op in ("nms", "qnms"):
            schema = "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor"
            torch.library.define(f"torchvision::{op}", schema)
