"""The values in a metrics report."""

import re

_NANOSECONDS = {"d": 86400 * 10**9, "h": 3600 * 10**9, "m": 60 * 10**9, "s": 10**9, "ms": 10**6}
_TIME = re.compile(
    "".join(rf"(?:(\d{{1,6}}){unit})?" for unit in _NANOSECONDS) + r"(\d{1,6}[.,]\d+)us", re.ASCII
)
_BYTE_PREFIXES = ("", "K", "M", "G", "T", "P")
_SIZE = re.compile(r"(\d{1,18}[.,]\d+)([KMGTP]?)B", re.ASCII)


def seconds(text: str) -> float | None:
    """The time at the start of `text`, or None if there is none or it is cut short.

    PyTorch/XLA rounds each unit, and then writes the whole remainder after it. So a unit that is
    followed by over half of itself is one too high: 01m08s608ms146.824us is 67.6 s.
    """
    if not (match := _TIME.match(text)):
        return None
    *wholes, microseconds = match.groups()
    units = [(int(n), size) for n, size in zip(wholes, _NANOSECONDS.values(), strict=True) if n]
    total = round(number(microseconds) * 1000)
    while units:
        count, size = units.pop()
        least = 0 if units else 1  # The first unit is only written if there is a whole one.
        if total > size // 2 and count > least:
            count -= 1
        total += count * size
    return total / 1e9


def size(text: str) -> float | None:
    """The number of bytes at the start of `text`, or None."""
    if not (match := _SIZE.match(text)):
        return None
    return number(match[1]) * 1024.0 ** _BYTE_PREFIXES.index(match[2])


def number(text: str) -> float:
    """C++ streams follow the locale, so the decimal mark may be a comma."""
    return float(text.replace(",", "."))
