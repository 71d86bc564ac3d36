"""A seeded slice of `python -m tests.opinfo`.

It has a process of its own, because importing the databases changes PyTorch's global settings.
"""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    "options",
    [
        "--slice 150 --max-samples 3",
        "--kinds op --variants strided large nonfinite --slice 50 --max-samples 2 --seed 2",
        "--plan xla --slice 40 --max-samples 2",
        "--plan device --slice 20 --max-samples 2 --seed 1",
        "--sharded --kinds op --variants plain --slice 30 --max-samples 2",
        "--kinds op --variants autocast --slice 80 --max-samples 1",
    ],
)
def test_only_known_failures(options):
    run_module("tests.opinfo", options)


def test_sparse_samples_match():
    run_module("tests.opinfo.sparse", "--max-samples 3")


def run_module(name, options):
    command = [sys.executable, "-m", name, *options.split()]
    root = Path(__file__).parent.parent
    run = subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout + run.stderr
