"""Counters and sampled metrics, and their report in PyTorch/XLA's format."""

import math
from collections.abc import Iterable

from torch_xla import _lazuli

_PERCENTILES = (1, 5, 10, 20, 50, 80, 90, 95, 99)
_SHORT_REPORT_METRICS = (
    "CompileTime",
    "ExecuteTime",
    "TransferToDeviceTime",
    "TransferFromDeviceTime",
)
_TIME_UNITS = (("d", 86400e9, 2), ("h", 3600e9, 2), ("m", 60e9, 2), ("s", 1e9, 2), ("ms", 1e6, 3))
_BYTE_UNITS = ("B", "KB", "MB", "GB", "TB", "PB")


def counter_names() -> list[str]:
    """The counters that are not at zero."""
    return sorted(_lazuli.counters())


def counter_value(name: str) -> int | None:
    """A counter's value, or None if it is unknown or at zero."""
    return _lazuli.counters().get(name)


def metric_names() -> list[str]:
    """The metrics that have samples."""
    return sorted(_lazuli.metrics())


def metric_data(name: str) -> tuple[int, float, tuple[tuple[float, float], ...]] | None:
    """A metric's sample count, sum and latest (timestamp, value) pairs. Durations are in ns."""
    if (metric := _lazuli.metrics().get(name)) is None:
        return None
    _, count, total, latest = metric
    return count, total, tuple(latest)


def executed_fallback_ops() -> list[str]:
    """The ops that ran on PyTorch's CPU kernels because XLA has no lowering for them."""
    return [name for name in _aten_counters() if name != "aten::_local_scalar_dense"]


def clear_counters() -> None:
    """Sets every counter to zero."""
    _lazuli.clear_counters()


def clear_metrics() -> None:
    """Drops every metric's samples."""
    _lazuli.clear_metrics()


def clear_all() -> None:
    """Clears counters and metrics."""
    clear_counters()
    clear_metrics()


def metrics_report() -> str:
    """Every metric and counter, as text."""
    return _metrics_text(metric_names()) + _counters_text(counter_names())


def short_metrics_report(
    counter_names: Iterable[str] | None = None, metric_names: Iterable[str] | None = None
) -> str:
    """Compiles, executions, transfers and steps, or else the names given; then all fallbacks."""
    return (
        ("" if counter_names else _counters_text(["CachedCompile"]))
        + _metrics_text(metric_names or _SHORT_REPORT_METRICS)
        + _counters_text(dict.fromkeys([*(counter_names or ["MarkStep"]), *_aten_counters()]))
    )


def _aten_counters() -> list[str]:
    return [name for name in counter_names() if name.startswith("aten::")]


def _counters_text(names: Iterable[str]) -> str:
    values = _lazuli.counters()
    return "".join(f"Counter: {n}\n  Value: {values[n]}\n" for n in names if n in values)


def _metrics_text(names: Iterable[str]) -> str:
    metrics = _lazuli.metrics()
    return "".join(_metric_text(name, *metrics[name]) for name in names if name in metrics)


def _metric_text(
    name: str, unit: str, count: int, total: float, latest: list[tuple[float, float]]
) -> str:
    show = {"ns": _format_time, "bytes": _format_bytes, "count": "{:.2f}".format}[unit]
    values = sorted(value for _, value in latest)
    lines = [f"TotalSamples: {count}", f"Accumulator: {show(total)}"]
    if (seconds := latest[-1][0] - latest[0][0]) > 0:
        lines.append(f"ValueRate: {show(sum(values) / seconds)} / second")
        lines.append(f"Rate: {len(values) / seconds:.6g} / second")
    percentiles = (f"{p}%={show(values[p * len(values) // 100])}" for p in _PERCENTILES)
    lines.append(f"Percentiles: {'; '.join(percentiles)}")
    return f"Metric: {name}\n" + "".join(f"  {line}\n" for line in lines)


def _format_time(nanoseconds: float) -> str:
    # PyTorch/XLA rounds each leading unit but keeps the whole remainder, so that 1.6 ms reads
    # 002ms600.000us. Tools that parse its reports expect that.
    text = ""
    for unit, size, digits in _TIME_UNITS:
        if text or nanoseconds >= size:
            text += f"{nanoseconds / size:0{digits}.0f}{unit}"
            nanoseconds = math.fmod(nanoseconds, size)
    return f"{text}{nanoseconds / 1e3:07.3f}us"


def _format_bytes(size: float) -> str:
    power = 0
    while size >= 1024 and power + 1 < len(_BYTE_UNITS):
        size /= 1024
        power += 1
    return f"{size:.2f}{_BYTE_UNITS[power]}"
