"""Serves, trains and generates with other people's architectures on "xla", against the CPU.

The models are small and have random weights. Exits with 1 if one differs, or does not run on the
CPU and is not listed in skips.py.
"""

import argparse
import collections
import fnmatch
import importlib
import os
import random
import sys
import time
import warnings

from tests.zoo import packages

SUITES = ["language", "timm", "vision", "audio", "diffusers"]


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.zoo", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}; default: all")
    add("-k", nargs="+", default=[""], metavar="PART", help="names that contain any PART")
    add("--slice", type=int, metavar="N", help="a seeded choice of N models per suite")
    add("--seed", type=int, default=0, help="of the slice, the weights and the inputs")
    add("--jobs", type=int, default=1, metavar="N", help="run N models at a time")
    add("-v", "--verbose", action="store_true", help="print errors, fallbacks and tracebacks")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"no suite is named {' or '.join(sorted(unknown))}")
    return arguments


def choose(suite, arguments):
    subjects = [
        subject
        for subject in importlib.import_module(f"tests.zoo.suites.{suite}").subjects()
        if any(fnmatch.fnmatchcase(f"{suite}/{subject.name} ", f"*{k}*") for k in arguments.k)
    ]
    if arguments.slice is not None and arguments.slice < len(subjects):
        return random.Random(arguments.seed).sample(subjects, arguments.slice)
    return subjects


def print_verdict(subject, verdict, verbose):
    word = {"passed": "ok  ", "failed": "FAIL", "skipped": "skip"}[verdict.outcome]
    line = f"{word} {subject.suite}/{subject.name}"
    if verdict.reason:
        line += f": {verdict.reason}"
    elif verbose:
        line += f": off by {verdict.error:.1e}, {verdict.seconds:.1f} s "
        line += " ".join(verdict.fallbacks)
    print(line.rstrip(), flush=True)
    if verbose and verdict.traceback:
        print(verdict.traceback, flush=True)


def print_summary(results):
    from tests.zoo.comparison import TOLERANCE

    print()
    groups = collections.defaultdict(list)
    for subject, verdict in results:
        groups[subject.suite].append(verdict)
    for group, verdicts in groups.items():
        counts = collections.Counter(verdict.outcome for verdict in verdicts)
        print(
            f"{group}: {counts['passed']} passed",
            f"({sum(v.error > TOLERANCE for v in verdicts)} of them judged in float64),",
            f"{counts['failed']} failed, {counts['skipped']} skipped",
        )
    users = collections.Counter(name for _, verdict in results for name in verdict.fallbacks)
    print("fallbacks (models):", *(f"{name[6:]} ({n})" for name, n in users.most_common()))


def main():
    arguments = parse_arguments()
    start = time.monotonic()
    os.environ.setdefault("LAZULI_COMPILE", "wait")
    warnings.simplefilter("ignore")
    packages.add_to_path()

    # These take seconds, which `--help` should not.
    import torch

    # A forked process cannot use OpenMP's threads, so none may start here.
    torch.set_num_threads(1)
    from tests.zoo import runner

    subjects = [each for suite in arguments.suites or SUITES for each in choose(suite, arguments)]
    if not subjects:
        sys.exit("No model is chosen.")
    results = []
    for subject, verdict in runner.run_all(subjects, arguments.seed, arguments.jobs):
        print_verdict(subject, verdict, arguments.verbose)
        results.append((subject, verdict))
    print_summary(results)
    print(f"{len(results)} models in {time.monotonic() - start:.0f} s")
    return int(any(verdict.outcome == "failed" for _, verdict in results))


if __name__ == "__main__":
    sys.exit(main())
