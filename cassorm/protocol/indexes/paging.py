"""Read slices of index partitions, however many tombstones they hold."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from cassorm.protocol.client import Client
from cassorm.protocol.steps import Steps
from cassorm.store.requests import Entry, Slice, TooManyTombstones

_PIECES = 16


def read_slices(client: Client, wave: Sequence[Slice]) -> Steps[list[dict[bytes, list[Entry]]]]:
    replies = yield from client.ask_all(wave, expected=TooManyTombstones)
    for at, request in enumerate(wave):
        if isinstance(replies[at], TooManyTombstones):
            replies[at] = {}
            for partition in request.partitions:
                if entries := (yield from _read_in_pieces(client, partition, request)):
                    replies[at][partition] = entries
    return replies


def _read_in_pieces(client: Client, partition: bytes, whole: Slice) -> Steps[list[Entry]]:
    """Read a slice that the server refused, narrowing each piece until it has few enough tombstones."""
    entries: list[Entry] = []
    pieces = [(whole.start, whole.end)]
    while pieces and len(entries) < whole.limit:
        start, end = pieces.pop()
        piece = Slice([partition], start, end, whole.limit - len(entries), whole.reverse)
        (reply,) = yield from client.ask_all([piece], expected=TooManyTombstones)
        if isinstance(reply, TooManyTombstones):
            pieces += cut(start, end)[:: 1 if whole.reverse else -1]
        else:
            entries += reply.get(partition, ())
    return entries


def cut(start: bytes, end: bytes) -> list[tuple[bytes, bytes]]:
    width = max(len(start), len(end)) + 1
    low, high = (int.from_bytes(bound.ljust(width, b"\0")) for bound in (start, end))
    inner = [(low + (high - low) * n // _PIECES).to_bytes(width).rstrip(b"\0") for n in range(1, _PIECES)]
    return list(pairwise([start, *inner, end]))
