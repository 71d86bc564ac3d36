"""Makes `torch.utils.benchmark.Timer` measure the device's work, and not only its recording.

Waiting is not enough. A statement's result is dropped at once, and would never be computed.
"""

import functools
import timeit
from types import ModuleType
from typing import Any

from torch_xla import _lazuli
from torch_xla._internal.patches import on_import


def install() -> None:
    on_import.apply("torch.utils.benchmark.utils.timer", _patch)


def _patch(module: ModuleType) -> None:
    stock = module.Timer._timeit

    @functools.wraps(stock)
    def _timeit(self: Any, number: int) -> float:
        if not getattr(self, "_uses_xla", False):
            before = _lazuli.ops_recorded()
            seconds: float = stock(self, number)
            if _lazuli.ops_recorded() == before or not isinstance(self._timer, timeit.Timer):
                return seconds
            self._uses_xla = True
            self._timer = _timer_of_steps(self, module)
        kept = _lazuli.keep_unused_results(True)
        try:
            return float(stock(self, number))
        finally:
            _lazuli.keep_unused_results(kept)

    module.Timer._timeit = _timeit


def _timer_of_steps(timer: Any, module: ModuleType) -> timeit.Timer:
    """Each run of the statement ends a step, and the clock is read when the device is idle."""
    clock = timer._timer.timer

    def clock_when_idle() -> float:
        _lazuli.launch()
        _lazuli.wait()
        return float(clock())

    names = module.valgrind_timer_interface.CopyIfCallgrind.unwrap_all(timer._globals)
    return timeit.Timer(
        f"{timer._task_spec.stmt}\n_end_xla_step()",
        timer._task_spec.setup,
        clock_when_idle,
        names | {"_end_xla_step": _lazuli.launch},
    )
