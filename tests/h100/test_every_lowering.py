import subprocess
import sys

from h100.dry_runs import ROOT


def test_the_lowerings_give_eagers_values_as_a_gpu_gets_them_and_compile_for_it():
    command = [sys.executable, "-m", "tests.h100.lowerings", "-m", "pytest", "-q", "tests/lowering"]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=1500)
    assert process.returncode == 0, process.stdout + process.stderr
