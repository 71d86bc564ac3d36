"""Gathers the inventory and the self-test's outcome, and writes them down."""

import json
import os
import signal
import subprocess
import sys
from dataclasses import asdict, dataclass, field

from torch_lazuli.doctor import inventory, self_test
from torch_lazuli.wording import printable

FORMAT_VERSION = 1
_TIMEOUT_SECONDS = 180
# With this process's path, so that the current folder cannot shadow what is installed.
_CHILD = f"import sys; sys.path[:] = sys.argv[1:]; import {self_test.__name__} as t; t.main()"


@dataclass
class Checkup:
    versions: dict[str, str]
    plugins: dict[str, str]
    environment: dict[str, str]
    devices: dict[str, str] = field(default_factory=dict)
    self_test: str = "failed"
    problems: list[str] = field(default_factory=list)
    messages: list[str] = field(default_factory=list)
    """The end of what the self-test wrote to standard error."""

    def as_json(self) -> str:
        data = {"format": "lazuli-doctor", "version": FORMAT_VERSION, **asdict(self)}
        return json.dumps(data, indent=2)

    def as_text(self) -> str:
        tables = {
            "Versions": self.versions,
            "Plugins found": self.plugins,
            "Devices": self.devices,
            "Environment": self.environment,
        }
        lines = []
        for title, table in tables.items():
            width = max(map(len, table), default=0)
            rows = [f"  {name:<{width}}  {value}" for name, value in table.items()]
            lines += [title, *(rows or ["  none"])]
        lines += ["Self-test", f"  {self.self_test}", *(f"  | {line}" for line in self.messages)]
        lines += ["", *([f"Problem: {each}" for each in self.problems] or ["No problems found."])]
        return "\n".join(map(printable, lines))


def examine() -> Checkup:
    """Never raises because of a broken installation: that is what it reports."""
    checkup = Checkup(
        inventory.versions(),
        inventory.plugins(),
        inventory.variables(),
        problems=inventory.conflicts(),
    )
    output, errors, ending = _run_self_test()
    checkup.messages = [line for line in errors.splitlines() if line.strip()][-10:]
    stage, failure = "starting Python", ending
    for line in output.splitlines():
        match (
            json.loads(line.removeprefix(self_test.MARK)) if line.startswith(self_test.MARK) else ()
        ):
            case ["stage", name]:
                stage = name
            case ["device", name, kind]:
                checkup.devices[name] = kind
            case ["passed", how]:
                stage, checkup.self_test = "exiting", f"passed: {how}"
            case ["error", message]:
                failure = " ".join(message.split())
    if failure or stage != "exiting":
        checkup.self_test = f"failed while {stage}"
        checkup.problems.append(failure or "The self-test ended early.")
    return checkup


def _run_self_test() -> tuple[str, str, str]:
    """Its standard output and error, and how it ended if that was not normal."""
    environment = dict(os.environ)
    if environment.get("LAZULI_PLAN", "") in ("", "auto", "aten"):  # A mistake stays, and is found.
        environment["LAZULI_PLAN"] = "xla"
    with subprocess.Popen(
        [sys.executable, "-c", _CHILD, *sys.path],
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
    ) as child:
        try:
            output, errors = child.communicate(timeout=_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            child.kill()
            return *child.communicate(), f"The self-test hung for {_TIMEOUT_SECONDS} s."
    if (status := child.returncode) < 0:
        return output, errors, f"The self-test crashed: {signal.strsignal(-status)}."
    return output, errors, f"The self-test exited with status {status}." if status else ""
