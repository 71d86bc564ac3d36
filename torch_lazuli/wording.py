"""Figures and foreign text, as they are written for people."""

import re
from collections.abc import Sequence

# C0 and C1 controls, line separators, the marks that reorder text, and undecodable bytes.
_UNPRINTABLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


def printable(text: str) -> str:
    """`text` on one line, with whatever could command a terminal spelled as an escape."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\t", " "))


def duration(seconds: float) -> str:
    """Such as "917 s", "67.6 s", "4.9 s" or "12 ms"."""
    if seconds >= 99.95:
        return f"{seconds:,.0f} s"
    if seconds >= 0.9995:
        return f"{seconds:.1f} s"
    if seconds >= 0.00995:
        return f"{seconds * 1e3:.0f} ms"
    if seconds >= 0.0009995:
        return f"{seconds * 1e3:.1f} ms"
    return f"{seconds * 1e6:.0f} us" if seconds else "0 s"


def size(count: float) -> str:
    """A number of bytes, such as "3.5 GB"."""
    for unit in ("B", "KB", "MB", "GB"):
        if count < 1024:
            return f"{count:.{0 if unit == 'B' else 1}f} {unit}"
        count /= 1024
    return f"{count:,.1f} TB"


def share(part: float, whole: float) -> str:
    """Such as "7%" or "<1%"."""
    fraction = part / whole if whole else 0.0
    return "<1%" if 0 < fraction < 0.005 else f"{fraction:.0%}"


def counted(count: int, noun: str) -> str:
    """Such as "1 compile" or "1,200 compiles"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def spelled(count: int, noun: str) -> str:
    """Such as "eight lines" or "12 lines"."""
    words = ("no", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
    text = counted(count, noun)
    return words[count] + text[1:] if count < len(words) else text


def listed(items: Sequence[str], most: int | None = None) -> str:
    """Such as "a, b and c", or "a, b and 5 more"."""
    if most is not None and len(items) > most:
        items = [*items[:most], f"{len(items) - most:,} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
