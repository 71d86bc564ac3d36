"""Named ranges for `torch.profiler`, usually imported as `xp`."""

import warnings

import torch

from torch_xla._internal import steps, unsupported

__getattr__ = unsupported.placeholders(
    __name__, "start_trace", "stop_trace", "trace", "trace_detached"
)


class Trace(torch.profiler.record_function):
    """Names a block or a function in the traces of `torch.profiler`."""

    def __init__(self, name: str, **details: object) -> None:
        super().__init__(name, str(details) if details else None)


class StepTrace(Trace):
    """A `Trace` around one step. Leaving it syncs."""

    def __exit__(self, *exception: object) -> None:
        try:
            steps.sync_ahead_of_loader()
        finally:
            super().__exit__(*exception)


def trace_me(scope: str) -> Trace:
    """A decorator that names every call of a function."""
    return Trace(scope)


def start_server(port: int, only_on_master: bool = True) -> object:
    """Warns that there is no profiler server. Frameworks call it as they start, so it returns."""
    warnings.warn(
        f"A profiler server is not supported, and nothing listens on port {port}. "
        "Use torch.profiler, which shows Trace and StepTrace.",
        stacklevel=2,
    )
    return object()
