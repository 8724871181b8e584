"""The bodies of native protocol v4 requests, and the values in them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from struct import Struct

PREPARE, EXECUTE, BATCH = 0x09, 0x0A, 0x0D
_VALUES, _SKIP_METADATA, _PAGE_SIZE, _PAGING_STATE, _SERIAL = 0x01, 0x02, 0x04, 0x08, 0x10

_short = Struct(">H").pack
_int = Struct(">i").pack
_sized_int = Struct(">ii").pack
_sized_long = Struct(">iq").pack
_parameters = Struct(">HBH").pack

NULL = _int(-1)
_INTS = [_int(number).decode() for number in range(128)]  # those whose bytes are ASCII


def blob(value: bytes | None) -> bytes:
    return NULL if value is None else _int(len(value)) + value


def text(value: str | None) -> bytes:
    if value is None:
        return NULL
    encoded = value.encode()
    return _int(len(encoded)) + encoded


def boolean(value: bool) -> bytes:
    return blob(b"\1" if value else b"\0")


def integer(value: int) -> bytes:
    return _sized_int(4, value)


def bigint(value: int | None) -> bytes:
    return NULL if value is None else _sized_long(8, value)


def blob_list(values: Sequence[bytes]) -> bytes:
    items = b"".join([_int(len(value)) + value for value in values])
    return _sized_int(4 + len(items), len(values)) + items


def text_map(value: Mapping[str, str]) -> bytes:
    if not value:
        return NULL
    try:  # with short ASCII texts, twice as quick as encoding each
        sized = [f"{_INTS[len(name)]}{name}{_INTS[len(item)]}{item}" for name, item in value.items()]
        items = "".join(sized).encode("ascii")
    except (IndexError, UnicodeEncodeError):
        parts: list[bytes] = []
        for name, item in value.items():
            key, encoded = name.encode(), item.encode()
            parts += _int(len(key)), key, _int(len(encoded)), encoded
        items = b"".join(parts)
    return _sized_int(4 + len(items), len(value)) + items


def handle(prepared: bytes) -> bytes:
    """What names a statement in later requests, from the reply to its PREPARE."""
    return prepared[4 : 6 + int.from_bytes(prepared[4:6])]


def execute(handle: bytes, level: int, values: Sequence[bytes]) -> bytes:
    """Unpaged, so that the server reads the partitions of an IN side by side."""
    return b"".join([handle, _parameters(level, _VALUES | _SKIP_METADATA, len(values)), *values])


def execute_if(handle: bytes, level: int, serial: int, values: Sequence[bytes]) -> bytes:
    parameters = _parameters(level, _VALUES | _SKIP_METADATA | _SERIAL, len(values))
    return b"".join([handle, parameters, *values, _short(serial)])


def execute_page(handle: bytes, level: int, values: Sequence[bytes], size: int, state: bytes | None) -> bytes:
    flags = _VALUES | _SKIP_METADATA | _PAGE_SIZE | (_PAGING_STATE if state else 0)
    parameters = _parameters(level, flags, len(values))
    return b"".join([handle, parameters, *values, _int(size), blob(state) if state else b""])


def unlogged_batch(level: int, statements: Sequence[tuple[bytes, Sequence[bytes]]]) -> bytes:
    parts = [b"\1", _short(len(statements))]
    for handle, values in statements:
        parts += b"\1", handle, _short(len(values))
        parts += values
    parts += _short(level), b"\0"
    return b"".join(parts)
