"""Runs a self-test in a process of its own, which may crash."""

import importlib
import json

MARK = "lazuli-doctor: "


def main(module: str) -> None:
    """Prints what the module's `run` learns as it goes, each fact as a line of JSON after MARK."""
    try:
        _tell("stage", f"importing {module.partition('.')[0]}")
        importlib.import_module(module).run(_tell)
    except Exception as error:
        _tell("error", f"{type(error).__name__}: {error}")


def _tell(*fact: str) -> None:
    print(f"\n{MARK}{json.dumps(fact)}", flush=True)
