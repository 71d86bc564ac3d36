"""Compares a metrics report with earlier ones, Lazuli's or PyTorch/XLA's."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

_BLOCK = re.compile(r"(?:Metric|Counter): (\S+)((?:(?!Metric: |Counter: ).)*)", re.DOTALL)
_FIELD = re.compile(r"\b(TotalSamples|Accumulator|Value): (\S+)|(\d+)%=([^;\s]+)")
_TERM = re.compile(r"([\d.]+)([a-zA-Z]+)")
_UNITS = {
    "sec": {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 1e-3, "us": 1e-6},
    "mb": {"PB": 1e9, "TB": 1e6, "GB": 1e3, "MB": 1, "KB": 1e-3, "B": 1e-6},
}
_WITHIN_TWO_DEVIATIONS = "v <= v_mean + (v_stddev * 2.0)"


def parse_metrics_report(report: str, dehumanize: bool = True) -> dict[str, Any]:
    """Its figures, under keys such as `CompileTime__Accumulator_sec` and `MarkStep__Value`.

    Times are in seconds, and sizes in MB. Without `dehumanize`, a metric's figure is paired with
    its text.
    """
    figures: dict[str, Any] = {}
    for key, text in _fields(report):
        if key.endswith("__Value"):
            figures[key] = int(text)
        else:
            number, suffix = _number(text)
            figures[key + suffix] = number if dehumanize else (number, text)
    return figures


def get_data_points_from_metrics_reports(metrics_reports: Sequence[str]) -> dict[str, list[Any]]:
    """For each key, its figure in each report, or None where a report lacks it."""
    reports = [parse_metrics_report(report) for report in metrics_reports]
    return {key: [each.get(key) for each in reports] for report in reports for key in report}


def compare_metrics(
    data_points: Mapping[str, Sequence[float | None]],
    metrics_report: str,
    config: Mapping[str, str] | None = None,
) -> str:
    """A line for each new fallback in the report, and for each figure that fails its check.

    A check is Python code, which is evaluated with the figure as `v`, and with `v_mean` and
    `v_stddev` of its `data_points`. It is `config["<key>_expression"]`, or else
    `config["base_expression"]`, or else that `v` is at most two deviations above the mean.
    """
    checks = {"base_expression": _WITHIN_TWO_DEVIATIONS, **(config or {})}
    lines = []
    for key, figure in sorted(parse_metrics_report(metrics_report).items()):
        if earlier := [each for each in data_points.get(key, ()) if each is not None]:
            check = checks.get(f"{key}_expression", checks["base_expression"])
            mean, deviation = np.mean(earlier), np.std(earlier)
            if not eval(check, {"v": figure, "v_mean": mean, "v_stddev": deviation}):
                lines.append(
                    f"{key} failed its expression check. Expression: {check}.  Mean: {mean}.  "
                    f"Stddev: {deviation}.  Actual Value: {figure}\n"
                )
        elif key.startswith("aten::"):
            lines.append(f"Found new aten counter: {key}: {figure}\n")
    return "".join(lines)


def _fields(report: str) -> Iterator[tuple[str, str]]:
    for name, block in _BLOCK.findall(report):
        for field, text, percent, percentile in _FIELD.findall(block):
            yield f"{name}__{field or f'Percentile_{percent}'}", text or percentile


def _number(text: str) -> tuple[float, str]:
    """With the suffix that its unit gives to a key."""
    terms = _TERM.findall(text)
    for unit, sizes in _UNITS.items():
        if terms and all(symbol in sizes for _, symbol in terms):
            return sum(float(count) * sizes[symbol] for count, symbol in terms), f"_{unit}"
    return float(text), ""
