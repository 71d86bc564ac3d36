"""Throughput, for training logs."""

import time


class RateTracker:
    """Counts items, such as samples, per second."""

    def __init__(self, smooth_factor: float | None = None) -> None:
        self._smooth_factor = 0.4 if smooth_factor is None else smooth_factor
        self._start = self._window_start = time.perf_counter()
        self._count = self._window_count = 0.0
        self._rate: float | None = None

    def add(self, count: float) -> None:
        """Counts more items."""
        self._count += count
        self._window_count += count

    def rate(self) -> float:
        """`partial_rate()`, after which a new window starts."""
        self._rate = self.partial_rate()
        self._window_start, self._window_count = time.perf_counter(), 0.0
        return self._rate

    def partial_rate(self) -> float:
        """The rate in the current window, mixed with the previous one by `smooth_factor`."""
        current = _per_second(self._window_count, self._window_start)
        if self._rate is None:
            return current
        return self._smooth_factor * self._rate + (1 - self._smooth_factor) * current

    def global_rate(self) -> float:
        """The rate since construction."""
        return _per_second(self._count, self._start)


def _per_second(count: float, since: float) -> float:
    seconds = time.perf_counter() - since
    return count / seconds if seconds > 0 else 0.0
