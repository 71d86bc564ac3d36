"""Random programs give eager's values, layouts, aliasing and exception types under every plan.

By default a fixed set of programs runs. To search for new ones, for 20 minutes in all:

    LAZULI_TEST_FUZZ_MINUTES=20 pytest tests/fuzz

A failure prints the shortest program found. `data` and `sync` in it are from `interpreter.py`.
"""

import os
import random
import time

import hypothesis
import pytest
from helpers import using_plan

from .interpreter import assert_runs_as_on_cpu
from .programs import programs

MINUTES = float(os.environ.get("LAZULI_TEST_FUZZ_MINUTES", "0"))
PROGRAMS_PER_BATCH = {"aten": 150, "auto": 60, "wait": 40, "xla": 40}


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
    deadline = time.monotonic() + 60 * MINUTES / len(PROGRAMS_PER_BATCH)
    with using_plan(plan_name):
        run_batch(plan_name, count)
        while time.monotonic() < deadline:
            seed = random.SystemRandom().getrandbits(32)
            print(f"run_batch({seed}, {count})")
            run_batch(seed, count)
