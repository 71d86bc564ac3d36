#!/usr/bin/env bash
# Checks Lazuli on a machine with an NVIDIA GPU, with the packages that it has and no network.
#
#     tools/gpu_check.sh [build] [test] [opinfo] [race]
#
# Each stage writes a report into $REPORTS. See docs/accelerators.md for what the machine needs.
# With PJRT_DEVICE=CPU it is a rehearsal, whose race is between small models.
set -uo pipefail
cd "$(dirname "$0")/.."

PYTHON=$(command -v "${PYTHON:-python3}")
REPORTS=${REPORTS:-build/gpu-check}
JOBS=${JOBS:-$(nproc)}
STAGE_SECONDS=${STAGE_SECONDS:-480}
export PYTHON REPORTS JOBS
export PYTHONPATH=$PWD:$PWD/offline${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1
export PJRT_DEVICE=${PJRT_DEVICE:-CUDA} PJRT_ALLOCATOR_PREALLOCATE=0 LAZULI_MEMORY=device
export PATH=$(dirname "$PYTHON"):$PATH

stage_build() {
  [ -f offline/pjrt_c_api.h ] && PJRT_INCLUDE_DIR=${PJRT_INCLUDE_DIR:-$PWD/offline}
  cmake -S . -B build/gpu -G Ninja -DCMAKE_BUILD_TYPE=Release -DPython_EXECUTABLE="$PYTHON" \
    -DLAZULI_PJRT_INCLUDE_DIR="${PJRT_INCLUDE_DIR:-}" &&
    cmake --build build/gpu -j "$JOBS" &&
    cmake --install build/gpu --prefix "$PWD"
}

stage_test() {
  OMP_NUM_THREADS=2 OMP_WAIT_POLICY=passive "$PYTHON" -m pytest -q -n "$JOBS" --dist worksteal \
    --tb=short --show-capture=no -k "not wait" \
    tests/lowering tests/test_acceptance.py tests/run/test_{custom_targets,device_memory,errors}.py \
    tests/control tests/attention tests/plan/deep_models.py tests/api/test_xla_builder.py \
    tests/record/test_{amp,random,semantics,tensors,transfers}.py \
    tests/api/test_dynamo.py tests/patches/test_serialization.py
}

stage_opinfo() {
  OMP_NUM_THREADS=1 "$PYTHON" -m tests.opinfo --plan device --jobs "$JOBS" --max-samples 2 \
    --kinds op ${OPINFO:-}
}

stage_race() {
  local field=(benchmarks/large.py --cuda --match-inductor)
  [ "$PJRT_DEVICE" = CPU ] && field=(benchmarks/workloads.py -k mlp)
  "$PYTHON" benchmarks/speed.py "${field[@]}" --inductor --rounds 3 --json "$REPORTS/race.json"
}

export -f stage_build stage_test stage_opinfo stage_race
mkdir -p "$REPORTS"
status=0
for stage in ${@:-build test opinfo race}; do
  SECONDS=0
  timeout "$STAGE_SECONDS" bash -c "stage_$stage" > "$REPORTS/$stage.txt" 2>&1
  case $? in
    0) verdict=passed ;;
    124) verdict="RAN OUT OF TIME" status=1 ;;
    *) verdict=FAILED status=1 ;;
  esac
  tail -n 3 "$REPORTS/$stage.txt" | cut -c 1-200
  echo "$stage $verdict in $SECONDS s: see $REPORTS/$stage.txt"
done
exit $status
