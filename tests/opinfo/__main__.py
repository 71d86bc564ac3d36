"""Runs PyTorch's OpInfo, ModuleInfo and optimizer databases on "xla", against the CPU.

Exits with 1 if anything fails that known_failures.py does not list.
"""

import argparse
import collections
import fnmatch
import os
import random
import sys

from tests.opinfo.known_failures import known_reason
from tests.plans import PLANS

KINDS = ["op", "foreach", "module", "optimizer"]
USUAL_VARIANTS = ["plain", "inplace", "out", "errors"]
VARIANTS = [*USUAL_VARIANTS, "strided", "large", "nonfinite", "gradgrad", "autocast"]


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.opinfo", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", default=["*"], help="patterns such as 'add' or '*pool*'; default: all")
    add("--plan", choices=PLANS, default="wait", help="default: wait, which tunes at first sight")
    add("--sharded", action="store_true", help="cut the inputs over four devices, under SPMD")
    add("--dtype", default="float32")
    add("--kinds", nargs="+", choices=KINDS, default=KINDS)
    add(
        "--variants",
        nargs="+",
        choices=VARIANTS,
        default=USUAL_VARIANTS,
        help="'plain' is values and gradients; default: " + " ".join(USUAL_VARIANTS),
    )
    add("--max-samples", type=int, metavar="N", help="a seeded choice of N samples per variant")
    add("--slice", type=int, metavar="N", help="a seeded choice of N subjects")
    add("--jobs", type=int, default=1, metavar="N", help="run N subjects at a time")
    add("--seed", type=int, default=0)
    add("-v", "--verbose", action="store_true", help="print every subject and every failure")
    return parser.parse_args()


def print_verdict(verdict, reason, verbose):
    if verdict.failures:
        print(f"{'known' if reason else 'FAIL '} {verdict.name}", reason or "")
        for failure in verdict.failures[: None if verbose else 0 if reason else 2]:
            print(f"        {failure}")
    elif verbose:
        print(
            f"ok    {verdict.name}: {verdict.checks} checks, {verdict.seconds:.1f} s",
            *verdict.fallbacks,
        )
    sys.stdout.flush()


def print_summary(verdicts):
    for kind in KINDS:
        if ran := [v for v in verdicts if v.kind == kind and v.checks]:
            matched = sum(not v.failures for v in ran)
            print(
                f"{kind}: {matched} of {len(ran)} match ({matched / len(ran):.1%}),",
                f"{sum(v.checks for v in ran)} checks, {sum(v.crashed for v in ran)} crashes,",
                f"{sum(not v.fallbacks for v in ran)} with no fallback",
            )
    users = collections.Counter(name for v in verdicts for name in v.fallbacks)
    print("fallbacks (subjects):", *(f"{name[6:]} ({n})" for name, n in users.most_common()))


def main():
    arguments = parse_arguments()
    if arguments.sharded:
        arguments.plan = "device"
        os.environ.update(CPU_NUM_DEVICES="4", XLA_USE_SPMD="1")
    os.environ.update(PLANS[arguments.plan])

    # These take seconds, which `--help` should not.
    import torch

    # The databases would start CUDA as they are imported, which forked workers cannot use then.
    torch.cuda.is_available = lambda: False
    sys.modules["numba"] = None
    from tests.opinfo import databases, runner

    dtype, variants = getattr(torch, arguments.dtype), frozenset(arguments.variants)
    selection = databases.Selection(dtype, variants, arguments.max_samples, arguments.seed)
    subjects = [
        subject
        for subject in databases.subjects(selection)
        if subject.kind in arguments.kinds
        and any(fnmatch.fnmatchcase(subject.name, pattern) for pattern in arguments.names)
    ]
    if not subjects:
        sys.exit(
            f"Nothing that supports {arguments.dtype} is named {' or '.join(arguments.names)}."
        )
    if arguments.slice:
        subjects = random.Random(arguments.seed).sample(
            subjects, min(arguments.slice, len(subjects))
        )

    verdicts, unexpected = [], 0
    for verdict in runner.run_all(subjects, arguments.seed, arguments.jobs):
        reason = (
            None if verdict.crashed else known_reason(verdict.name, arguments.plan, arguments.dtype)
        )
        unexpected += bool(verdict.failures) and not reason
        print_verdict(verdict, reason, arguments.verbose)
        verdicts.append(verdict)
    print_summary(verdicts)
    return int(unexpected > 0)


if __name__ == "__main__":
    sys.exit(main())
