"""Makes a dry run of a script, in a process of its own."""

import dataclasses
import json
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from torch_lazuli import children
from torch_lazuli.compiled.record import Record
from torch_lazuli.targets import Target

_START = "from torch_xla._dry_run.session import main; main()"


class NoCompilerError(Exception):
    """XLA cannot compile for the target here. The message says what it lacks."""


def run(
    command: Sequence[str], is_module: bool, target: Target, devices: int, hosts: int, steps: int
) -> tuple[Record, int]:
    """The record, however the script ends, and its exit status."""
    with tempfile.TemporaryDirectory(prefix="lazuli-", ignore_cleanup_errors=True) as folder:
        settings = json.dumps(
            [folder, dataclasses.asdict(target), devices, hosts, steps, is_module]
        )
        status = children.run(
            [sys.executable, "-c", _START, settings, *command],
            LAZULI_DRY_RUN="1",
            PJRT_DEVICE="CUDA",
        )
        if (refusal := Path(folder, "refusal.txt")).exists():
            raise NoCompilerError(" ".join(refusal.read_text(encoding="utf-8").split()))
        saved = Path(folder, "record.json")
        return Record.from_dict(
            json.loads(saved.read_bytes())
        ) if saved.exists() else Record(), status
