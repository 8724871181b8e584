"""Tell, from one reading of each table, which entities may disagree with their entries and claims.

What a row should have, and what is stored for it, each flip the same bits of its bucket. So a fault that
stands throughout leaves the bucket uneven, but for a collision of 64-bit hashes. So does most traffic: an
uneven bucket proves nothing, and only says where to look.
"""

from __future__ import annotations

import contextlib
from array import array
from collections.abc import Container

from msgspec import msgpack, structs

from cassorm.exc import CorruptData
from cassorm.protocol.cells import unpack_row
from cassorm.protocol.deadlines import deadline_of
from cassorm.protocol.indexes.entries import STATE_HEAD, SURE, split_deadline
from cassorm.protocol.layout import Layout, id_in
from cassorm.protocol.upgrades import as_stored
from cassorm.store.requests import Row

_BUCKETS = 2**18
_encode = msgpack.Encoder(order="deterministic").encode


class Tally:
    def __init__(self) -> None:
        self._buckets = array("q", [0]) * _BUCKETS

    def doubts(self, id: str | None) -> bool:
        return self._buckets[hash(id) % _BUCKETS] != 0

    def is_even(self) -> bool:
        return not self._buckets.tobytes().strip(b"\0")

    def add_row(self, row: Row, layout: Layout, built: Container[bytes]) -> None:
        deadline = deadline_of(row)
        for index in layout.indexes:
            if index.id in built:
                image = _content(as_stored(row)) if index.covering else b""
                for partition, key in index.places(row):
                    self._flip(row.key, partition, key, SURE, deadline, image)
        for constraint in layout.constraints:
            if constraint.id in built and (claim := constraint.claim_of(row)):
                self._flip(row.key, row.key, claim, deadline)

    def add_claim(self, claim: Row) -> None:
        self._flip(claim.owner, claim.owner, claim.key, deadline_of(claim))

    def add_entry(self, partition: bytes, key: bytes, state: bytes) -> None:
        id, (state, deadline) = id_in(key), split_deadline(state)
        if image := state[STATE_HEAD:]:
            with contextlib.suppress(CorruptData):
                image = _content(unpack_row(id, image))
        self._flip(id, partition, key, state[:1], deadline, image)

    def _flip(self, id: str | None, *item: object) -> None:
        self._buckets[hash(id) % _BUCKETS] ^= hash(item)


def _content(row: Row) -> bytes:
    return _encode(structs.replace(row, meta=None))
