"""Reads `XLA_FLAGS`. XLA's own parser ends the process over a mistake, so it sees few of them."""

import os
import pickle
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

_TRY = (
    "import pickle, sys; from torch_xla import _lazuli; "
    "_lazuli.try_plugin(_lazuli.Plugin(**pickle.load(sys.stdin.buffer)))"
)


class Flags(NamedTuple):
    overrides: dict[str, str]
    """Those that go with each compile, where a mistake is an ordinary error."""
    parsed: str
    """Those in a syntax that only XLA's parser knows."""


def read() -> Flags:
    """The variable holds the flags, or the name of a file that does."""
    text = os.environ.get("XLA_FLAGS", "").strip()
    try:
        if not text.startswith("-") and os.path.isfile(text):
            text = Path(text).read_text(encoding="utf-8-sig")
        lexer = shlex.shlex(text, posix=True)
        lexer.whitespace_split, lexer.escape, lexer.commenters = True, "", ""
        words = list(lexer)
    except (OSError, ValueError) as error:
        raise _mistake(f"{error}.") from None
    given: dict[str, str] = {}
    for word in words:
        if not word.startswith("--"):
            raise _mistake(f'"{word}" is not of the form --name=value.')
        name, equals, value = word[2:].partition("=")
        if name == "xla_disable_hlo_passes" and name in given:
            value = f"{given[name]},{value}"
        given[name] = value if equals else "true"
    parsed = {name: value for name, value in given.items() if _needs_parser(name, value)}
    overrides = {name: value for name, value in given.items() if name not in parsed}
    return Flags(overrides, " ".join(f"--{k}={shlex.quote(v)}" for k, v in parsed.items()))


def check(**plugin: Any) -> None:
    """Starts this `_lazuli.Plugin` in another process, to see whether XLA takes its flags."""
    trial = subprocess.run(
        [sys.executable, "-c", _TRY], input=pickle.dumps(plugin), capture_output=True
    )
    if trial.returncode:
        lines = trial.stderr.decode(errors="replace").strip().splitlines()
        complaints = [line.partition("] ")[2] for line in lines if "flag" in line.lower()]
        raise _mistake(next(filter(None, complaints), "".join(lines[-1:])))


def _needs_parser(name: str, value: str) -> bool:
    """As an override, 0 and 1 are no bools, a list takes no + or -, and a map cannot be set."""
    is_change = value.startswith(("+", "-")) and not value[1:2].isdigit()
    return value in ("0", "1") or is_change or name == "xla_backend_extra_options"


def _mistake(reason: str) -> RuntimeError:
    return RuntimeError(f'Correct or unset XLA_FLAGS="{os.environ["XLA_FLAGS"]}". {reason}')
