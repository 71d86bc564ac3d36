"""A seeded slice of the zoo, and that its comparison notices what it should."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.zoo import comparison


def run_zoo(*arguments):
    done = subprocess.run(
        [sys.executable, "-m", "tests.zoo", *arguments],
        cwd=Path(__file__).parent.parent,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return sum(line.startswith("ok ") for line in done.stdout.splitlines())


def test_a_slice():
    assert run_zoo("--slice", "3") >= 12


def test_grouped_heads_and_small_grouped_convolutions():
    assert run_zoo("language", "timm", "-k", "causal/mistral ", "fastvit") == 2


@pytest.mark.parametrize("name", ["logits", "gradient of weight"])
def test_one_wrong_row_is_a_mismatch(name):
    want = {"logits": torch.randn(48, 500), "gradient of weight": torch.randn(64, 64)}
    got = {key: value.clone() for key, value in want.items()}
    assert comparison.compare(got, want, lambda: want, iter([])) == 0
    got[name][7] = got[name][7].flip(0)
    with pytest.raises(comparison.Mismatch, match=name):
        comparison.compare(got, want, lambda: want, iter([]))
