"""Runs a user's script as a child that gets this process's signals."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Iterator, Sequence


def run(command: Sequence[str], **variables: str) -> int:
    """Its exit status, as a shell would give it."""
    with subprocess.Popen(command, env=os.environ | variables) as child, _signals_passed_to(child):
        status = child.wait()
    return status if status >= 0 else 128 - status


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
