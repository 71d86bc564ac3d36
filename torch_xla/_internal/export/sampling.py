"""Chooses the sizes at which an op with dynamic sizes is lowered."""

import math
import random
from collections.abc import Callable, Iterable, Sequence

from torch_xla._internal.export import expressions
from torch_xla._internal.export.expressions import Point
from torch_xla._internal.export.sizes import Domain

_DRAWS, _SCATTERED, _FEWEST = 400, 16, 12
_LARGEST_SIZE, _HUGE, _LONGEST_PERIOD = 4096, 2**30, 16
# Some ops are run to learn their results' types, so a sample must not be huge.
_MOST_ELEMENTS = 2**22


class Sampler:
    def __init__(self, domain: Domain) -> None:
        self._domain = domain
        self._random = random.Random(0)
        points = ({symbol: self._draw(symbol) for symbol in domain.ranges} for _ in range(_DRAWS))
        self._pool = [point for point in points if self._meets_conditions(point)]

    def points(
        self, symbols: Sequence[str], constants: Sequence[int], elements: Callable[[Point], int]
    ) -> tuple[list[Point], list[Point]]:
        """Those to lower at, from the smallest up, and others, which may be too large for that.

        They are scattered ones, and those at which a lowering may take another branch. Some lie
        above a narrow range, which by itself has too few values to tell formulas apart.
        """

        def distinct(points: Iterable[Point]) -> list[Point]:
            return list({tuple(point[x] for x in symbols): point for point in points}.values())

        pool = sorted(distinct(sorted(self._pool, key=self._domain.allows)), key=elements)
        if not pool:
            return [], []
        limit = max(_MOST_ELEMENTS, elements(pool[:_FEWEST][-1]))
        small = [point for point in pool if elements(point) <= limit]
        large = list(filter(self._domain.allows, pool[-_FEWEST:]))
        period = max((each for each in constants if each <= _LONGEST_PERIOD), default=0)
        values = {each + step for each in constants for step in (0, 1)}
        special = self._special(symbols, values, period)
        large += filter(self._domain.allows, self._corners(pool[0], symbols))
        special = sorted(filter(self._domain.allows, special), key=elements)
        points = sorted(
            distinct(small[:: max(len(small) // _SCATTERED, 1)] + special), key=elements
        )
        return [x for x in points if elements(x) <= limit], large + special

    def _corners(self, small: Point, symbols: Sequence[str]) -> list[Point]:
        """Each size in turn at its greatest, and then all."""
        tops = {x: self._domain.ranges[x][1] or self._next_allowed(x, _HUGE) for x in symbols}
        return [*({**small, x: top} for x, top in tops.items()), {**small, **tops}]

    def _special(self, symbols: Sequence[str], values: set[int], period: int) -> list[Point]:
        ranges = self._domain.ranges
        plain = {  # Each is small, and differs from the others.
            x: self._next_allowed(x, min(max(low, 5 + 2 * i), high or math.inf))
            for i, (x, (low, high)) in enumerate(ranges.items())
        }
        points: list[Point] = [plain]
        for symbol in symbols:
            low, high = ranges[symbol]
            ends = {self._next_allowed(symbol, low), low + 1, high or low}
            ends.update(range(plain[symbol], plain[symbol] + period))  # Each remainder comes once.
            points += [{**plain, symbol: value} for value in sorted({1, 2, 3} | ends | values)]
        for value in (1, max(plain.values())):
            points.append(plain | {x: max(value, ranges[x][0]) for x in symbols})
        return points

    def _draw(self, symbol: str) -> int:
        low, high = self._domain.ranges[symbol]
        low = max(low, 2)
        high = max(min(high or _LARGEST_SIZE, _LARGEST_SIZE), 16 * low)
        # Small values are likelier, so that the product of several is often small too.
        return self._next_allowed(symbol, low * (high / low) ** self._random.random() ** 1.5)

    def _next_allowed(self, symbol: str, start: float) -> int:
        own = [x for x in self._domain.conditions if expressions.symbols(x) == {symbol}]
        values = range(round(start), round(start) + _LARGEST_SIZE)
        allowed = (x for x in values if all(expressions.holds(each, {symbol: x}) for each in own))
        return next(allowed, values[0])

    def _meets_conditions(self, point: Point) -> bool:
        return all(expressions.holds(each, point) for each in self._domain.conditions)
