"""Random programs give eager's values, layouts, aliasing and exception types under every plan.

By default a fixed set of programs runs. To search for new ones, for 20 minutes a plan:

    LAZULI_TEST_FUZZ_MINUTES=20 pytest tests/fuzz

`make fuzz` does that on the tuned path alone.

A failure prints the shortest program found. `data` and `sync` in it are from `interpreter.py`.
"""

import os
import random
import time

import hypothesis
import pytest
from helpers import using_plan, using_threads

import torch_xla.debug.metrics as met

from .interpreter import assert_runs_as_on_cpu
from .programs import programs

MINUTES = float(os.environ.get("LAZULI_TEST_FUZZ_MINUTES", "0"))
PROGRAMS_PER_BATCH = {"aten": 80, "auto": 50, "wait": 120, "xla": 30}


def run_batch(seed, count):
    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(programs())
    def check(program):
        hypothesis.note(repr(program))
        assert_runs_as_on_cpu(program)

    check()


@pytest.mark.parametrize(("plan_name", "count"), PROGRAMS_PER_BATCH.items())
def test_random_programs(plan_name, count):
    deadline = time.monotonic() + 60 * MINUTES
    with using_plan(plan_name), using_threads(2):
        run_batch(plan_name, count)
        while time.monotonic() < deadline:
            seed = random.SystemRandom().getrandbits(32)
            print(f"run_batch({seed}, {count})")
            run_batch(seed, count)
    if plan_name == "wait":
        used = ("LoopsExecuted", "KernelsExecuted", "Sizings")
        assert min(met.counter_value(name) for name in used) > 100
