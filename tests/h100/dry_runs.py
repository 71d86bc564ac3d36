"""Dry runs for an H100, with the compiler that `make test` installs in build/."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]
PATH = [ROOT / "build/cuda-packages", ROOT / "benchmarks"]
MB = 2**20
# For a test that only asks whether a program compiles.
QUICKLY = "--xla_gpu_disable_gpuasm_optimizations=true --xla_backend_optimization_level=0"
PRELUDE = """\
import torch, torch_xla
import torch.nn.functional as F
from torch import nn
"""


def environment(**variables):
    path = os.pathsep.join([*map(str, PATH), os.environ.get("PYTHONPATH", "")])
    return os.environ | {"PYTHONPATH": path} | variables


def lazuli_compile(*arguments, cwd=None, **variables):
    command = [sys.executable, "-m", "torch_lazuli", "compile", *map(str, arguments)]
    return subprocess.run(
        command, env=environment(**variables), cwd=cwd, capture_output=True, text=True, timeout=3000
    )


def dry_run(folder, code, *options, **variables):
    """The report on a script, which runs in `folder`. Its first line is the file's fourth."""
    (folder / "script.py").write_text(PRELUDE + textwrap.dedent(code).lstrip("\n"))
    process = lazuli_compile("--json", *options, "script.py", cwd=folder, **variables)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout) | {"output": process.stderr}
