"""Runs `torch_xla`'s self-test in a process of its own, which may crash."""

import importlib
import json

MARK = "lazuli-doctor: "


def main() -> None:
    """Prints what it learns as it goes, each fact as a line of JSON after MARK."""
    try:
        _tell("stage", "importing torch_xla")
        importlib.import_module("torch_xla._self_test").run(_tell)
    except Exception as error:
        _tell("error", f"{type(error).__name__}: {error}")


def _tell(*fact: str) -> None:
    print(f"\n{MARK}{json.dumps(fact)}", flush=True)
