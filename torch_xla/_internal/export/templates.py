"""StableHLO text with *holes*: expressions between backticks, where numbers depend on sizes."""

import dataclasses
import math
import re
from collections.abc import Sequence

import torch

from torch_xla._internal.export import expressions
from torch_xla._internal.export.bundle import DTYPES
from torch_xla._internal.export.expressions import Point
from torch_xla._internal.export.fitting import Fitter
from torch_xla._internal.export.mlir import STRING

_SCALAR = r"(?=> : tensor<(\w+)>)"
_NUMBER = re.compile(
    rf"{STRING}|\^bb\d+|0x[0-9a-f]+(?=> : )"
    r"|(%\d+)"
    rf"|(?<=dense<)(-?\d[\d.e+-]*){_SCALAR}"
    r"|((?<=[<x])\d+(?=x)|(?<![\w.])-?\d+(?![\w.]))"
)
_HOLE = re.compile(rf"{STRING}|`([^`]*)`(?:{_SCALAR})?")


@dataclasses.dataclass(frozen=True)
class Sample:
    """The text of one lowering, as its numbers and what stands between them."""

    frame: tuple[str, ...]
    numbers: tuple[str, ...]
    dtypes: tuple[torch.dtype, ...]

    @classmethod
    def of(cls, text: str) -> "Sample":
        frame, numbers, dtypes, end = [""], [], [], 0
        names: dict[str, str] = {}  # The core's have gaps, where it dropped an op.
        for match in _NUMBER.finditer(text):
            name, scalar, element, integer = match.groups()
            frame[-1] += text[end : match.start()]
            end = match.end()
            if scalar or integer:
                frame.append("")
                numbers.append(match[0])
                dtypes.append(DTYPES.get(element, torch.int64))
            else:
                frame[-1] += names.setdefault(name, f"%{len(names)}") if name else match[0]
        frame[-1] += text[end:]
        return cls(tuple(frame), tuple(numbers), tuple(dtypes))

    def text(self, numbers: Sequence[str] = ()) -> str:
        return "".join(map(str.__add__, self.frame, [*(numbers or self.numbers), ""]))


def generalize(samples: Sequence[Sample], fitter: Fitter) -> str | None:
    """The template of samples that have one frame, unless a number follows no known formula."""
    numbers = []
    for dtype, *column in zip(samples[0].dtypes, *(x.numbers for x in samples), strict=True):
        if len(set(column)) == 1:
            numbers.append(column[0])
            continue
        values = (_rounded(float(x), dtype) if dtype.is_floating_point else int(x) for x in column)
        if (formula := fitter.formula(tuple(values), dtype)) is None:
            return None
        numbers.append(f"`{formula}`")
    return samples[0].text(numbers)


def fill(template: str, point: Point) -> str:
    """Static StableHLO, for these sizes."""

    def number(match: re.Match[str]) -> str:
        formula, element = match.groups()
        if formula is None:
            return match[0]
        value, dtype = expressions.evaluate(formula, point), DTYPES.get(element, torch.int64)
        if dtype.is_floating_point:
            return _float_literal(value, dtype)
        limits = torch.iinfo(dtype)  # It wraps around, as in eager and in the dynamic text.
        return str((int(value) - limits.min) % 2**limits.bits + limits.min)

    return _HOLE.sub(number, template)


def formulas(template: str) -> set[str]:
    return {formula for formula, _ in _HOLE.findall(template) if formula}


def _rounded(number: float, dtype: torch.dtype) -> float:
    return float(torch.tensor(number, dtype=torch.float64, device="cpu").to(dtype))


def _float_literal(number: float, dtype: torch.dtype) -> str:
    """As the core prints it."""
    number = _rounded(number, dtype)
    if not math.isfinite(number):
        data = torch.tensor([number], dtype=dtype, device="cpu").view(torch.uint8).tolist()
        return hex(int.from_bytes(bytes(data), "little"))
    literals = (f"{number:.{digits}e}" for digits in (6, 8, 16))
    return next(text for text in literals if _rounded(float(text), dtype) == number)
