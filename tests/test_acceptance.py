"""Whole programs, most of them made from public bug reports, against the CPU under every plan."""

import importlib.util
import inspect
from pathlib import Path

import pytest
import torch
from cases import compiler_reports, steady_loops, user_reports
from helpers import (
    assert_close,
    fallbacks,
    new_graphs,
    regions_executed,
    require_lstm_in_bfloat16,
    using_plan,
)

import torch_xla
import torch_xla.debug.metrics as met
import torch_xla.runtime as xr

CPU = torch.device("cpu")
DATA_DEPENDENT = {"aten::_index_put_impl", "aten::index", "aten::index_put", "aten::nonzero"}
NEED_SUBNORMALS = {"entropy_with_a_subnormal_floor", "overflow_of_a_naive_formula_is_noticed"}


def load_workloads():
    path = Path(__file__).parents[1] / "benchmarks" / "workloads.py"
    spec = importlib.util.spec_from_file_location("workloads", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def cases_of(module):
    cases = [f for name, f in vars(module).items() if inspect.isfunction(f) and name[0] != "_"]
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.__name__)


def drive(loop, after_iteration=lambda: None):
    try:
        while True:
            next(loop)
            after_iteration()
    except StopIteration as stop:
        return stop.value


@cases_of(user_reports)
def test_user_report(case, plan, device):
    assert_close(case(device), case(CPU))
    assert set(fallbacks()) <= DATA_DEPENDENT
    if plan in ("xla", "device"):
        assert regions_executed() > 0


@cases_of(compiler_reports)
def test_compiler_report(case, plan, device, request):
    if plan in ("xla", "device") and case.__name__ in NEED_SUBNORMALS and xr.device_type() == "CPU":
        request.applymarker(pytest.mark.xfail(reason="XLA flushes subnormals", strict=True))
    if case is compiler_reports.recurrence_by_scan_and_a_branch_by_cond and torch.__version__ < (
        2,
        12,
    ):
        pytest.skip("in this torch, eager's own scan gives the wrong gradient")
    if case is compiler_reports.recurrent_layers_under_autocast:
        require_lstm_in_bfloat16()
    assert_close(case(device), case(CPU))


@cases_of(steady_loops)
def test_a_steady_loop_stops_making_graphs(case, plan, device):
    graphs = []

    def sync():
        torch_xla.sync()
        graphs.append(new_graphs())

    assert_close(drive(case(device), sync), drive(case(CPU)))
    assert graphs[-1] == graphs[len(graphs) // 2 - 1] > 0
    assert fallbacks() == []


@cases_of(steady_loops)
@pytest.mark.parametrize("plan_name", ["auto", "wait"])
def test_a_loop_needs_no_barrier(case, plan_name, device):
    with using_plan(plan_name):
        assert_close(drive(case(device)), drive(case(CPU)))


def first_losses(workload, device):
    torch.manual_seed(0)
    step = workload(device)
    losses = []
    for _ in range(3):
        loss = step()
        torch_xla.sync()
        losses.append(loss.item())
    return losses


@cases_of(load_workloads())
def test_a_workload_has_eagers_first_losses(case, plan, device):
    # Adam's first steps move each weight by the sign of its gradient, which rounding can flip.
    assert first_losses(case, device) == pytest.approx(first_losses(case, CPU), rel=1e-3)
    assert fallbacks() == []
    if plan in ("xla", "device"):
        assert regions_executed() > 0
    if plan == "wait":
        assert met.counter_value("LoopsExecuted") > 0
