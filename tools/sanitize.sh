#!/usr/bin/env bash
# Runs the C++ tests under ThreadSanitizer, and the tests of the kernels and the executor under
# AddressSanitizer and UndefinedBehaviorSanitizer. `make sanitize` calls it, with .venv set up.
set -euo pipefail
cd "$(dirname "$0")/.."
export PATH=$PWD/.venv/bin:$PATH

build() {  # folder, sanitizers, targets
  cmake -S . -B "$1" -G Ninja -DCMAKE_BUILD_TYPE=Release -DLAZULI_SANITIZE="$2" \
    -DPython_EXECUTABLE="$PWD/.venv/bin/python" > /dev/null
  cmake --build "$1" -j "$JOBS" --target "${@:3}"
}

build build/tsan thread core_tests
# ThreadSanitizer needs addresses that are not randomized, on kernels that randomize many bits.
setarch -R build/tsan/core_tests

build build/asan address,undefined _lazuli core_tests
build/asan/core_tests

# An environment that has this extension in place of the usual one, and all else from .venv.
packages() { "$1" -c "import sysconfig; print(sysconfig.get_path('purelib'))"; }
python -m venv --clear --without-pip build/asan/venv
site=$(packages build/asan/venv/bin/python)
packages .venv/bin/python > "$site/usual.pth"
cp -r torch_xla torch_lazuli "$site"
cmake --install build/asan --prefix "$site" > /dev/null

# Python is not instrumented, so the runtime is preloaded, and libstdc++ with it for exceptions.
LD_PRELOAD="$("$CXX" -print-file-name=libasan.so) $("$CXX" -print-file-name=libstdc++.so)" \
  ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 UBSAN_OPTIONS=print_stacktrace=1 \
  OMP_WAIT_POLICY=passive PYTHONSAFEPATH=1 build/asan/venv/bin/python -m pytest -q --capture=sys \
  tests/{fuzz,kernel,plan} tests/record/test_{lstm,random}.py tests/test_acceptance.py \
  tests/run/test_{errors,errors_in_threads,thread_team}.py -k "not (device- or xla- or daemon)" "$@"
