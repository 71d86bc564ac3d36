"""Step time over a run, as SVG."""

import itertools
import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from torch_lazuli.render.markup import element
from torch_lazuli.report import Step
from torch_lazuli.wording import counted, duration

_WIDTH, _HEIGHT = 880, 260
_LEFT, _RIGHT, _TOP, _BOTTOM = 60, 866, 26, 232
_MOST_BARS = 200
_SHORTEST = 1e-6


@dataclass(frozen=True)
class _Bar:
    """The steps after `start`, up to and including `end`."""

    start: int
    end: int
    seconds: float
    compiles: int


class StepChart:
    """One bar per step, or per range of steps. Marks above the bars show compiles."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self._bars = _merged(_bars(steps))
        times = [bar.seconds for bar in self._bars]
        self.is_logarithmic = max(times) > 20 * statistics.median(times)
        if self.is_logarithmic:
            low, high = math.floor(math.log10(min(times) / 1.5)), math.ceil(math.log10(max(times)))
            self._levels = [10.0**power for power in range(low, high + 1)]
        else:
            interval = _round_up(max(times) / 4)
            self._levels = [interval * i for i in range(math.ceil(max(times) / interval) + 1)]

    def svg(self) -> Element:
        return element(
            "svg",
            *self._axes(),
            *map(self._bar, self._bars),
            viewBox=f"0 0 {_WIDTH} {_HEIGHT}",
            role="img",
            aria_label="Step time over the run, with compiles marked",
        )

    def _axes(self) -> Iterator[Element]:
        for level in self._levels:
            y = self._y(level)
            yield element("line.grid", x1=_LEFT, x2=_RIGHT, y1=y, y2=y)
            yield element("text", _level_text(level), x=_LEFT - 8, y=y + 4, text_anchor="end")
        first, last = self._bars[0].start + 1, self._bars[-1].end
        interval = max(1, round(_round_up((last - first + 1) / 10)))
        yield element("text", "step", x=_LEFT - 24, y=_BOTTOM + 20, text_anchor="end")
        for number in range(math.ceil(first / interval) * interval, last + 1, interval):
            x = self._x(number - 0.5)
            yield element("text", f"{number:,}", x=x, y=_BOTTOM + 20, text_anchor="middle")

    def _bar(self, bar: _Bar) -> Element:
        left, right, top = self._x(bar.start), self._x(bar.end), self._y(bar.seconds)
        gap, middle = min((right - left) / 5, 3), (left + right) / 2
        if bar.end - bar.start == 1:
            tip = f"Step {bar.end:,}: {duration(bar.seconds)}"
        else:
            tip = f"Steps {bar.start + 1:,} to {bar.end:,}: {duration(bar.seconds)} each"
        mark = None
        if bar.compiles:
            tip += f", {counted(bar.compiles, 'compile')}"
            mark = element("path", d=f"M{middle - 4.5:.1f} {top - 13:.1f}h9l-4.5 8z")
        return element(
            "g.step.compiles" if bar.compiles else "g.step",
            element("title", tip),
            element(
                "rect", x=left + gap / 2, y=top, width=right - left - gap, height=_BOTTOM - top
            ),
            mark,
        )

    def _x(self, step: float) -> float:
        start, end = self._bars[0].start, self._bars[-1].end
        return _LEFT + (_RIGHT - _LEFT) * (step - start) / (end - start)

    def _y(self, seconds: float) -> float:
        low, high = self._levels[0], self._levels[-1]
        if self.is_logarithmic:
            low, high, seconds = map(math.log, (low, high, seconds))
        return _BOTTOM - (_BOTTOM - _TOP) * (seconds - low) / (high - low)


def _bars(steps: Sequence[Step]) -> list[_Bar]:
    bars, start = [], min(steps[0].number - 1, 0)
    for step in steps:
        end = max(step.number, start + 1)
        bars.append(_Bar(start, end, max(step.seconds, _SHORTEST), step.compiles))
        start = end
    return bars


def _merged(bars: list[_Bar]) -> list[_Bar]:
    """Few enough to be told apart."""
    origin, size = bars[0].start, math.ceil((bars[-1].end - bars[0].start) / _MOST_BARS)
    merged = []
    for _, members in itertools.groupby(bars, key=lambda bar: (bar.end - origin - 1) // size):
        group = list(members)
        start, end = group[0].start, group[-1].end
        seconds = sum(bar.seconds * (bar.end - bar.start) for bar in group) / (end - start)
        merged.append(_Bar(start, end, seconds, sum(bar.compiles for bar in group)))
    return merged


def _round_up(value: float) -> float:
    """To 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(value))
    return next((factor * power for factor in (1, 2, 5) if factor * power >= value), 10 * power)


def _level_text(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3), ("us", 1e-6)):
        if seconds >= size * 0.999:
            return f"{seconds / size:g} {unit}"
    return "0"
