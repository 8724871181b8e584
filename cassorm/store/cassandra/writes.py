"""The calls that write."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache

from msgspec import Struct

from cassorm import exc
from cassorm.store.cassandra import wire
from cassorm.store.cassandra.calls import FEW_KEYS, Call, Reply
from cassorm.store.cassandra.context import Context
from cassorm.store.cassandra.driver import describe, parse_rows
from cassorm.store.cassandra.errors import Kind
from cassorm.store.cassandra.statements import WITH_TTL
from cassorm.store.cassandra.wire import bigint, blob, text, text_map
from cassorm.store.requests import (
    FIRST_WRITE,
    RECORD_TTL,
    Decide,
    DeleteEntry,
    DeleteRow,
    KeepRecord,
    Key,
    Mutation,
    PutEntry,
    PutIntent,
    PutRow,
    Row,
    SetIntent,
    SwapCatalog,
    SwapRow,
    Write,
)

# By default the server logs a warning for every batch that takes over 5 KiB of its memory, and refuses one
# over 50; the larger size is hardly quicker. Beside the contents it counts 20 bytes for each cell, a map's
# entries included, and some more for each row.
BATCH_BYTES = 5 * 1024
_VALUE_OVERHEAD = 20 - 4  # less the lengths, which are counted with the encoded values
_MAP_ENTRY_OVERHEAD = 20 - 8
_ROW_OVERHEAD = 48
_LARGEST_FRAME = 16 * 1024 * 1024 - 1024
_MUTATION_COST = 4 * 1024
_MOST_KEYS = 100  # in one statement
_APPLIED = describe("boolean")
_TTL_OVERHEAD = 8  # for each cell
# The server refuses a time to live that ends after 19 January 2038, unless it is set to newer file formats.
# The month to spare is for the difference of the clocks.
_LAST_EXPIRY = 2**31 - 30 * 24 * 3600


def _with_ttl(name: str, values: list[bytes], ttl: int) -> tuple[str, list[bytes]]:
    if time.time() + ttl > _LAST_EXPIRY:
        return name, values
    return name + WITH_TTL, [wire.integer(ttl), *values]


def _locate(key: Key) -> tuple[str, bytes]:
    return ("entity", key.encode()) if isinstance(key, str) else ("claim", key)


@lru_cache(256)
def _common_texts(*texts: str | None) -> tuple[bytes, ...]:
    return tuple(map(text, texts))


def _state(row: Row) -> list[bytes]:
    if not isinstance(row.key, str):
        return [text(row.version), blob(row.meta), text(row.owner)]
    return [
        text(row.version),
        blob(row.meta),
        *_common_texts(row.type, row.appversion, row.storeversion, row.usecase),
        bigint(row.modified),
        text_map(row.props),
        text_map(row.assocs),
        text_map(row.manyassocs),
        text_map(row.namedassocs),
    ]


class _PutEntries(Struct, gc=False):
    """Entries that differ only in their keys. One statement costs the server a quarter of what many do."""

    partition: bytes
    timestamp: int
    state: bytes
    ttl: int
    keys: list[bytes]


def _with_entries_joined(mutations: Sequence[Mutation]) -> Iterator[Mutation | _PutEntries]:
    """The entries of a partition also come together, since the server applies those of a batch as one."""
    alike: defaultdict[tuple[bytes, int, bytes, int], list[bytes]] = defaultdict(list)
    for each in mutations:
        if type(each) is PutEntry:
            alike[each.partition, each.timestamp, each.state, each.ttl].append(each.key)
        else:
            yield each
    for (partition, timestamp, state, ttl), keys in sorted(alike.items()):
        if len(keys) == 1:
            yield PutEntry(partition, keys[0], state, timestamp, ttl)
            continue
        for start in range(0, len(keys), _MOST_KEYS):
            yield _PutEntries(partition, timestamp, state, ttl, keys[start : start + _MOST_KEYS])


def _bind(mutation: Mutation | _PutEntries) -> tuple[str, bytes, list[bytes], int]:
    """The statement's name, its partition key, its values and the number of map entries among them."""
    if isinstance(mutation, PutEntry):
        key = mutation.partition
        return (
            "entry.put",
            key,
            [bigint(mutation.timestamp), blob(mutation.state), blob(key), blob(mutation.key)],
            0,
        )
    if isinstance(mutation, PutRow):
        row = mutation.row
        table, key = _locate(row.key)
        first = table == "entity" and mutation.timestamp == FIRST_WRITE
        values = [bigint(mutation.timestamp), *_state(row), blob(key)]
        entries = len(row.props) + len(row.assocs) + len(row.manyassocs) + len(row.namedassocs)
        return "entity.put_first" if first else table + ".put", key, values, entries
    if isinstance(mutation, _PutEntries):
        key = mutation.partition
        values = [bigint(mutation.timestamp), blob(mutation.state), blob(key), wire.blob_list(mutation.keys)]
        return "entry.put_many", key, values, 0
    if isinstance(mutation, DeleteEntry):
        key = mutation.partition
        return "entry.delete", key, [bigint(mutation.timestamp), blob(key), blob(mutation.key)], 0
    if isinstance(mutation, DeleteRow):
        table, key = _locate(mutation.key)
        return table + ".delete", key, [bigint(mutation.timestamp), blob(key)], 0
    if isinstance(mutation, PutIntent):
        key = mutation.key.encode()
        return "entity.intend_first", key, [blob(mutation.intent), text(mutation.type), blob(key)], 0
    key = mutation.transaction
    if isinstance(mutation, KeepRecord):
        return "record.keep", key, [blob(key), wire.boolean(True)], 0
    return "record.retire", key, [blob(key), wire.boolean(mutation.committed)], 0


class _Batch:
    __slots__ = ("bytes", "key", "statements")

    def __init__(self, key: bytes) -> None:
        self.key = key
        self.bytes = 0
        self.statements: list[tuple[bytes, Sequence[bytes]]] = []

    def call(self, context: Context, reply: Reply) -> Call:
        if len(self.statements) == 1:
            handle, values = self.statements[0]
            body = _checked(wire.execute(handle, context.level, values))
            return Call(reply, Kind.WRITE, wire.EXECUTE, body, self.key)
        body = wire.unlogged_batch(context.level, self.statements)
        return Call(
            reply, Kind.BATCH, wire.BATCH, body, self.key, None, len(self.statements) * _MUTATION_COST
        )


def write(context: Context, request: Write, reply: Reply) -> Iterator[Call]:
    batches: dict[int, _Batch] = {}
    handles, home = context.handles, context.nodes.home
    few = len(request.mutations) <= FEW_KEYS
    for mutation in request.mutations if few else _with_entries_joined(request.mutations):
        name, key, values, entries = _bind(mutation)
        size = _ROW_OVERHEAD + sum(map(len, values)) + _VALUE_OVERHEAD * len(values)
        size += _MAP_ENTRY_OVERHEAD * entries
        if ttl := getattr(mutation, "ttl", 0):
            size += _TTL_OVERHEAD * (len(values) + entries)
            name, values = _with_ttl(name, values, ttl)
        if isinstance(mutation, _PutEntries):  # each key makes a row, with all the other values
            size += (len(mutation.keys) - 1) * (size - len(values[-1]))
        elif size > BATCH_BYTES and isinstance(mutation, PutRow):
            _note_size(context, mutation.row, size)
        node = 0 if few else home(key)
        batch = batches.get(node)
        if batch is None or batch.bytes + size > BATCH_BYTES:
            if batch:
                yield batch.call(context, reply)
            batch = batches[node] = _Batch(key)
        batch.statements.append((handles[name], values))
        batch.bytes += size
    for batch in batches.values():
        yield batch.call(context, reply)


def _note_size(context: Context, row: Row, size: int) -> None:
    context.sizes.entities.at_least(size)
    if row.type is not None:
        context.sizes.by_type[row.type].at_least(size)


def _checked(body: bytes) -> bytes:
    """The server would answer a longer frame by dropping the connection, and everybody's requests with it."""
    if len(body) > _LARGEST_FRAME:
        raise exc.LimitExceeded(
            f"A write of {len(body):,} bytes is over Cassandra's 16 MiB. Store less in one row."
        )
    return body


def _conditional(context: Context, reply: Reply, name: str, key: bytes | None, values: list[bytes]) -> Call:
    def on_answer(answer: bytes) -> None:
        [(reply.value,)], _ = parse_rows(answer, _APPLIED)

    body = _checked(wire.execute_if(context.handles[name], context.level, context.serial_level, values))
    return Call(reply, Kind.CONDITIONAL, wire.EXECUTE, body, key, on_answer)


def swap_row(context: Context, request: SwapRow, reply: Reply) -> Iterator[Call]:
    table, key = _locate(request.row.key)
    values = [*_state(request.row), blob(key), text(request.version), blob(request.meta)]
    name = table + ".swap"
    if request.ttl:
        name, values = _with_ttl(name, values, request.ttl)
    yield _conditional(context, reply, name, key, values)


def set_intent(context: Context, request: SetIntent, reply: Reply) -> Iterator[Call]:
    table, key = _locate(request.key)
    name, values = table + ".intend", [blob(request.intent)]
    if table == "entity" and request.type is not None:
        name = "entity.intend_typed"
        values.append(text(request.type))
    values += blob(key), text(request.version), blob(request.meta)
    yield _conditional(context, reply, name, key, values)


def decide(context: Context, request: Decide, reply: Reply) -> Iterator[Call]:
    life = 0 if request.committed else RECORD_TTL
    values = [blob(request.transaction), wire.boolean(request.committed), wire.integer(life)]
    yield _conditional(context, reply, "record.decide", request.transaction, values)


def swap_catalog(context: Context, request: SwapCatalog, reply: Reply) -> Iterator[Call]:
    values = [text(request.new), text(request.name), text(request.old)]
    yield _conditional(context, reply, "catalog.swap", bytes(4), values)
