"""Appends the metrics report to a file, as each `sync()` does if `XLA_METRICS_FILE` is set."""

from torch_xla._internal.dumps import save_metrics

__all__ = ["save_metrics"]
