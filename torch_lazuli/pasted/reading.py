"""Gets a log's text, whatever saved it."""

import codecs
import os
import re
import sys
from typing import BinaryIO

LIMIT_MB = 100
_LIMIT = LIMIT_MB * 1000 * 1000
_MARKED_ENCODINGS = (  # UTF-32's mark starts with UTF-16's.
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)
_ARCHIVE = re.compile(rb"\x1f\x8b|PK\x03\x04|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd")


class UnreadableError(ValueError):
    """The input cannot be explained. The message says why."""


def read_text(path: str, subject: str) -> str:
    """The text of a file, or of standard input if `path` is "-". Errors call it `subject`."""
    try:
        if path != "-":
            with open(path, "rb") as file:
                data = _read_within_limit(file, subject)
        elif sys.stdin is None:
            raise UnreadableError("Cannot read standard input: it is closed.")
        else:
            data = _read_within_limit(sys.stdin.buffer, subject)
    except OSError as error:
        raise UnreadableError(f"Cannot read {subject}: {error.strerror}.") from None
    if _ARCHIVE.match(data):
        raise UnreadableError(f"Cannot read {subject}: it is compressed. Unpack it first.")
    return decode(data)


def decode(data: bytes) -> str:
    """Never fails: a byte that makes no sense costs one character."""
    for marks, encoding in _MARKED_ENCODINGS:
        if data.startswith(marks):
            return data.decode(encoding, errors="replace")
    start = data[:4096]
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if abs(even - odd) > len(start) / 4:  # ASCII in UTF-16 has a zero in every other byte.
        return data.decode("utf-16-be" if even > odd else "utf-16-le", errors="replace")
    # PowerShell's >> appends UTF-16 to a file in any encoding. Without its zeros, that is ASCII.
    data = data.replace(b"\0", b"")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("utf-8-sig", errors="surrogateescape").translate(_WINDOWS_1252)


_WINDOWS_1252 = {
    0xDC00 + byte: bytes([byte]).decode("cp1252", errors="replace") for byte in range(0x80, 0x100)
}


def _read_within_limit(file: BinaryIO, subject: str) -> bytes:
    if os.fstat(file.fileno()).st_size <= _LIMIT:  # A pipe's size is 0.
        data = file.read(_LIMIT + 1)
        if len(data) <= _LIMIT:
            return data
    raise UnreadableError(
        f"Cannot read {subject}: it is over the limit of {LIMIT_MB} MB. Reports are cumulative, so "
        "the end of a log is enough: `tail -c 10000000 FILE | lazuli explain -`."
    )
