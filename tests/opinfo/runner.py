"""Judges subjects: runs their checks on both devices, and compares."""

import collections
import contextlib
import functools
import os
import time
import warnings
from dataclasses import dataclass, field
from typing import Any

import torch

import torch_xla
import torch_xla.debug.metrics as met
from tests.isolation import Crash, run_isolated
from tests.opinfo import comparison
from tests.opinfo.checks import Check, Target, tensors_in

CPU, EXACT, XLA = Target("cpu"), Target("cpu", widened=True), Target("xla")

CHECKS_PER_GRAPH = 24  # A compile costs much the same for one small check as for many.
DISTRIBUTIONS_PER_SUBJECT = 4  # Further random samples are compared by their metadata.
RUNS_PER_DISTRIBUTION = 24
FAILURES_PER_SUBJECT = 8  # Each is run again alone, so a subject is given up after this many.
SECONDS_PER_SUBJECT = 600

_neighbours = collections.deque(
    maxlen=CHECKS_PER_GRAPH
)  # A result that nobody holds is not computed.


@dataclass
class Verdict:
    kind: str
    name: str
    checks: int = 0
    failures: list[str] = field(default_factory=list)
    fallbacks: list[str] = field(default_factory=list)
    crashed: bool = False
    seconds: float = 0


@dataclass
class Expectation:
    """What a check does on the CPU."""

    check: Check
    result: Any = None
    error: Exception | None = None
    is_random: bool = False

    @classmethod
    def of(cls, check):
        state = torch.get_rng_state()
        try:
            result = check.run(CPU)
        except Exception as error:
            return cls(check, error=error)
        return cls(check, result, is_random=not torch.equal(state, torch.get_rng_state()))

    def compare(self, got):
        comparison.compare_metadata(got, self.result)
        if self.check.has_values and not self.is_random:
            comparison.compare_values(got, self.result, lambda: self.check.run(EXACT))


def run_all(subjects, seed, jobs):
    """Yields a verdict per subject. The calling process must not have used the device."""
    work = functools.partial(_work, seed=seed)
    for subject, result in run_isolated(subjects, work, SECONDS_PER_SUBJECT, jobs):
        if isinstance(result, Crash):
            result = Verdict(subject.kind, subject.name, 1, [result.cause], crashed=True)
        yield result


def _work(subject, seed):
    warnings.simplefilter("ignore")
    torch.set_num_threads(max(torch.get_num_threads(), 2))
    torch.manual_seed(seed)
    met.clear_counters()
    start = time.process_time()
    verdict = _judge(subject)
    verdict.seconds = time.process_time() - start
    verdict.fallbacks = sorted(n for n in met.counter_names() if n.startswith("aten::"))
    return verdict


def _judge(subject):
    expectations = [Expectation.of(check) for check in subject.checks()]
    valid = [each for each in expectations if each.error is None]
    random = [each for each in valid if each.is_random and each.check.variant == "plain"]
    verdict = Verdict(subject.kind, subject.name, len(expectations))

    def attempt(test, expectation):
        if len(verdict.failures) < FAILURES_PER_SUBJECT and (
            problem := _problem(test, expectation)
        ):
            check = expectation.check
            verdict.failures.append(f"{check.variant} {check.label}: {problem}")

    for start in range(0, len(valid), CHECKS_PER_GRAPH):
        suspects = _suspects(valid[start : start + CHECKS_PER_GRAPH])
        for suspect in suspects:
            attempt(_test_alone, suspect)
        if suspects and not verdict.failures:
            verdict.failures.append(f"{suspects[0].check.label}: fails only in a graph with others")
    for expectation in random[:DISTRIBUTIONS_PER_SUBJECT]:
        attempt(_test_distribution, expectation)
    for expectation in expectations:
        if expectation.error is not None:
            attempt(_test_error, expectation)
    return verdict


def _problem(test, *args):
    """What goes wrong in `test`, in a line, or None."""
    try:
        test(*args)
    except Exception as error:
        _drain()
        prefix = "" if isinstance(error, comparison.Mismatch) else f"{type(error).__name__}: "
        return prefix + " ".join(str(error).split())[:300]
    return None


def _drain():
    """Runs what a failed check left behind, so that its error does not reach the next one."""
    with contextlib.suppress(Exception):
        torch_xla.sync(wait=True)


def _after_threaded_kernel(check):
    """Our kernels leave their team of threads standing, and the check's ops run inside it."""
    if os.environ["LAZULI_PLAN"] == os.environ["LAZULI_MEMORY"] == "auto":
        square = torch.eye(192).to("xla")
        _neighbours.append(square @ square)
    return check.run(XLA)


def _suspects(batch):
    """Runs the batch as one graph, and gives the checks that may have failed."""
    try:
        results = [_after_threaded_kernel(each.check) for each in batch]
        torch_xla.sync(wait=True)
    except Exception:
        _drain()
        return batch
    return [each for each, got in zip(batch, results, strict=True) if _problem(each.compare, got)]


def _run(check):
    result = _after_threaded_kernel(check)
    torch_xla.sync(wait=True)
    return result


def _test_alone(expectation):
    expectation.compare(_run(expectation.check))


def _test_distribution(expectation):
    runs = range(RUNS_PER_DISTRIBUTION)
    check = expectation.check
    comparison.compare_distributions([_run(check) for _ in runs], [check.run(CPU) for _ in runs])


def _test_error(expectation):
    wanted = type(expectation.error)
    try:
        for tensor in tensors_in(_run(expectation.check)):
            tensor.cpu()
    except Exception as error:
        _drain()
        if type(error) is wanted:
            return
        outcome = repr(error)[:140]
    else:
        outcome = "no error"
    raise comparison.Mismatch(f"{outcome} instead of {expectation.error!r}")
