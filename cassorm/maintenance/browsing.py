"""Read a whole table, each item once, however many tombstones it holds."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from msgspec import structs

from cassorm.protocol.client import Client
from cassorm.protocol.indexes.paging import cut, read_slices
from cassorm.protocol.layout import KEYS_END
from cassorm.protocol.steps import Steps
from cassorm.store.requests import Browse, Row, Slice, TooManyTombstones

Visit = Callable[[list[Any]], Steps[None]]

_PIECES = 16
_TOKENS = 2**64


def browse(client: Client, table: Browse, visit: Visit) -> Steps[bool]:
    """Tells whether the server gave all of it."""
    whole, pieces = True, [table]
    beyond = last = None  # the partition up to which all is visited, and the latest item since
    while pieces:
        piece = pieces.pop()
        (reply,) = yield from client.ask_all(
            [structs.replace(piece, beyond=beyond)], expected=TooManyTombstones
        )
        if not isinstance(reply, TooManyTombstones):
            items, cursor = reply
            if items:
                yield from visit(items)
                last = items[-1]
            if cursor is not None:
                pieces.append(structs.replace(piece, cursor=cursor))
        elif last is not None:
            if table.table == "entries":
                yield from _finish_partition(client, last[0], last[1], table.limit, visit)
            beyond, last = last.key if isinstance(last, Row) else last[0], None
            pieces.append(structs.replace(piece, cursor=None))
        elif narrower := _narrowed(structs.replace(piece, cursor=None)):
            pieces += reversed(narrower)
        else:
            whole = False
    return whole


def _narrowed(piece: Browse) -> list[Browse]:
    """By token until one partition is left, and then by key."""
    if piece.parts < _TOKENS:
        first, parts = piece.part * _PIECES, piece.parts * _PIECES
        return [structs.replace(piece, part=first + each, parts=parts) for each in range(_PIECES)]
    if piece.table != "entries":
        return []
    return [structs.replace(piece, span=span) for span in cut(*piece.span or (b"", KEYS_END))]


def _finish_partition(client: Client, partition: bytes, key: bytes, limit: int, visit: Visit) -> Steps[None]:
    while True:
        (found,) = yield from read_slices(client, [Slice([partition], key + b"\0", KEYS_END, limit)])
        if entries := found.get(partition, []):
            yield from visit([(partition, *entry) for entry in entries])
        if len(entries) < limit:
            return
        key = entries[-1][0]
