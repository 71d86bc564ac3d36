#!/usr/bin/env bash
# Checks Lazuli on a machine with an NVIDIA GPU, with the packages that it has and no network.
#
#     tools/gpu_check.sh [build] [test] [opinfo] [race]
#
# Each stage writes a report into $REPORTS. See docs/accelerators.md for what the machine needs.
set -uo pipefail
cd "$(dirname "$0")/.."

PYTHON=$(command -v "${PYTHON:-python3}")
REPORTS=${REPORTS:-build/gpu-check}
JOBS=${JOBS:-$(nproc)}
export PYTHONPATH=$PWD${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1
export PJRT_DEVICE=${PJRT_DEVICE:-CUDA} PJRT_ALLOCATOR_PREALLOCATE=0

stage_build() {
  cmake -S . -B build/gpu -G Ninja -DCMAKE_BUILD_TYPE=Release -DPython_EXECUTABLE="$PYTHON" \
    -DLAZULI_PJRT_INCLUDE_DIR="${PJRT_INCLUDE_DIR:-}" &&
    cmake --build build/gpu -j "$JOBS" &&
    cmake --install build/gpu --prefix "$PWD"
}

stage_test() {
  export OMP_NUM_THREADS=2
  "$PYTHON" -m pytest -q -n "$JOBS" --tb=short \
    tests/lowering tests/test_acceptance.py tests/run/test_{device_memory,errors}.py \
    tests/record/test_{amp,random,semantics,tensors,transfers}.py tests/plan/test_numbers.py \
    tests/api/test_dynamo.py tests/patches/test_serialization.py
}

stage_opinfo() {
  export OMP_NUM_THREADS=1
  "$PYTHON" -m tests.opinfo --plan device --jobs "$JOBS" --max-samples 2 ${OPINFO:-}
}

stage_race() {
  "$PYTHON" benchmarks/speed.py benchmarks/large.py --cuda --inductor --graphs --rounds 3 \
    --json "$REPORTS/race.json"
}

mkdir -p "$REPORTS"
status=0
for stage in ${@:-build test opinfo race}; do
  SECONDS=0
  ("stage_$stage") > "$REPORTS/$stage.txt" 2>&1 && verdict=passed || verdict=FAILED status=1
  tail -n 3 "$REPORTS/$stage.txt" | cut -c 1-200
  echo "$stage $verdict in $SECONDS s: see $REPORTS/$stage.txt"
done
exit $status
