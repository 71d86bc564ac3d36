"""The files that `sync()` appends to: XLA_SAVE_TENSORS_FILE and XLA_METRICS_FILE."""

import os

from torch_xla import _lazuli
from torch_xla.debug import metrics


def save_pending_graph() -> None:
    """Appends the graph that is about to be launched, if a file is named for it."""
    if not (path := os.environ.get("XLA_SAVE_TENSORS_FILE")) or not _lazuli.is_started():
        return
    match os.environ.get("XLA_SAVE_TENSORS_FMT") or "text":
        case "text":
            graph = _lazuli.graph_text(None)
        case "hlo" | "stablehlo":
            graph = _lazuli.stablehlo_text(None)
        case other:
            raise ValueError(
                f"XLA_SAVE_TENSORS_FMT={other} is not supported: use text, hlo or stablehlo."
            )
    if graph:
        _append(f"{path}.0", f"## BEGIN_GRAPH\n{graph.rstrip()}\n## END_GRAPH\n")


def save_metrics() -> None:
    """Appends the metrics report, if a file is named for it."""
    if path := os.environ.get("XLA_METRICS_FILE"):
        step = metrics.counter_value("MarkStep")
        _append(path, f"[MetricsData; step={step}]\n{metrics.metrics_report()}")


def _append(path: str, text: str) -> None:
    with open(path, "a", encoding="utf-8") as file:
        print(text, file=file)
