"""The calls that read."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from cassorm import exc
from cassorm.store.cassandra import wire
from cassorm.store.cassandra.calls import FEW_KEYS, Call, Reply
from cassorm.store.cassandra.context import Context
from cassorm.store.cassandra.driver import describe, murmur3, parse_map, parse_rows
from cassorm.store.cassandra.errors import Kind
from cassorm.store.cassandra.sizes import RowSize
from cassorm.store.cassandra.statements import FILTERING
from cassorm.store.requests import Browse, ReadCatalog, ReadRecords, ReadRows, Row, Scan, Slice

MOST_KEYS = 25
MOST_PAGE_ROWS = 5000
_KEY_COST = 4 * 1024
_ENTRY_BYTES = 64
_TOKENS = 2**64 - 1
_FIRST_TOKEN = -(2**63)  # which no key has

_ENTRY = describe("blob", "blob", "blob")
_RECORD = describe("blob", "boolean")
_ITEM = describe("text", "text")
_NO_MAP: dict[str, str] = {}


def _entities(rows: list[Any]) -> list[Row]:
    return [
        Row(
            key,
            version,
            meta,
            type_,
            app,
            store,
            use,
            modified,
            parse_map(props) if props else _NO_MAP,
            parse_map(one) if one else _NO_MAP,
            parse_map(many) if many else _NO_MAP,
            parse_map(named) if named else _NO_MAP,
            None,
            intent,
        )
        for key, version, meta, type_, app, store, use, modified, props, one, many, named, intent in rows
    ]


def _claims(rows: list[Any]) -> list[Row]:
    return [Row(key, version, meta, owner=owner, intent=intent) for key, version, meta, owner, intent in rows]


class _Table:
    """How the rows of the entity table or of the unique table are read."""

    def __init__(self, name: str, build: Callable[[list[Any]], list[Row]], *types: str) -> None:
        self.read, self.read_many, self.read_timed = f"{name}.read", f"{name}.read_many", f"{name}.read_timed"
        self.build, self.columns, self._timed_columns = build, describe(*types), describe(*types, "bigint")

    def rows(self, answer: bytes) -> list[Row]:
        return self.build(parse_rows(answer, self.columns)[0])

    def timed_rows(self, answer: bytes) -> list[Row]:
        found = parse_rows(answer, self._timed_columns)[0]
        rows = self.build([cells[:-1] for cells in found])
        for row, cells in zip(rows, found, strict=True):
            row.intent_time = cells[-1]
        return rows


_ENTITIES = _Table("entity", _entities, "text", "text", "blob", *["text"] * 4, "bigint", *["blob"] * 5)
_CLAIMS = _Table("claim", _claims, "blob", "text", "blob", "text", "blob")


def _chunks(
    context: Context, reply: Reply, keys: list[bytes], most: Callable[[], int]
) -> Iterator[list[bytes]]:
    """Keys with the same replica, in even chunks that take the nodes in turn, until the read fails."""
    groups: dict[int, list[bytes]] = {0: keys}
    if len(keys) > FEW_KEYS and context.nodes.are_several():
        groups = {}
        for key in keys:
            groups.setdefault(context.nodes.home(key), []).append(key)
    while any(groups.values()):
        for group in groups.values():
            if reply.error:
                return
            if group:
                chunks = -(-len(group) // most())
                size = -(-len(group) // chunks)
                yield group[-size:]
                del group[-size:]


def _distinct(keys: Iterable[bytes]) -> list[bytes]:
    return list(dict.fromkeys(keys))


def read_rows(context: Context, request: ReadRows, reply: Reply) -> Iterator[Call]:
    reply.value, timed = {}, request.intent_times
    if ids := [key.encode() for key in request.keys if isinstance(key, str)]:
        yield from _read_table(context, reply, _ENTITIES, context.sizes.entities, ids, timed)
    if len(ids) < len(request.keys):
        digests = [key for key in request.keys if isinstance(key, bytes)]
        yield from _read_table(context, reply, _CLAIMS, context.sizes.claims, digests, timed)


def _read_table(
    context: Context, reply: Reply, table: _Table, size: RowSize, keys: list[bytes], timed: bool
) -> Iterator[Call]:
    def on_answer(answer: bytes) -> None:
        rows = table.timed_rows(answer) if timed else table.rows(answer)
        size.saw(len(answer), len(rows))
        found = reply.value
        for row in rows:
            found[row.key] = row

    for chunk in [keys] if len(keys) == 1 else _chunks(context, reply, keys, partial(size.rows, MOST_KEYS)):
        if len(chunk) == 1 and not timed:
            name, value = table.read, wire.blob(chunk[0])
        else:
            name, value = table.read_timed if timed else table.read_many, wire.blob_list(chunk)
        body = wire.execute(context.handles[name], context.level, [value])
        if len(chunk) == 1:
            yield Call(reply, Kind.READ, wire.EXECUTE, body, chunk[0], on_answer, size.bytes)
        else:
            weight, on_silence = len(chunk) * (size.bytes + _KEY_COST), partial(size.too_many, len(chunk))
            yield Call(reply, Kind.READ, wire.EXECUTE, body, chunk[0], on_answer, weight, on_silence)


def read_slice(context: Context, request: Slice, reply: Reply) -> Iterator[Call]:
    def on_answer(answer: bytes) -> None:
        found = reply.value
        last = None
        for partition, key, state in parse_rows(answer, _ENTRY)[0]:
            if partition != last:
                last, add = partition, found.setdefault(partition, []).append
            add((key, state))

    reply.value = {}
    if request.start >= request.end or request.limit <= 0:
        return
    limit = min(request.limit, 2**31 - 1)
    bounds = wire.blob(request.start), wire.blob(request.end), wire.integer(limit)
    direction = ".reverse" if request.reverse else ""
    for chunk in _chunks(context, reply, _distinct(request.partitions), lambda: MOST_KEYS):
        name, keys = (
            ("slice", wire.blob(chunk[0])) if len(chunk) == 1 else ("slice_many", wire.blob_list(chunk))
        )
        body = wire.execute(context.handles[name + direction], context.level, [keys, *bounds])
        weight = len(chunk) * (_KEY_COST + _ENTRY_BYTES * min(limit, 256))
        yield Call(reply, Kind.SLICE, wire.EXECUTE, body, chunk[0], on_answer, weight)


def scan(context: Context, request: Scan, reply: Reply) -> Iterator[Call]:
    size = context.sizes.by_type[request.type]

    def on_answer(answer: bytes) -> None:
        rows, cursor = parse_rows(answer, _ENTITIES.columns)
        if rows:
            size.saw(len(answer), len(rows))
        items: list[Any] = _entities(rows)
        if span:
            items = [(murmur3(row.key.encode()), row) for row in items]
        reply.value = items, cursor

    span = request.span
    tokens = [span[0] - 1, span[1]] if span else _token_range(request)
    values = wire.text(request.type), *map(wire.bigint, tokens)
    rows = size.rows(min(request.limit, MOST_PAGE_ROWS))
    body = wire.execute_page(context.handles["scan"], context.level, values, rows, request.cursor)
    weight, on_silence = rows * size.bytes, partial(size.too_many, rows)
    yield Call(reply, Kind.READ, wire.EXECUTE, body, None, on_answer, weight, on_silence)


def _token_range(request: Scan | Browse) -> list[int]:
    return [_FIRST_TOKEN + _TOKENS * (request.part + edge) // request.parts for edge in (0, 1)]


_BROWSED: dict[str, tuple[Any, Callable[[list[Any]], list[Any]]]] = {
    "entities": (_ENTITIES.columns, _entities),
    "claims": (_CLAIMS.columns, _claims),
    "entries": (_ENTRY, list),
    "records": (describe("blob", "blob"), lambda rows: [(id, life is not None) for id, life in rows]),
}


def browse(context: Context, request: Browse, reply: Reply) -> Iterator[Call]:
    size = context.sizes.by_table[request.table]
    columns, build = _BROWSED[request.table]

    def on_answer(answer: bytes) -> None:
        rows, cursor = parse_rows(answer, columns)
        if rows:
            size.saw(len(answer), len(rows))
        reply.value = build(rows), cursor

    after, last = _token_range(request)
    if request.beyond is not None:
        key = request.beyond
        after = max(after, murmur3(key.encode() if isinstance(key, str) else key))
    reply.value = [], None
    if after < last:  # to the server, a range that ends at the first token has no end
        rows = size.rows(min(request.limit, MOST_PAGE_ROWS))
        handle = context.handles.get(FILTERING if request.span else f"browse.{request.table}")
        if handle is None:
            raise exc.StoreError(
                "An index partition has too many tombstones to be read without ALLOW FILTERING, which the "
                "server forbids. Connect as a superuser, or set allow_filtering_enabled in cassandra.yaml."
            )
        values = wire.bigint(after), wire.bigint(last), *map(wire.blob, request.span or ())
        body = wire.execute_page(handle, context.level, values, rows, request.cursor)
        weight, on_silence = rows * size.bytes, partial(size.too_many, rows)
        yield Call(reply, Kind.SLICE, wire.EXECUTE, body, None, on_answer, weight, on_silence)


def read_records(context: Context, request: ReadRecords, reply: Reply) -> Iterator[Call]:
    def on_answer(answer: bytes) -> None:
        reply.value.update(parse_rows(answer, _RECORD)[0])

    reply.value = {}
    for chunk in _chunks(context, reply, _distinct(request.transactions), lambda: MOST_KEYS):
        body = wire.execute(context.handles["record.read"], context.level, [wire.blob_list(chunk)])
        yield Call(reply, Kind.READ, wire.EXECUTE, body, chunk[0], on_answer, len(chunk) * _KEY_COST)


def read_catalog(context: Context, request: ReadCatalog, reply: Reply) -> Iterator[Call]:
    def on_answer(answer: bytes) -> None:
        reply.value = dict(parse_rows(answer, _ITEM)[0])

    body = wire.execute(context.handles["catalog.read"], context.level, ())
    yield Call(reply, Kind.READ, wire.EXECUTE, body, None, on_answer)
