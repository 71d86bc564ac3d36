#!/usr/bin/env bash
# Saves what Lazuli makes of the lowerings' tests and of the eight workloads: each StableHLO program
# and each plan, in a file that is named after its hash. A refactoring must change none of them:
#
#     tools/snapshot.sh build/before
#     (edit, and `make build`)
#     tools/snapshot.sh build/after && diff -r build/before build/after
set -euo pipefail
mkdir -p "$(dirname "$1")" && mkdir "$1"
LAZULI_TEST_SNAPSHOT=$(realpath "$1")
export LAZULI_TEST_SNAPSHOT PYTHONHASHSEED=0 OMP_NUM_THREADS=2 OMP_WAIT_POLICY=passive
cd "$(dirname "$0")/.."
PYTHON=${PYTHON:-.venv/bin/python}

"$PYTHON" -m pytest -q tests/lowering
PYTHONPATH=benchmarks LAZULI_COMPILE=wait "$PYTHON" - <<'PYTHON'
from pathlib import Path

import speed

for path, name in speed.workloads_in([Path("benchmarks/workloads.py")]):
    speed.start(speed.load(path, name), "xla")(4)
PYTHON
echo "$(find "$LAZULI_TEST_SNAPSHOT" -type f | wc -l) programs and plans are in $LAZULI_TEST_SNAPSHOT"
