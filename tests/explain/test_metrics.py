"""Counters, metrics, their reports, and the file that sync() writes."""

import pytest
import torch
from helpers import using_plan

import torch_xla
import torch_xla.debug.metrics as met
from torch_xla import _lazuli


def test_a_step_leaves_its_counters_and_metrics(device):
    with using_plan("xla"):
        met.clear_all()
        for _ in range(2):
            y = torch.ones(259).to(device).tanh()
            torch_xla.sync()
            y.cpu()
        counted = ("MarkStep", "UncachedCompile", "CachedCompile", "xla::tanh")
        assert [met.counter_value(name) for name in counted] == [2, 1, 1, 2]
        sampled = ("CompileTime", "ExecuteTime", "TransferToDeviceTime", "TransferFromDeviceTime")
        assert [met.metric_data(name)[0] for name in sampled] == [1, 2, 2, 2]
        assert (
            met.metric_data("OutboundData")[1] == met.metric_data("InboundData")[1] == 2 * 259 * 4
        )
        assert met.executed_fallback_ops() == []
    met.clear_all()
    assert met.counter_value("MarkStep") is None
    assert met.metric_data("ExecuteTime") is None
    assert met.metrics_report() == met.short_metrics_report() == ""


@pytest.fixture
def recorded(monkeypatch):
    counters = {"xla::add": 5, "aten::nonzero": 2, "MarkStep": 3, "CachedCompile": 1}
    metrics = {
        "ExecuteTime": ("ns", 2, 1_642_500.0, [(10.0, 1_600_000.0), (13.0, 42_500.0)]),
        "InboundData": ("bytes", 1, 1536.0, [(10.0, 1536.0)]),
    }
    monkeypatch.setattr(_lazuli, "counters", lambda: counters)
    monkeypatch.setattr(_lazuli, "metrics", lambda: metrics)


def test_report_format(recorded):
    low, high = "042.500us", "002ms600.000us"
    assert met.metrics_report().splitlines()[:11] == [
        "Metric: ExecuteTime",
        "  TotalSamples: 2",
        "  Accumulator: 002ms642.500us",
        "  ValueRate: 547.500us / second",
        "  Rate: 0.666667 / second",
        f"  Percentiles: 1%={low}; 5%={low}; 10%={low}; 20%={low}; "
        f"50%={high}; 80%={high}; 90%={high}; 95%={high}; 99%={high}",
        "Metric: InboundData",
        "  TotalSamples: 1",
        "  Accumulator: 1.50KB",
        "  Percentiles: " + "; ".join(f"{p}%=1.50KB" for p in (1, 5, 10, 20, 50, 80, 90, 95, 99)),
        "Counter: CachedCompile",
    ]


def test_short_report(recorded):
    def names(report):
        return [line.split()[1] for line in report.splitlines() if not line.startswith(" ")]

    default = met.short_metrics_report()
    assert names(default) == ["CachedCompile", "ExecuteTime", "MarkStep", "aten::nonzero"]
    chosen = met.short_metrics_report(["xla::add", "Unknown"], ["InboundData"])
    assert names(chosen) == ["InboundData", "xla::add", "aten::nonzero"]


def test_each_sync_appends_to_the_metrics_file(monkeypatch, tmp_path):
    monkeypatch.setenv("XLA_METRICS_FILE", str(tmp_path / "metrics"))
    met.clear_all()
    torch_xla.sync()
    torch_xla.sync()
    first, second = (tmp_path / "metrics").read_text().split("[MetricsData; step=2]")
    assert "Counter: MarkStep\n  Value: 1\n" in first
    assert "Counter: MarkStep\n  Value: 2\n" in second
