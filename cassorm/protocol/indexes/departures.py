"""Traces of rows and index entries that are about to go, by which validation knows that none came and went.

A trace is a short-lived cell of the index table. It travels with a change's marks, so it is written after
the change read its row and before the commit point. Only serializable commits read traces.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Protocol

from msgspec import Struct, structs

from cassorm.protocol.cells import birth_of
from cassorm.protocol.client import WAVE_SIZE, Client
from cassorm.protocol.indexes.paging import read_slices
from cassorm.protocol.layout import DEFAULT_SHARDS, KEYS_END, Place, digest
from cassorm.protocol.steps import Steps
from cassorm.store.requests import Key, Mutation, PutEntry, Row, Slice

# Seconds. An index has a trace for each entry, all of which a validation reads; so those go soon.
_ENTRY_TRACE_LIFE = 60
_ROW_TRACE_LIFE = 24 * 3600

TRACES = b"departed"  # where an index's partitions have its id


class Planned(Protocol):
    old: Row | None
    new: Row | None


class Watch(Struct):
    """Where the traces of one search lie, and for how many seconds they stay."""

    where: Slice
    life: int


def watch_entries(partitions: Iterable[bytes], start: bytes, end: bytes) -> Watch:
    return Watch(Slice([TRACES + each for each in partitions], start, end, WAVE_SIZE), _ENTRY_TRACE_LIFE)


def watch_keys(keys: Iterable[Key]) -> Watch:
    return _watch_rows([_of_key(key) for key in keys])


def watch_types(names: Iterable[str]) -> Watch:
    return _watch_rows([_of_type(name, shard) for name in names for shard in range(DEFAULT_SHARDS)])


def _watch_rows(partitions: list[bytes]) -> Watch:
    return Watch(Slice(partitions, b"", KEYS_END, WAVE_SIZE), _ROW_TRACE_LIFE)


def _of_key(key: Key) -> bytes:
    return TRACES + digest(key.encode() if isinstance(key, str) else key)


def _of_type(name: str, shard: int) -> bytes:
    return TRACES + digest(name.encode()) + shard.to_bytes(1)


def entry_trace(place: Place, timestamp: int) -> Mutation:
    return PutEntry(TRACES + place[0], place[1], timestamp.to_bytes(8), timestamp, _ENTRY_TRACE_LIFE)


def row_traces(client: Client, changes: Iterable[Planned]) -> list[Mutation]:
    """Each signer overwrites one cell, so these partitions grow with the processes and not the deletes."""
    gone = [
        old
        for change in changes
        if (old := change.old)
        and (change.new is None or change.new.type != old.type or birth_of(change.new) != birth_of(old))
    ]
    if not gone:
        return []
    signer, timestamp = client.sign()
    partitions = [_of_key(row.key) for row in gone]
    types = dict.fromkeys([row.type for row in gone])
    partitions += [_of_type(name, signer[0] % DEFAULT_SHARDS) for name in types if name is not None]
    return [PutEntry(each, signer, timestamp.to_bytes(8), timestamp, _ROW_TRACE_LIFE) for each in partitions]


def read_traces(client: Client, watches: Sequence[Watch]) -> Steps[set[tuple[bytes, bytes, bytes]]]:
    traces: set[tuple[bytes, bytes, bytes]] = set()
    wave = [watch.where for watch in watches if watch.where.partitions]
    while wave:
        asked, wave = wave, []
        for request, reply in zip(asked, (yield from read_slices(client, asked)), strict=True):
            for partition, entries in reply.items():
                traces.update((partition, *entry) for entry in entries)
                if len(entries) == request.limit:
                    rest = entries[-1][0] + b"\0"
                    wave.append(structs.replace(request, partitions=[partition], start=rest))
    return traces
