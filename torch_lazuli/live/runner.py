"""`lazuli run`: runs a script in a process of its own, and collects what its processes measured."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from torch_lazuli.diagnosis import Diagnosis
from torch_lazuli.live.figures import Figures
from torch_lazuli.live.summary import diagnose


def run(target: str, args: Sequence[str], is_module: bool) -> tuple[Diagnosis, int]:
    """The diagnosis, however the script ends, and its exit status as a shell would give it."""
    command = [sys.executable, "-m" if is_module else "--", target, *args]
    with tempfile.TemporaryDirectory(prefix="lazuli-", ignore_cleanup_errors=True) as folder:
        # Each process that uses the device keeps its figures up to date there.
        environment = {**os.environ, "LAZULI_RECORD_DIR": folder}
        with subprocess.Popen(command, env=environment) as child, _signals_passed_to(child):
            status = child.wait()
        processes = [
            Figures.from_dict(json.loads(path.read_bytes()))
            for path in sorted(Path(folder).glob("*.json"))
        ]
    return diagnose(target, processes), status if status >= 0 else 128 - status


@contextlib.contextmanager
def _signals_passed_to(child: "subprocess.Popen[bytes]") -> Iterator[None]:
    def forward(number: int, _: object) -> None:
        if number != signal.SIGINT or not _is_in_foreground():
            child.send_signal(number)

    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    handlers = [signal.signal(number, forward) for number in numbers]
    try:
        yield
    finally:
        for number, handler in zip(numbers, handlers, strict=True):
            signal.signal(number, handler)


def _is_in_foreground() -> bool:
    """Whether the terminal sends Ctrl-C to this process group, and so to the script itself."""
    try:
        with open(os.ctermid(), "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
