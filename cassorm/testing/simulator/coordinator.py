"""Answer the store's requests from the modelled cluster, with the cells that Cassandra would write."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec import structs

from cassorm.store import requests
from cassorm.store.requests import FIRST_WRITE, Entry, Key, Mutation, NoReply, Request, Row
from cassorm.testing.simulator import cells
from cassorm.testing.simulator.cells import (
    CATALOG,
    DEAD,
    EMPTY,
    EXPIRING,
    INDEX,
    LIVE,
    RECORDS,
    ROWS,
    Address,
    Partition,
)
from cassorm.testing.simulator.cluster import QUORUM, Cluster, Replica
from cassorm.testing.simulator.paxos import Paxos, Proposal
from cassorm.testing.simulator.scheduler import Procedure

OUTCOME = "committed"
_RETIRED = 2**62

Observer = Callable[[Request | Mutation, Any], None]
"""Told of a conditional write when Paxos chooses it, and of a plain one whenever a replica takes it.

Its second argument is the `origin` that the sending task had at the time.
"""


class Coordinator:
    def __init__(self, cluster: Cluster, paxos: Paxos) -> None:
        self.observer: Observer = lambda write, origin: None
        self._cluster, self._paxos, self._dice = cluster, paxos, cluster.dice
        self._handlers: dict[type, Callable[[Any, Any], Procedure[Any]]] = {
            requests.Write: self._write,
            requests.ReadRows: self._read_rows,
            requests.SwapRow: self._swap_row,
            requests.SetIntent: self._set_intent,
            requests.Decide: self._decide,
            requests.ReadRecords: self._read_records,
            requests.Slice: self._slice,
            requests.Scan: self._scan,
            requests.Browse: self._browse,
            requests.ReadCatalog: self._read_catalog,
            requests.SwapCatalog: self._swap_catalog,
            requests.CreateSchema: self._create_schema,
            requests.DropSchema: self._drop_schema,
        }

    def answer(self, request: Request, origin: object) -> Procedure[Any]:
        """Returns the reply, or raises `NoReply`."""
        return self._handlers[type(request)](request, origin)

    def _write(self, request: requests.Write, origin: object) -> Procedure[None]:
        dice = self._dice
        fails = dice.happens(dice.faults.partial)
        for mutation in dice.either_way(request.mutations):
            deliver = partial(
                self._take, mutation, origin, *_update_for(mutation, self._cluster.scheduler.now)
            )
            yield from self._cluster.spread(
                deliver, dice.pick((1, 1, 0, QUORUM)) if fails else QUORUM, mutation
            )
        if fails:
            raise NoReply("a write timed out")

    def _take(
        self, mutation: Mutation, origin: object, address: Address, update: Partition, replica: Replica
    ) -> None:
        replica.apply(address, update)
        self.observer(mutation, origin)

    def _read_rows(self, request: requests.ReadRows, origin: object) -> Procedure[dict[Key, Row]]:
        found = {}
        for key in self._dice.either_way(request.keys):
            if row := (yield from self._cluster.read((ROWS, key))).row(key):
                untimed = row.intent_time and not request.intent_times
                found[key] = structs.replace(row, intent_time=None) if untimed else row
        return found

    def _read_records(self, request: requests.ReadRecords, origin: object) -> Procedure[dict[bytes, bool]]:
        found = {}
        for transaction in request.transactions:
            outcome = (yield from self._cluster.read((RECORDS, transaction))).value(OUTCOME)
            if outcome is not None:
                found[transaction] = outcome
        return found

    def _read_catalog(self, request: requests.ReadCatalog, origin: object) -> Procedure[dict[str, str]]:
        catalog = yield from self._cluster.read((CATALOG, 0))
        return {name: catalog.value(name) for name in catalog.cells}

    def _slice(self, request: requests.Slice, origin: object) -> Procedure[dict[bytes, list[Entry]]]:
        found, asked = {}, partial(_sliced, request)
        for partition in self._dice.either_way(request.partitions):
            part = yield from self._cluster.read((INDEX, partition), asked)
            if entries := [(key, state) for key, (_, kind, state) in part.cells.items() if kind != DEAD]:
                found[partition] = entries
        return found

    def _scan(self, request: requests.Scan, origin: object) -> Procedure[tuple[list[Any], bytes | None]]:
        def of_type(key: str, partition: Partition) -> Partition:
            row = partition.row(key)
            return partition if row and row.type == request.type else EMPTY

        ids = [key for _, key in self._cluster.addresses(ROWS) if isinstance(key, str)]
        rows: list[Any] = []
        first, last = request.span or (requests.FIRST_POSITION, requests.LAST_POSITION)
        for token, key in sorted((_token(key), key) for key in ids):
            if not first <= (position := int.from_bytes(token[:4])) <= last:
                continue
            if token > (request.cursor or b"") and token[0] * request.parts // 256 == request.part:
                if row := (yield from self._cluster.read((ROWS, key), partial(of_type, key))).row(key):
                    rows.append((position, row) if request.span else row)
                if len(rows) == request.limit:
                    return rows, token
        return rows, None

    def _browse(self, request: requests.Browse, origin: object) -> Procedure[tuple[list[Any], bytes | None]]:
        """The whole table is one page, read a partition at a time."""
        table = {"entries": INDEX, "records": RECORDS}.get(request.table, ROWS)
        items: list[Any] = []
        for _, key in () if request.part else self._cluster.addresses(table):
            if isinstance(key, str) != (request.table == "entities"):
                continue
            partition = yield from self._cluster.read((table, key))
            if table == ROWS:
                items += filter(None, [partition.row(key)])
                continue
            for name, (_, kind, value) in sorted(partition.cells.items()):
                if kind != DEAD:
                    items.append((key, name, value) if table == INDEX else (key, kind == EXPIRING))
        return items, None

    def _swap_row(self, request: requests.SwapRow, origin: object) -> Procedure[bool]:
        row, now = request.row, self._cluster.scheduler.now
        return self._swap_if_unchanged(
            row.key, request, origin, lambda at: cells.whole_row(row, at, at - 1).lasting(request.ttl, now)
        )

    def _set_intent(self, request: requests.SetIntent, origin: object) -> Procedure[bool]:
        update = partial(cells.intent_cells, request.intent, request.type)
        return self._swap_if_unchanged(request.key, request, origin, update)

    def _swap_if_unchanged(
        self,
        key: Key,
        request: requests.SwapRow | requests.SetIntent,
        origin: object,
        update: Callable[[int], Partition],
    ) -> Procedure[bool]:
        def unchanged(partition: Partition) -> bool:
            row = partition.row(key) or Row(key)
            return (row.version, row.meta, row.intent) == (request.version, request.meta, None)

        return self._paxos.swap((ROWS, key), unchanged, self._proposal(request, origin, update))

    def _decide(self, request: requests.Decide, origin: object) -> Procedure[bool]:
        update = partial(
            cells.one_cell, OUTCOME, request.committed, kind=LIVE if request.committed else EXPIRING
        )
        return self._paxos.swap(
            (RECORDS, request.transaction),
            lambda record: record.value(OUTCOME) is None,
            self._proposal(request, origin, update),
        )

    def _swap_catalog(self, request: requests.SwapCatalog, origin: object) -> Procedure[bool]:
        return self._paxos.swap(
            (CATALOG, 0),
            lambda catalog: bool(catalog.value(request.name) == request.old),
            self._proposal(request, origin, partial(cells.one_cell, request.name, request.new)),
        )

    def _proposal(self, request: Request, origin: object, update: Callable[[int], Partition]) -> Proposal:
        return Proposal(update, partial(self.observer, request, origin))

    def _create_schema(self, request: requests.CreateSchema, origin: object) -> Procedure[None]:
        """The model's tables always exist."""
        yield self._dice.lag()

    def _drop_schema(self, request: requests.DropSchema, origin: object) -> Procedure[None]:
        yield self._dice.lag()
        self._cluster.restore({})


def _update_for(mutation: Mutation, now: float) -> tuple[Address, Partition]:
    match mutation:
        case requests.PutEntry(partition, key, state, at, ttl):
            return (INDEX, partition), cells.one_cell(key, state, at).lasting(ttl, now)
        case requests.PutRow(row, at, ttl):
            return (ROWS, row.key), cells.whole_row(row, at, at).lasting(ttl, now)
        case requests.DeleteEntry(partition, key, at):
            return (INDEX, partition), cells.one_cell(key, None, at)
        case requests.KeepRecord(transaction):
            return (RECORDS, transaction), cells.one_cell(OUTCOME, True, FIRST_WRITE)
        case requests.RetireRecord(transaction, committed):
            return (RECORDS, transaction), cells.one_cell(OUTCOME, committed, _RETIRED, EXPIRING)
        case requests.DeleteRow(row_key, at):
            return (ROWS, row_key), cells.deleted_row(at)
        case requests.PutIntent(id, intent, type_name):
            return (ROWS, id), cells.intent_cells(intent, type_name, FIRST_WRITE)


def _sliced(request: requests.Slice, partition: Partition) -> Partition:
    """The cells that a slice passes over, tombstones included, in its order."""
    passed, live = {}, 0
    for key in sorted(partition.cells, reverse=request.reverse):
        if request.start <= key < request.end and live < request.limit:
            passed[key] = cell = partition.cells[key]
            live += cell[1] != DEAD
    return Partition(passed, partition.soonest)


def _token(id: str) -> bytes:
    return zlib.crc32(id.encode()).to_bytes(4) + id.encode()
