"""What a short run costs, compiles included, and the memory of a large batch.

    python warm_up.py workloads.py [-k NAME] [--seconds 20]

Each contender is a new process that never waits for a compile. It runs 1,000 steps, or as many as
fit the time, and the totals after 1, 10, 100 and 1,000 steps are shown beside eager's.
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from speed import load, peak_megabytes, start, workloads_in


def totals(path, name, kind, seconds):
    run, done, elapsed, found = start(load(path, name), kind), 0, 0.0, {}
    for count in (1, 10, 100, 1000):
        if done > 1 and elapsed * count / done > seconds:
            break
        elapsed += run(count - done)[0] * (count - done)
        found[count], done = elapsed, count
    return found


def large_batch_peak(kind):
    import workloads

    small = workloads._labelled
    workloads._labelled = lambda shape, classes: small((10 * shape[0], *shape[1:]), classes)
    start(workloads.resnet18_train, kind)(5)
    return peak_megabytes()


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="*")
    parser.add_argument("-k", default="", help="only workloads whose name contains this")
    parser.add_argument("--seconds", type=float, default=20, help="about the longest run")
    args = parser.parse_args()
    for path, name in workloads_in(args.files, args.k):
        eager, xla = (in_new_process(totals, path, name, k, args.seconds) for k in ("eager", "xla"))
        columns = (f"{n}: {xla[n]:.2f} s ({eager[n]:.2f})" for n in eager if n in xla)
        print(f"{name:24}", *columns, sep="   ", flush=True)
    if args.k in "resnet18_train":
        eager, xla = (in_new_process(large_batch_peak, kind) for kind in ("eager", "xla"))
        print(f"resnet18_train at ten times the batch peaks at {xla:.0f} MB ({eager:.0f})")


if __name__ == "__main__":
    main()
