"""Runs OpInfo's sparse samples on "xla", against the CPU. Exits with 1 if any differs.

A sample counts if the CPU runs it. It matches if its result does, and its gradients and its
in-place and `out=` forms wherever the CPU has those.
"""

import argparse
import collections
import contextlib
import fnmatch
import functools
import os
import random
import sys
import unittest
import warnings

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from tests.isolation import Crash, run_isolated
from tests.plans import PLANS

LAYOUTS = {name: getattr(torch, f"sparse_{name}") for name in ("coo", "csr", "csc")}
SECONDS_PER_OP = 300


def _tensors(tree):
    return [x for x in tree_leaves(tree) if isinstance(x, torch.Tensor)]


def _samples(op, layout, dtype):
    """The op's sparse samples. Without any, its dense ones with a sparse input, as in PyTorch."""
    if op.supports_sparse_layout(layout):
        with contextlib.suppress(NotImplementedError, unittest.SkipTest):
            return [
                (s.input, s.args, s.kwargs) for s in op.sample_inputs_sparse(layout, "cpu", dtype)
            ]
    elif "sparse" not in op.name:
        return []
    samples = []
    for sample in op.sample_inputs("cpu", dtype):
        first = sample.input
        if op.supports_sparse_layout(layout) and isinstance(first, torch.Tensor):
            with contextlib.suppress(RuntimeError, IndexError):
                first = first.to_sparse(layout=layout)
        arguments = first, sample.args, sample.kwargs
        if any(x.layout == layout for x in _tensors(arguments)):
            samples.append(arguments)
    return samples


def _plain(op, first, args, kwargs):
    return op(first, *args, **kwargs)


def _in_place(op, first, args, kwargs):
    return op.inplace_variant(first, *args, **kwargs), first


def _into_out(op, first, args, kwargs):
    out = torch.zeros_like(op(first, *args, **kwargs))
    return op(first, *args, **kwargs, out=out), out


def _gradients(op, first, args, kwargs):
    leaves = [x.requires_grad_() for x in _tensors((first, args)) if x.is_floating_point()]
    result = op(first, *args, **kwargs).to_dense()
    weights = torch.linspace(1, 2, result.numel()).view(result.shape).to(result)
    return torch.autograd.grad(result, leaves, weights, allow_unused=True)


def _compare(got, want, has_values):
    for a, b in zip(tree_leaves(got), tree_leaves(want), strict=True):
        if not isinstance(b, torch.Tensor):
            assert a == b
            continue
        assert (a.layout, a.dtype, a.shape) == (b.layout, b.dtype, b.shape)
        assert not (b.is_sparse and b.is_coalesced()) or a.is_coalesced(), "is not coalesced"
        if has_values:
            tolerance = {"rtol": 1e-4, "atol": 1e-5} if b.dtype == torch.float32 else {}
            torch.testing.assert_close(a.cpu(), b, equal_nan=True, **tolerance)


def _judge(subject, arguments):
    """For each sample that the CPU runs, what goes wrong on the device, or None."""
    import torch_xla

    op, layout = subject
    warnings.simplefilter("ignore")
    torch.manual_seed(arguments.seed)
    samples = _samples(op, LAYOUTS[layout], getattr(torch, arguments.dtype))
    count = min(len(samples), arguments.max_samples or len(samples))
    has_values = not ("empty" in op.name or "rand" in op.name)

    def run(variant, sample, device):
        def move(x):
            return x.detach().to(device, copy=True)

        first, args, kwargs = tree_map_only(torch.Tensor, move, sample)
        if kwargs.get("device") is not None:
            kwargs["device"] = device
        return variant(op, first, args, kwargs)

    outcomes = []
    for sample in random.Random(arguments.seed).sample(samples, count):
        for variant in _plain, _in_place, _into_out, _gradients:
            try:
                want = run(variant, sample, "cpu")
            except Exception:
                if variant is _plain:
                    break
                continue
            try:
                got = run(variant, sample, torch_xla.device())
                assert all(x.is_xla for x in _tensors(got)), "is not on the device"
                _compare(got, want, has_values)
            except Exception as error:
                outcomes.append(f"{variant.__name__[1:]}: {' '.join(repr(error).split())[:250]}")
                break
        else:
            outcomes.append(None)
    return outcomes


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.opinfo.sparse", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", default=["*"], help="patterns such as 'mul' or 'masked.*'")
    add("--layouts", nargs="+", choices=LAYOUTS, default=["coo", "csr"])
    add("--plan", choices=PLANS, default="wait")
    add("--dtype", default="float32")
    add("--max-samples", type=int, metavar="N", help="a seeded choice of N samples per op")
    add("--seed", type=int, default=0)
    arguments = parser.parse_args()
    os.environ.update(PLANS[arguments.plan])

    torch.cuda.is_available = lambda: False  # Forked workers cannot use CUDA once it has started.
    from torch.testing._internal.common_methods_invocations import op_db

    subjects = [
        (op, layout)
        for op in op_db
        for layout in arguments.layouts
        if (op.supports_sparse_layout(LAYOUTS[layout]) or "sparse" in op.name)
        and getattr(torch, arguments.dtype) in op.supported_dtypes("cpu")
        and any(fnmatch.fnmatchcase(op.full_name, pattern) for pattern in arguments.names)
    ]
    ran, matched = collections.Counter(), collections.Counter()
    work = functools.partial(_judge, arguments=arguments)
    for (op, layout), result in run_isolated(subjects, work, SECONDS_PER_OP, 1):
        outcomes = [result.cause] if isinstance(result, Crash) else result
        ran[layout] += len(outcomes)
        matched[layout] += outcomes.count(None)
        for problem, count in collections.Counter(filter(None, outcomes)).most_common(2):
            print(f"FAIL {op.full_name} {layout} ({count}): {problem}", flush=True)
    for layout in arguments.layouts:
        print(f"{layout}: {matched[layout]} of {ran[layout]} samples match")
    return int(matched != ran or ran.total() == 0)


if __name__ == "__main__":
    sys.exit(main())
