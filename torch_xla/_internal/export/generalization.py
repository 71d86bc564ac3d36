"""Makes the template of an op from its lowerings at several sizes, and checks it at others.

Lowerings know only static sizes, and take short cuts, as for a size of 1. The commonest form gives
the template. Where a lowering has another form, the two are run and must agree.
"""

import dataclasses
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from torch_xla import _lazuli
from torch_xla._internal.export import expressions, interpreter, mlir, sizes, templates
from torch_xla._internal.export.bundle import DTYPES
from torch_xla._internal.export.expressions import Point, Size
from torch_xla._internal.export.fitting import Fitter
from torch_xla._internal.export.operations import Operation
from torch_xla._internal.export.sampling import Sampler
from torch_xla._internal.export.templates import Sample

_FEWEST_SAMPLES = 5
_REARRANGING = ("stablehlo.reshape", "stablehlo.broadcast_in_dim", "stablehlo.transpose")


@dataclasses.dataclass
class _Trial:
    point: Point
    sample: Sample | None = None
    failure: str = ""


class Generalizer:
    """It narrows `domain` where an op's template does not hold for a size of 0 or 1."""

    def __init__(self, domain: sizes.Domain, input_shapes: Mapping[str, Sequence[Size]]) -> None:
        self._domain = domain
        self._input_shapes = input_shapes
        self._sampler = Sampler(domain)

    def template(self, op: Operation) -> str:
        symbols = sorted({x for size in op.sizes for x in expressions.symbols(size)})
        if not symbols:
            return op.lower({})
        if not set(symbols) <= set(self._domain.ranges):
            raise interpreter.refusal(op.node, "its sizes or its arguments depend on data")
        points, others = self._sampler.points(symbols, op.constants, op.dynamic_elements)
        trials = [trial for point in points if (trial := _try(op, point))]

        # PyTorch traces for sizes of 2 or more, and promises nothing for smaller ones.
        regular = [x for x in trials if min(x.point[symbol] for symbol in symbols) >= 2]
        groups: dict[tuple[str, ...], list[tuple[Point, Sample]]] = {}
        for trial in regular:
            if trial.sample:
                groups.setdefault(trial.sample.frame, []).append((trial.point, trial.sample))
        if not groups:
            unmet = "too few sizes meet the program's assumptions. Give equal sizes one Dim"
            raise interpreter.refusal(op.node, regular[-1].failure if regular else unmet)

        failures = [x for x in regular if x.failure and self._domain.allows(x.point)]
        for group in [] if failures else sorted(groups.values(), key=len, reverse=True):
            template = _fit(op, group, others)
            if template is None or _is_local([point for point, _ in group], regular, symbols):
                continue
            wrong = self._disagreements(op, template, trials)
            failures = [x for x in wrong if any(x.point is each.point for each in regular)]
            if not failures:
                self._exclude(op, [trial.point for trial in wrong], symbols)
                return template
        if failures:
            where = self._spelled(failures[0].point, symbols)
            raise interpreter.refusal(op.node, f"where {where}, {failures[0].failure}")
        raise interpreter.refusal(
            op.node, "its lowering changes with its dynamic sizes, by no formula that was found"
        )

    def _disagreements(self, op: Operation, template: str, trials: list[_Trial]) -> list[_Trial]:
        wrong = []
        agreed: set[tuple[Any, ...]] = set()
        for trial in trials:
            if not self._domain.allows(trial.point):
                continue
            if trial.sample is None:
                wrong.append(trial)
            elif not _holds(op, template, trial.point, trial.sample, agreed):
                wrong.append(_Trial(trial.point, failure="it needs another formula"))
        return wrong

    def _exclude(self, op: Operation, points: list[Point], symbols: list[str]) -> None:
        for point in sorted(points, key=lambda point: sum(point[x] < 2 for x in symbols)):
            if not self._domain.allows(point):
                continue
            least = min(point[x] for x in symbols)
            culprits = [x for x in symbols if point[x] == least]
            for symbol in culprits:
                self._domain.ranges[symbol] = least + 1, self._domain.ranges[symbol][1]
            if least == 1:
                warnings.warn(
                    f"The export will refuse inputs with {self._spelled(point, culprits)}, for "
                    f"which {interpreter.describe(op.node)} needs another formula.",
                    stacklevel=2,
                )

    def _spelled(self, point: Point, symbols: list[str]) -> str:
        equations = " and ".join(f"{symbol} == {point[symbol]}" for symbol in symbols)
        return sizes.in_terms_of(self._input_shapes, equations)


def _try(op: Operation, point: Point) -> _Trial | None:
    try:
        shapes = op.shapes_at(point)
        with warnings.catch_warnings():  # Ops warn of sizes that the user never gave.
            warnings.simplefilter("ignore")
            text = op.lower(point)
    except torch.OutOfMemoryError:
        return None
    except NotImplementedError as refusal:
        return _Trial(point, failure=str(refusal).partition("cannot be exported: ")[2].rstrip("."))
    except (ArithmeticError, IndexError, RuntimeError, ValueError) as error:
        return _Trial(point, failure=f"it raises {error!r}")
    if mlir.result_shapes(text)[: len(op.outputs)] != shapes[len(op.inputs) :]:
        return _Trial(point, failure="its result has another shape than PyTorch traced")
    return _Trial(point, Sample.of(text))


def _fit(op: Operation, group: list[tuple[Point, Sample]], others: list[Point]) -> str | None:
    def distinctions(points: list[Point]) -> tuple[int, int]:
        columns = {tuple(expressions.evaluate(size, x) for x in points) for size in op.sizes}
        return len(columns), sum(len(set(column)) > 1 for column in columns)

    # A size that stays the same only here would pass for a constant, and two that agree for one.
    points = [point for point, _ in group]
    if len(group) < _FEWEST_SAMPLES or distinctions(points) != distinctions(points + others):
        return None
    for size in op.sizes:  # A condition may hold at sizes that no sample finds, as a * b == 1000.
        values = {expressions.evaluate(size, x) for x in points}
        if len(values) == 1 and isinstance(values.pop(), bool):
            return None
    fitter = Fitter(points, op.sizes, op.shapes, op.constants)
    return templates.generalize([sample for _, sample in group], fitter)


def _is_local(points: list[Point], trials: list[_Trial], symbols: list[str]) -> bool:
    """Whether a form belongs to one magnitude, as the unrolled steps of a bisection do.

    It may hold for all smaller sizes, and yet not for those that are too large to sample.
    """

    def span(points: list[Point], symbol: str) -> float:
        return max(x[symbol] for x in points) / min(x[symbol] for x in points)

    everywhere = [trial.point for trial in trials if trial.sample]
    return any(span(points, x) <= 2 and span(everywhere, x) > 8 for x in symbols)


def _holds(
    op: Operation, template: str, point: Point, sample: Sample, agreed: set[tuple[Any, ...]]
) -> bool:
    """Whether the template does what the sample does. `agreed` has the kinds that were run."""
    count = len(op.outputs)
    values = [expressions.evaluate(size, point) for size in op.sizes]
    kind = sample.frame, tuple(min(value, 2) for value in values)
    try:
        text, wanted = templates.fill(template, point), sample.text()
        if mlir.result_shapes(text)[:count] != mlir.result_shapes(wanted)[:count]:
            return False
        if text == wanted or kind in agreed or (1 in values and _essence(text) == _essence(wanted)):
            return True
        if op.may_not_end() or not _agree(text, wanted, count):
            return False
    except (ArithmeticError, RuntimeError, ValueError):  # The filled template is invalid.
        return False
    agreed.add(kind)
    return True


def _essence(text: str) -> list[tuple[str, str | None, list[int]]]:
    """What a function does, apart from the rearranging that a size of 1 may make needless."""
    return [
        (op.name, op.attributes.get("value"), [math.prod(x.sizes) for x in op.results])
        for block in mlir.parse(text).walk()
        for op in block.operations
        if op.name not in _REARRANGING
    ]


def _agree(text: str, wanted_text: str, outputs: int) -> bool:
    """Runs both on made-up data."""
    function, module = mlir.parse(wanted_text), _lazuli.Module(text)
    if all(0 in x.sizes for x in function.results):
        return True
    generator = torch.Generator("cpu").manual_seed(0)
    inputs = [_make_up(x, generator) for x in function.arguments]
    got, wanted = (
        [x.cpu() for x in each(inputs)] for each in (module, _lazuli.Module(wanted_text))
    )
    try:
        torch.testing.assert_close(got[:outputs], wanted[:outputs], equal_nan=True)
    except AssertionError:
        return False
    return all(got[outputs:]) == all(wanted[outputs:])


def _make_up(argument: mlir.Value, generator: torch.Generator) -> torch.Tensor:
    """Floats are positive, and integers are 0 or 1, which are likely to be valid indices."""
    dtype = DTYPES[argument.element]
    x = torch.rand(argument.sizes, generator=generator, device="cpu") + 0.5
    return (x if dtype.is_floating_point else x.floor()).to(dtype)
