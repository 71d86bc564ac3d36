"""`lazuli run`: runs a script in a process of its own, and collects what its processes measured."""

import json
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from torch_lazuli import children
from torch_lazuli.diagnosis import Diagnosis
from torch_lazuli.live.figures import Figures
from torch_lazuli.live.summary import diagnose


def run(target: str, args: Sequence[str], is_module: bool) -> tuple[Diagnosis, int]:
    """The diagnosis, however the script ends, and its exit status as a shell would give it."""
    command = [sys.executable, "-m" if is_module else "--", target, *args]
    with tempfile.TemporaryDirectory(prefix="lazuli-", ignore_cleanup_errors=True) as folder:
        # Each process that uses the device keeps its figures up to date there.
        status = children.run(command, LAZULI_RECORD_DIR=folder)
        processes = [
            Figures.from_dict(json.loads(path.read_bytes()))
            for path in sorted(Path(folder).glob("*.json"))
        ]
    return diagnose(target, processes), status
