"""Finds a formula for a number that differs between the lowerings of one op at several sizes.

A formula is accepted only if it gives the number exactly in every sample.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

import torch

from torch_xla._internal.export import expressions
from torch_xla._internal.export.expressions import Point, Size

Column = tuple[float, ...]
"""A number's value in each sample."""

# A line passes through any two points, so fewer values than this would prove too little.
_FEWEST_VALUES = 4


class Fitter:
    """Builds formulas from an op's dynamic `sizes`, its tensors' `shapes` and its `constants`."""

    def __init__(
        self,
        points: Sequence[Point],
        sizes: Sequence[str],
        shapes: Sequence[Sequence[Size]],
        constants: Sequence[int],
    ) -> None:
        self._points = points
        self._shapes = shapes
        self._constants = constants
        self._sizes = self._by_column(sizes)
        self._whole = [x for x in sizes if type(expressions.evaluate(x, points[0])) is int]
        self._found: dict[tuple[Column, torch.dtype], str | None] = {}

    def formula(self, column: Column, dtype: torch.dtype) -> str | None:
        if (column, dtype) not in self._found:
            formulas = self._real(column, dtype) if dtype.is_floating_point else self._exact(column)
            self._found[column, dtype] = next(formulas, None)
        return self._found[column, dtype]

    def _by_column(self, formulas: Iterable[str]) -> dict[Column, str]:
        """The first of those that agree in every sample."""
        columns: dict[Column, str] = {}
        for formula in formulas:
            try:
                column = tuple(expressions.evaluate(formula, point) for point in self._points)
            except ZeroDivisionError:
                continue
            columns.setdefault(column, formula)
        return columns

    @functools.cached_property
    def _products(self) -> dict[Column, str]:
        factors: list[Sequence[Size]] = [
            each
            for count in (1, 2, 3)
            for each in itertools.combinations_with_replacement(self._whole, count)
        ]
        factors += [[x for x in shape if isinstance(x, str)] for shape in self._shapes]
        return self._by_column(" * ".join(map(_enclosed, each)) for each in factors if each)

    @functools.cached_property
    def _pieces(self) -> dict[Column, str]:
        """Functions of one size that are no polynomials."""
        forms = ("{x} // {k}", "({x} - 1) // {k}", "{x} % {k}", "{k} % {x}", "min({x}, {k})")
        return self._by_column(
            form.format(x=_enclosed(x), k=k)
            for k in dict.fromkeys([2, *self._constants])
            for x in self._whole
            for form in forms
        )

    def _exact(self, column: Column) -> Iterator[str]:
        if column in self._sizes:
            yield self._sizes[column]
        products = [item for item in self._products.items() if len(set(item[0])) >= _FEWEST_VALUES]
        for terms in itertools.chain(
            itertools.combinations(products, 1),
            itertools.combinations(products, 2),
            itertools.combinations(self._pieces.items(), 1),
            itertools.product(products, self._pieces.items()),
        ):
            if weights := _solve([values for values, _ in terms], column):
                yield _sum(weights, [formula for _, formula in terms])

    def _real(self, column: Column, dtype: torch.dtype) -> Iterator[str]:
        def is_rounded(values: Iterable[float]) -> bool:
            exact = torch.tensor(list(values), dtype=torch.float64, device="cpu")
            return tuple(exact.to(dtype).tolist()) == column

        yield from (formula for values, formula in self._sizes.items() if is_rounded(values))
        if all(x.is_integer() for x in column):
            yield from self._exact(tuple(map(int, column)))
        counts = [*map(_enclosed, self._products.values()), *map(str, self._constants)]
        parts = self._by_column(["1", *counts, *(f"({x} - 1)" for x in counts)])
        for (above, top), (below, bottom) in itertools.product(parts.items(), repeat=2):
            if min(below) <= 0 or min(above) < 0:
                continue
            for name, function in (("", float), ("math.sqrt", math.sqrt)):
                is_near = math.isclose(function(above[0] / below[0]), column[0], rel_tol=0.01)
                ratios = (function(a / b) for a, b in zip(above, below, strict=True))
                if is_near and is_rounded(ratios):
                    yield f"{name}({top} / {bottom})"


def _solve(terms: Sequence[Column], column: Column) -> list[int] | None:
    """Integer weights for one or two terms, and a constant, with which they sum to `column`."""
    rows = [[x[i] - x[0] for x in (*terms, column)] for i in range(1, len(column))]
    first = next((row for row in rows if row[0]), None)
    if first is None:
        return None
    weights = [first[-1] // first[0]]
    if len(terms) == 2:
        a, b, y = first
        second = next((row for row in rows if a * row[1] != b * row[0]), None)
        if second is None:
            return None
        c, d, z = second
        weights = [(y * d - b * z) // (a * d - b * c), (a * z - y * c) // (a * d - b * c)]
    if any(sum(w * x for w, x in zip(weights, row, strict=False)) != row[-1] for row in rows):
        return None
    constant = column[0] - sum(w * x[0] for w, x in zip(weights, terms, strict=True))
    return [int(each) for each in (*weights, constant)]


def _sum(weights: Sequence[int], terms: Sequence[str]) -> str:
    parts = [
        _enclosed(term) if weight == 1 else f"{weight} * {_enclosed(term)}"
        for weight, term in zip(weights, terms, strict=False)
    ]
    return " + ".join(parts + ([str(weights[-1])] if weights[-1] else []))


def _enclosed(size: Size) -> str:
    return str(size) if str(size).isidentifier() else f"({size})"
