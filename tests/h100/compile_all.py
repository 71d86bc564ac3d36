"""Compiles a folder's StableHLO files for an H100, and prints the errors."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from torch_lazuli import targets
from torch_xla import _lazuli
from torch_xla._internal import plugin


def error_of(path):
    try:
        _lazuli.Module(path.read_text())
    except RuntimeError as error:
        return f"{path}: {error}"


if __name__ == "__main__":
    plugin.compile_for(targets.find("h100"), 1)
    _lazuli.start()
    paths = sorted(Path(sys.argv[1]).glob("*.mlir"))
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        errors = list(filter(None, pool.map(error_of, paths)))
    print(*errors, f"{len(paths) - len(errors)} of {len(paths)} programs compile.", sep="\n")
    sys.exit(bool(errors) or not paths)
