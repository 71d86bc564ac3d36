"""Makes the template of an op from its lowerings at several sizes, and checks it at others.

Lowerings know only static sizes, and take short cuts, as for a size of 1. The commonest form gives
the template. Where a lowering has another form, the two are run and must agree.
"""

import contextlib
import dataclasses
import math
import warnings
from collections.abc import Mapping, Sequence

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
    """It raises a least size in `domain` to 1 or 2, if an op's template does not hold below that."""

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
        points = self._sampler.points(symbols, op.constants, op.dynamic_elements)
        trials = [_try(op, point) for point in points]

        groups: dict[tuple[str, ...], list[tuple[Point, Sample]]] = {}
        for trial in trials:
            if trial.sample and min(trial.point[x] for x in symbols) >= 2:
                groups.setdefault(trial.sample.frame, []).append((trial.point, trial.sample))
        if not groups and points:
            op.lower(points[-1])  # It may be refused at any size.

        reason = "its lowering changes with its dynamic sizes, by no formula that was found"
        for group in sorted(groups.values(), key=len, reverse=True):
            if (template := _fit(op, group)) is None:
                continue
            wrong = self._disagreements(op, template, trials)
            # PyTorch traces for sizes of 2 or more, and promises nothing for smaller ones.
            if serious := [x for x in wrong if min(x.point[each] for each in symbols) >= 2]:
                reason = f"where {self._spelled(serious[0].point, symbols)}, {serious[0].failure}"
                continue
            self._exclude(op, [trial.point for trial in wrong], symbols)
            return template
        raise interpreter.refusal(op.node, reason)

    def _disagreements(self, op: Operation, template: str, trials: list[_Trial]) -> list[_Trial]:
        wrong = []
        agreed = set()
        for trial in trials:
            point, sample = trial.point, trial.sample
            if not self._domain.allows(point):
                continue
            if sample is None:
                wrong.append(trial)
                continue
            try:
                text, wanted = templates.fill(template, point), sample.text()
                if text == wanted:
                    continue
                values = [expressions.evaluate(size, point) for size in op.sizes]
                kind = sample.frame, tuple(min(value, 2) for value in values)
                if 1 in values and _essence(text) == _essence(wanted):
                    continue
                if not op.may_not_end() and (kind in agreed or _agree(text, wanted)):
                    agreed.add(kind)
                    continue
            except (ArithmeticError, RuntimeError, ValueError):  # The filled template is invalid.
                pass
            wrong.append(_Trial(point, failure="it has another formula than at other sizes"))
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


def _try(op: Operation, point: Point) -> _Trial:
    try:
        shapes = op.shapes_at(point)
        text = op.lower(point)
    except (ArithmeticError, IndexError, RuntimeError, ValueError) as error:
        return _Trial(point, failure=f"it raises {error!r}")
    if mlir.result_shapes(text)[: len(op.outputs)] != shapes[len(op.inputs) :]:
        return _Trial(point, failure="its result has another shape than PyTorch traced")
    return _Trial(point, Sample.of(text))


def _fit(op: Operation, group: list[tuple[Point, Sample]]) -> str | None:
    points = [point for point, _ in group]
    # A size that stayed the same would be taken for a constant.
    varies = (len({expressions.evaluate(size, x) for x in points}) > 1 for size in op.sizes)
    if len(group) < _FEWEST_SAMPLES or not all(varies):
        return None
    fitter = Fitter(points, op.sizes, op.shapes, op.constants)
    return templates.generalize([sample for _, sample in group], fitter)


def _essence(text: str) -> list[tuple[str, str | None, list[int]]]:
    """What a function does, apart from the rearranging that a size of 1 may make needless."""
    return [
        (op.name, op.attributes.get("value"), [math.prod(x.sizes) for x in op.results])
        for block in mlir.parse(text).walk()
        for op in block.operations
        if op.name not in _REARRANGING
    ]


def _agree(text: str, wanted_text: str) -> bool:
    function, candidate = mlir.parse(wanted_text), _lazuli.Module(text)
    if mlir.result_shapes(text) != mlir.result_shapes(wanted_text):
        return False
    if all(0 in x.sizes for x in function.results):
        return True
    generator = torch.Generator("cpu").manual_seed(0)
    inputs = [  # The integers are 0 and 1, which are likely to be valid indices.
        (torch.rand(x.sizes, generator=generator, device="cpu") + 0.5).to(DTYPES[x.element])
        if x.element != "i1"
        else torch.rand(x.sizes, generator=generator, device="cpu") < 0.5
        for x in function.arguments
    ]
    results = [[x.cpu() for x in each(inputs)] for each in (candidate, _lazuli.Module(wanted_text))]
    with contextlib.suppress(AssertionError):
        torch.testing.assert_close(*results, equal_nan=True)
        return True
    return False
