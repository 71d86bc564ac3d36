"""Protocol Buffers' wire format, without a schema."""

import struct
from collections.abc import Iterator

# An int is a varint, and a float a double. Bytes hold a string or a message.
Value = int | float | bytes

_VARINT, _FIXED_64, _BYTES, _FIXED_32 = 0, 1, 2, 5
_FLOATS = {_FIXED_64: struct.Struct("<d"), _FIXED_32: struct.Struct("<f")}


def field(number: int, value: Value | str) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3 | _VARINT) + _varint(value % 2**64)
    if isinstance(value, float):
        return _varint(number << 3 | _FIXED_64) + struct.pack("<d", value)
    data = value.encode(errors="replace") if isinstance(value, str) else value
    return _varint(number << 3 | _BYTES) + _varint(len(data)) + data


def fields(message: bytes) -> Iterator[tuple[int, Value]]:
    """Each field's number and value, up to the end or a zero byte."""
    at = 0
    while at < len(message) and message[at]:
        tag, at = _read_varint(message, at)
        number, kind = tag >> 3, tag & 7
        if kind not in (_VARINT, _BYTES, *_FLOATS):
            raise ValueError(f"Field {number} has the wire type {kind}.")
        size, at = (_FLOATS[kind].size, at) if kind in _FLOATS else _read_varint(message, at)
        if kind == _VARINT:
            yield number, size - (size >> 63 << 64)
            continue
        data, at = message[at : at + size], at + size
        if at > len(message):
            raise ValueError(f"The message ends inside field {number}.")
        yield number, data if kind == _BYTES else _FLOATS[kind].unpack(data)[0]


def messages(message: bytes, number: int) -> list[bytes]:
    """Every occurrence of a field that holds strings or messages."""
    return [value for n, value in fields(message) if n == number and isinstance(value, bytes)]


def integer(message: bytes, number: int) -> int:
    return next((v for n, v in fields(message) if n == number and isinstance(v, int)), 0)


def integers(message: bytes, number: int) -> list[int]:
    """Those of a repeated field, packed or not."""
    found = [value for n, value in fields(message) if n == number and isinstance(value, int)]
    for packed in messages(message, number):
        at = 0
        while at < len(packed):
            value, at = _read_varint(packed, at)
            found.append(value)
    return found


def text(message: bytes, number: int) -> str:
    return b"".join(messages(message, number)[-1:]).decode(errors="replace")


def _varint(value: int) -> bytes:
    data = bytearray()
    while value >= 0x80:
        data.append(value & 0x7F | 0x80)
        value >>= 7
    data.append(value)
    return bytes(data)


def _read_varint(message: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    for byte in message[at : at + 10]:
        value |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            return value, at + shift // 7
    raise ValueError("The message ends inside a number.")
