"""Progress lines, TensorBoard summaries and process isolation, for training and test scripts."""

import datetime
import functools
import multiprocessing
from collections.abc import Callable, Mapping
from typing import Any, SupportsFloat

from torch_xla import runtime
from torch_xla._internal.devices import DeviceLike
from torch_xla.debug import metrics


def mp_test(func: Callable[..., object]) -> Callable[..., None]:
    """Makes a test run in a forked process, and fail if that does."""

    @functools.wraps(func)
    def run_in_child(*args: Any, **kwargs: Any) -> None:
        child = multiprocessing.get_context("fork").Process(target=func, args=args, kwargs=kwargs)
        child.start()
        child.join()
        if child.exitcode != 0:
            raise AssertionError(f"The process of {func.__name__} ended with {child.exitcode}.")

    return run_in_child


def now(format: str = "%H:%M:%S") -> str:
    """The local time."""
    return datetime.datetime.now().strftime(format)


def print_training_update(
    device: DeviceLike,
    step: int,
    loss: SupportsFloat,
    rate: float,
    global_rate: float,
    epoch: int | None = None,
    summary_writer: Any = None,
) -> None:
    """Prints one line of training progress, and writes the rates to `summary_writer`."""
    _print_update(
        "Training",
        device,
        Epoch=epoch,
        Step=step,
        Loss=f"{loss:.5f}",
        Rate=f"{rate:.2f}",
        GlobalRate=f"{global_rate:.2f}",
    )
    rates = {"examples/sec": rate, "average_examples/sec": global_rate}
    write_to_summary(summary_writer, dict_to_write=rates)


def print_test_update(
    device: DeviceLike,
    accuracy: SupportsFloat | None,
    epoch: int | None = None,
    step: int | None = None,
) -> None:
    """Prints one line of evaluation progress."""
    shown = None if accuracy is None else f"{accuracy:.2f}"
    _print_update("Test", device, Step=step, Epoch=epoch, Accuracy=shown)


def _print_update(kind: str, device: DeviceLike, **fields: object) -> None:
    fields = {"Device": f"{device}/{runtime.global_ordinal()}", **fields, "Time": now()}
    shown = (f"{name}={value}" for name, value in fields.items() if value is not None)
    print("|", kind, *shown, flush=True)


def get_summary_writer(logdir: str | None) -> Any:
    """A TensorBoard writer, which needs the package tensorboard; None without a folder."""
    if not logdir:
        return None
    from torch.utils.tensorboard import SummaryWriter

    return SummaryWriter(logdir)


def write_to_summary(
    summary_writer: Any,
    global_step: int | None = None,
    dict_to_write: Mapping[str, object] | None = None,
    write_xla_metrics: bool = False,
) -> None:
    """Writes scalars and, on request, Lazuli's counters and metrics. Accepts None as the writer."""
    if summary_writer is None:
        return
    scalars = {**(dict_to_write or {}), **(_metric_scalars() if write_xla_metrics else {})}
    for name, value in scalars.items():
        summary_writer.add_scalar(name, value, global_step)


def _metric_scalars() -> dict[str, object]:
    scalars: dict[str, object] = {
        f"{name}__Value": metrics.counter_value(name) for name in metrics.counter_names()
    }
    for name in metrics.metric_names():
        if data := metrics.metric_data(name):
            scalars[f"{name}__TotalSamples"], scalars[f"{name}__Accumulator"], _ = data
    return scalars


def close_summary_writer(summary_writer: Any) -> None:
    """Flushes and closes a writer. Accepts None."""
    if summary_writer is not None:
        summary_writer.close()
