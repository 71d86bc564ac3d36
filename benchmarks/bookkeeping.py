"""Counts the instructions of the bookkeeping that is always on. It needs valgrind.

Each workload is warmed up and compiled. callgrind then counts all threads for a few steps. The
bookkeeping is every call into the ledger, the journal, the timeline, the metrics or the look-up of
a source line, with all that those call.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

BOOKKEEPING = re.compile(
    r"[^(]*lazuli::(explain::|timeline::|metrics::|record::(journal::|source_line|Profiled"
    r"|StepDetector::note_|running_sequence|interpreter::current_line"
    r"|\(anonymous namespace\)::(is_repeated|enter|leave)\())"
)
# Until the first graphs are no longer new. Each step takes seconds under valgrind.
WARM_UP_STEPS = 16


def control(*options):
    subprocess.run(
        ["callgrind_control", *options, str(os.getpid())], check=True, capture_output=True
    )


def run_workloads(names, steps):
    import workloads

    import torch_xla

    for name in names:
        torch_xla._lazuli.reload_settings()  # Forgets the graphs of the workload before.
        step = getattr(workloads, name)(torch_xla.device())
        for i in range(WARM_UP_STEPS):
            step()
            if i == WARM_UP_STEPS // 3:
                torch_xla.lazuli.wait_for_compiles()
        torch_xla._lazuli.wait()
        control("--instr=on")
        for _ in range(steps):
            step()
        torch_xla._lazuli.wait()
        control("--dump")
        control("--instr=off")


def count(profile):
    """All instructions, and those of the calls that enter the bookkeeping from outside."""
    total = bookkeeping = 0
    caller = callee = ""
    lines = iter(profile.read_text().splitlines())
    for line in lines:
        key, _, value = line.partition("=")
        if key == "fn":
            caller = value
        elif key == "cfn":
            callee = value
        elif key == "calls":
            inclusive = int(next(lines).split()[1])
            if BOOKKEEPING.match(callee) and not BOOKKEEPING.match(caller):
                bookkeeping += inclusive
        elif line.startswith("totals:"):
            total = int(line.split()[1])
    return total, bookkeeping


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["mlp_train", "recurrent_cell_train"])
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside:
        return run_workloads(options.names, options.steps)
    with tempfile.TemporaryDirectory() as folder:
        callgrind = ["valgrind", "-q", "--tool=callgrind", "--instr-atstart=no"]
        callgrind += ["--compress-strings=no", f"--callgrind-out-file={folder}/counts"]
        # With one thread, no instructions are spent on spinning.
        environment = {**os.environ, "OMP_NUM_THREADS": "1"}
        subprocess.run(
            [*callgrind, sys.executable, *sys.argv, "--inside"], env=environment, check=True
        )
        for i, name in enumerate(options.names, 1):
            total, bookkeeping = count(Path(folder, f"counts.{i}"))
            print(
                f"{name}: {bookkeeping // options.steps:,} of {total // options.steps:,} "
                f"instructions per step, {bookkeeping / total:.2%}"
            )


if __name__ == "__main__":
    main()
