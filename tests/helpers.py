"""What the tests share: switching plans, comparing with the CPU, and seeing how a step ran."""

import contextlib
import os
import subprocess
import sys
import textwrap
from unittest import mock

import pytest
import torch
from plans import IS_IN_DEVICE_MEMORY, PLANS
from torch.utils import _pytree as pytree

import torch_xla
import torch_xla.debug.metrics as met

cpu_only = pytest.mark.skipif(IS_IN_DEVICE_MEMORY, reason="it tests code that only the CPU runs")


@contextlib.contextmanager
def using_settings(**variables):
    try:
        with mock.patch.dict(os.environ, variables):
            torch_xla._lazuli.reload_settings()
            yield
    finally:
        torch_xla._lazuli.reload_settings()


def using_plan(name):
    return using_settings(**PLANS[name])


@contextlib.contextmanager
def using_threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def require_lstm_in_bfloat16():
    if not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        pytest.skip("on this CPU, eager's own LSTM raises under autocast")


def compiles():
    """How often XLA has compiled. A program that this process compiled before is not counted."""
    samples = met.metric_data("CompileTime")
    return samples[0] if samples else 0


def executions():
    torch_xla._lazuli.wait()
    samples = met.metric_data("ExecuteTime")
    return samples[0] if samples else 0


def regions_executed():
    torch_xla._lazuli.wait()
    return met.counter_value("XlaRegionsExecuted") or 0


def counted(name):
    """A counter, once all that was launched has run."""
    torch_xla._lazuli.wait()
    return met.counter_value(name) or 0


def kernels_run():
    torch_xla._lazuli.wait()
    return {name.removeprefix("kernel::") for name in met.counter_names() if "kernel::" in name}


def new_graphs():
    return met.counter_value("UncachedCompile") or 0


def fallbacks():
    names = met.counter_names()
    return sorted(n for n in names if n.startswith("aten::") and n != "aten::_local_scalar_dense")


def assert_close(got, want):
    """Compares nested results, of which `got` may be on the device."""
    torch_xla.sync()
    got, want = (pytree.tree_leaves(results) for results in (got, want))
    assert len(got) == len(want)
    for a, b in zip(got, want, strict=True):
        if isinstance(b, float):
            a, b = torch.tensor(a), torch.tensor(b)
        if not isinstance(b, torch.Tensor):
            assert a == b
            continue
        wide = b.dtype in (torch.float32, torch.float64)
        tolerance = {"rtol": 1e-4, "atol": 1e-5} if wide else {}
        torch.testing.assert_close(a.detach().cpu(), b.detach(), equal_nan=True, **tolerance)


def layouts(results):
    """How each tensor among them lies. A dimension of one element has no stride to speak of."""

    def layout(x):
        return x.dtype, [(n, step * (n > 1)) for n, step in zip(x.shape, x.stride(), strict=True)]

    return [layout(x) for x in pytree.tree_leaves(results) if isinstance(x, torch.Tensor)]


def assert_alike(got, want):
    """`assert_close`, and in the same layouts."""
    assert_close(got, want)
    assert layouts(got) == layouts(want)


def assert_identical(got, want):
    """`assert_alike`, without a tolerance."""
    torch_xla.sync()
    on_host = pytree.tree_map_only(torch.Tensor, torch.Tensor.cpu, got)
    torch.testing.assert_close(on_host, want, rtol=0, atol=0, equal_nan=True)
    assert layouts(got) == layouts(want)


def assert_same_as_cpu(function, *inputs, compare=assert_close):
    """Compares results, the inputs afterwards, and the gradients of inputs that require them."""

    def run(device):
        def move(x):
            return x.detach().to(device, copy=True).requires_grad_(x.requires_grad)

        moved = pytree.tree_map_only(torch.Tensor, move, inputs)
        results = function(*moved)
        leaves, roots = (
            [x for x in pytree.tree_leaves(tree) if isinstance(x, torch.Tensor) and x.requires_grad]
            for tree in (moved, results)
        )
        if not roots:
            return results, moved
        generator = torch.Generator().manual_seed(0)
        seeds = [torch.randn(x.shape, generator=generator).to(x.dtype).to(x.device) for x in roots]
        return results, moved, torch.autograd.grad(roots, leaves, seeds, allow_unused=True)

    compare(run(torch_xla.device()), run("cpu"))


def run_python(code, check=True, **environment):
    """Runs `code` in a new interpreter, and gives the finished process."""
    process = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert not check or process.returncode == 0, process.stderr
    return process


def assert_same_when_fused(function, *inputs, compare=assert_close):
    """`assert_same_as_cpu` on a step that has repeated often enough to be rewritten and fused, and
    not yet to be compiled. Gives the numbers of loops and of our own kernels in it."""
    with using_plan("auto"):
        for _ in range(7):
            assert_same_as_cpu(function, *inputs, compare=lambda *_: torch_xla.sync())
        torch_xla._lazuli.wait()
        met.clear_all()
        assert_same_as_cpu(function, *inputs, compare=compare)
    assert (new_graphs(), regions_executed()) == (0, 0)
    return tuple(met.counter_value(name) or 0 for name in ("LoopsExecuted", "KernelsExecuted"))
