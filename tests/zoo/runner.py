"""Judges subjects: runs each on both devices in a process of its own, and compares."""

import contextlib
import functools
import os
import time
import traceback
from dataclasses import dataclass, field

import numpy
import torch

import torch_xla.debug.metrics as met
from tests.isolation import Crash, run_isolated
from tests.zoo import comparison, weights
from tests.zoo.draws import DrawsOnCpu
from tests.zoo.skips import SKIPS

THREADS = 2
SECONDS_PER_SUBJECT = 600
OTHER_ROUNDINGS = 32


@dataclass
class Verdict:
    outcome: str  # "passed", "failed" or "skipped"
    reason: str = ""
    traceback: str = ""
    error: float = 0
    fallbacks: list[str] = field(default_factory=list)
    seconds: float = 0


def run_all(subjects, seed, jobs):
    """Yields each subject with its verdict. The calling process must not have used the device."""
    work = functools.partial(_work, seed=seed)
    for subject, result in run_isolated(subjects, work, SECONDS_PER_SUBJECT, jobs, reuse=False):
        yield subject, Verdict("failed", result.cause) if isinstance(result, Crash) else result


def _work(subject, seed):
    torch.set_num_threads(THREADS)
    start = time.monotonic()
    verdict = _judge(subject, seed)
    verdict.seconds = time.monotonic() - start
    verdict.fallbacks = met.executed_fallback_ops()
    return verdict


def _judge(subject, seed):
    skip = SKIPS.get(f"{subject.suite}/{subject.name}")
    try:
        oracle = Oracle(subject, seed)
    except Exception as error:
        return Verdict("skipped", skip) if skip else _failure("on the CPU, ", error)
    if skip:
        return Verdict("failed", "runs on the CPU, so take it out of skips.py")
    try:
        got = oracle.run(oracle.trial.on("xla"))
        error = comparison.compare(got, oracle.want, oracle.in_float64, oracle.other_roundings())
        _require_tuning()
    except Exception as error:
        return _failure("", error)
    return Verdict("passed", error=error)


class Oracle:
    """A subject's trial, and what it gives on the CPU."""

    def __init__(self, subject, seed):
        self.seed, self.draws = seed, False
        torch.manual_seed(seed)
        numpy.random.seed(seed)
        self.trial = subject.build()
        weights.liven(self.trial)
        self.want = self.run(self.trial.on("cpu"))
        self.draws = not torch.equal(torch.get_rng_state(), torch.manual_seed(seed).get_state())
        if bad := [name for name, x in self.want.items() if x.isnan().any()]:
            raise ValueError(f"{bad[0]} has a NaN")
        if not any(x.any() for name, x in self.want.items() if name.startswith("gradient")):
            raise ValueError("all gradients are zero")

    def run(self, trial):
        torch.manual_seed(self.seed)
        numpy.random.seed(self.seed)
        with DrawsOnCpu() if self.draws else contextlib.nullcontext():
            return trial.run()

    def in_float64(self):
        return self.run(self.trial.on("cpu", torch.float64))

    def other_roundings(self):
        for seed in range(OTHER_ROUNDINGS):
            trial = self.trial.on("cpu")
            weights.jitter(trial.model, seed)
            yield self.run(trial)


def _require_tuning():
    tuning = {
        "LAZULI_COMPILE": "wait",
        "LAZULI_PLAN": "auto",
        "LAZULI_MEMORY": "auto",
        "PJRT_DEVICE": "CPU",
    }
    is_due = all(os.environ.get(name, value) == value for name, value in tuning.items())
    if is_due and not (met.counter_value("LoopsExecuted") or met.counter_value("KernelsExecuted")):
        raise comparison.Mismatch("no fused loop and no kernel of Lazuli's ran")


def _failure(prefix, error):
    if isinstance(error, comparison.Mismatch):
        return Verdict("failed", str(error))
    message = " ".join(str(error).split())[:300]
    return Verdict("failed", f"{prefix}{type(error).__name__}: {message}", traceback.format_exc())
