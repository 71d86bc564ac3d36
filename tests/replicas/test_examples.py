"""The examples with replicas run as they are written."""

import multiprocessing
import os
import re
import runpy
import sys
from pathlib import Path

import pytest

from . import jobs  # noqa: F401  It prepares the fork server.

EXAMPLES = Path(__file__).parents[2] / "examples"


def _run_script(name, args, output):
    os.dup2(os.open(output, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), sys.stdout.fileno())
    sys.path.insert(0, str(EXAMPLES))
    sys.argv = [name, *map(str, args)]
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")


@pytest.fixture
def run(tmp_path):
    def run_example(name, *args):
        context, output = multiprocessing.get_context("forkserver"), tmp_path / "output"
        process = context.Process(target=_run_script, args=(name, args, output))
        process.start()
        process.join()
        assert process.exitcode == 0
        return output.read_text()

    return run_example


def test_data_parallel_learns_resumes_and_stops_early(run, tmp_path):
    options = ["--replicas", 2, "--checkpoint", tmp_path / "saved.pt"]
    (line,) = run("data_parallel.py", *options, "--epochs", 1).splitlines()
    assert float(re.fullmatch(r"Epoch 1: .* accuracy (.+)%", line)[1]) > 85
    first, second, last = run(
        "data_parallel.py", *options, "--patience", 1, "--min-gain", 1
    ).splitlines()
    assert first == "Resuming after epoch 1"
    assert float(re.fullmatch(r"Epoch 2: training loss (.+?),.*", second)[1]) < 0.3
    assert last == "Stopped early: no gain since epoch 1"


def test_fully_sharded_llama_resumes(run, tmp_path):
    options = ["--checkpoint", tmp_path / "saved"]
    (first,) = run("fully_sharded_llama.py", *options, "--steps", 5).splitlines()
    (second,) = run("fully_sharded_llama.py", *options, "--steps", 10).splitlines()
    assert second.startswith("step 10") and float(second.split()[-1]) < float(first.split()[-1])


def test_k_fold(run):
    scores = re.findall(r"Fold \d: (.+)%", run("k_fold.py", "--folds", 3, "--steps", 50))
    assert len(scores) == 3 and all(float(score) > 80 for score in scores)
