"""Runs a Python command on a plugin that calls itself CUDA, and compiles its programs for an H100.

The CPU computes the programs that a GPU would get, so the command checks their values too.

    python -m tests.h100.lowerings -m tests.opinfo --plan device
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from ..plugins import fakes
from . import dry_runs

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        shim = {"PJRT_LIBRARY_PATH": str(fakes.make_shim(Path(folder))), "SHIM_PLATFORM": "cuda"}
        variables = {
            "LAZULI_MEMORY": "device",
            "LAZULI_TEST_SNAPSHOT": folder,
            "PJRT_DEVICE": "CPU",
        }
        variables["XLA_FLAGS"] = "--xla_cpu_enable_fast_min_max=false"  # As on a GPU.
        runs = [
            subprocess.run(
                [sys.executable, *sys.argv[1:]], env=dry_runs.environment(**shim, **variables)
            ),
            subprocess.run(
                [sys.executable, Path(__file__).with_name("compile_all.py"), folder],
                env=dry_runs.environment(XLA_FLAGS=dry_runs.QUICKLY),
            ),
        ]
    sys.exit(any(run.returncode for run in runs))
