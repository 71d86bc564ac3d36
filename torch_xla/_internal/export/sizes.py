"""The sizes that an export with dynamic shapes accepts."""

import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence

from torch_xla._internal.export import expressions
from torch_xla._internal.export.expressions import Point, Size


@dataclasses.dataclass
class Domain:
    ranges: dict[str, tuple[int, int | None]]
    """The least and the greatest value of each symbol."""
    conditions: list[str]
    """What else the model assumed as it was traced, such as `s0 % 4 == 0`."""

    def requirements(self) -> list[str]:
        """All that must hold, as expressions."""
        bounds = [f"{name} >= {low}" for name, (low, _) in self.ranges.items() if low]
        bounds += [f"{x} <= {high}" for x, (_, high) in self.ranges.items() if high is not None]
        return bounds + self.conditions

    def allows(self, point: Point) -> bool:
        return all(expressions.holds(each, point) for each in self.requirements())

    def point_of(
        self, shapes: Mapping[str, Sequence[Size]], given: Mapping[str, Sequence[int]]
    ) -> dict[str, int]:
        """The symbols' values for inputs of the `given` shapes, or else ValueError."""
        point = {
            symbol: (given[name][dim] - offset) // slope
            for symbol, (name, dim, slope, offset) in sources(shapes).items()
        }
        for name, shape in shapes.items():
            for dim, size in enumerate(shape):
                if given[name][dim] != expressions.evaluate(size, point):
                    raise ValueError(
                        f"{name}.shape[{dim}] must be {in_terms_of(shapes, str(size))}, as when "
                        f"the program was exported, but {_listed(given)}."
                    )
        for requirement in self.requirements():
            if not expressions.holds(requirement, point):
                raise ValueError(
                    f"The program was exported for {in_terms_of(shapes, requirement)}, but "
                    f"{_listed(given)}."
                )
        return point


def sources(shapes: Mapping[str, Sequence[Size]]) -> dict[str, tuple[str, int, int, int]]:
    """For each symbol `s`, an input, its dimension of size `a * s + b`, and `a` and `b`."""
    found: dict[str, tuple[str, int, int, int]] = {}
    for name, shape in shapes.items():
        for dim, size in enumerate(shape):
            if line := expressions.as_line(size):
                symbol, slope, offset = line
                if symbol not in found or abs(slope) < abs(found[symbol][2]):
                    found[symbol] = name, dim, slope, offset
    return found


def in_terms_of(shapes: Mapping[str, Sequence[Size]], expression: str) -> str:
    """The expression for a user, who knows the inputs but not the symbols."""
    words = {}
    for symbol, (name, dim, slope, offset) in sources(shapes).items():
        word = f"{name}.shape[{dim}]"
        word = f"({word} {'-' if offset > 0 else '+'} {abs(offset)})" if offset else word
        words[symbol] = word if slope == 1 else f"({word} // {slope})"
    return re.sub(r"\w+", lambda match: words.get(match[0], match[0]), expression)


def unknown_symbols(shapes: Mapping[str, Sequence[Size]], sizes: Iterable[Size]) -> set[str]:
    """Those of `sizes` whose values do not follow from the shapes."""
    return {x for size in sizes for x in expressions.symbols(size)} - set(sources(shapes))


def _listed(shapes: Mapping[str, Sequence[int]]) -> str:
    return " and ".join(f"{name} has shape {list(shape)}" for name, shape in shapes.items())
