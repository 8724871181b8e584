"""Cassandra's data model: cells with timestamps, merged one by one, and the rows that they add up to."""

from __future__ import annotations

import math
from typing import Any, TypeAlias

from cassorm.store.requests import MAPS, Key, Row

LIVE, EXPIRING, DEAD = 0.0, 1e18, math.inf

Cell: TypeAlias = tuple[int, float, Any]
"""Timestamp, kind and value. The greater tuple wins, which is Cassandra's rule for ties as well.

The kind of a cell with a time to live is the simulated time at which that runs out. `EXPIRING` is for those
that run out only on demand.
"""

Address: TypeAlias = tuple[str, Any]
"""A table, and a partition key in it."""

ROWS, INDEX, RECORDS, CATALOG = "row", "index", "record", "catalog"

_ROW_DELETION = "*"
_NEVER: Cell = (-1, DEAD, None)
_CLAIM_COLUMNS = ("version", "meta", "owner")
_ENTITY_COLUMNS = ("version", "meta", "type", "appversion", "storeversion", "usecase", "modified")


class Partition:
    """Cells by name; never changed, so replicas that agree can share one.

    In a row, a map's entry is named (column, key), and the cell named after the map is its deletion.
    """

    __slots__ = ("_merged", "_row", "cells", "soonest")

    def __init__(self, cells: dict[Any, Cell], soonest: float = DEAD) -> None:
        self.cells = cells
        self.soonest = soonest  # no cell runs out before this time
        self._merged: tuple[dict[Any, Cell], Partition] | None = None
        self._row: Row | None = None

    def over(self, other: Partition) -> Partition:
        """The merge of the two. It is `other` itself if this adds nothing."""
        theirs = other.cells
        if not theirs:
            return self if self.cells else other
        if self._merged and self._merged[0] is theirs:
            return self._merged[1]
        newer = {name: cell for name, cell in self.cells.items() if cell > theirs.get(name, _NEVER)}
        if not newer:
            return other
        cells = theirs | newer
        if cells == self.cells:
            return self
        self._merged = theirs, Partition(cells, min(self.soonest, other.soonest))
        return self._merged[1]

    def value(self, name: object) -> Any:
        """Of a cell outside the tables of rows."""
        return self.cells.get(name, _NEVER)[2]

    def row(self, key: Key) -> Row | None:
        """None if no cell is live."""
        if self._row is None:
            cells = self.cells
            deleted_at = cells.get(_ROW_DELETION, _NEVER)[0]
            columns: dict[str, Any] = {}
            for name, (timestamp, kind, value) in cells.items():
                if kind == DEAD or timestamp <= deleted_at:
                    continue
                if name.__class__ is str:
                    columns[name] = value
                elif timestamp > cells.get(name[0], _NEVER)[0]:
                    columns.setdefault(name[0], {})[name[1]] = value
            if not columns:
                return None
            if "intent" in columns:
                columns["intent_time"] = cells["intent"][0]
            self._row = Row(key, **columns)
        return self._row

    def expired(self, by: float = EXPIRING) -> Partition:
        """An expired cell is a tombstone, which keeps its timestamp until compaction purges it."""
        cells = {
            name: (cell[0], DEAD, None) if LIVE < cell[1] <= by else cell for name, cell in self.cells.items()
        }
        return Partition(cells, min((kind for _, kind, _ in cells.values() if kind != LIVE), default=DEAD))

    def lasting(self, ttl: int, now: float) -> Partition:
        """The same write, with a time to live."""
        if not ttl:
            return self
        end = now + ttl
        cells = {name: (at, max(kind, end), value) for name, (at, kind, value) in self.cells.items()}
        return Partition(cells, end)


EMPTY = Partition({})


def one_cell(name: object, value: object, timestamp: int, kind: float = LIVE) -> Partition:
    return Partition({name: (timestamp, DEAD if value is None else kind, value)})


def whole_row(row: Row, timestamp: int, nulls_at: int) -> Partition:
    """Setting a map deletes it just before. A conditional write puts all its tombstones there."""
    null = (nulls_at, DEAD, None)
    cells: dict[Any, Cell] = {"intent": null}
    is_entity = isinstance(row.key, str)
    for name in _ENTITY_COLUMNS if is_entity else _CLAIM_COLUMNS:
        value = getattr(row, name)
        cells[name] = null if value is None else (timestamp, LIVE, value)
    if is_entity:
        cleared = (timestamp - 1, DEAD, None)
        for name in MAPS:
            cells[name] = cleared
            for key, value in getattr(row, name).items():
                cells[name, key] = (timestamp, LIVE, value)
    return Partition(cells)


def deleted_row(timestamp: int) -> Partition:
    return one_cell(_ROW_DELETION, None, timestamp)


def intent_cells(intent: bytes, type_name: str | None, timestamp: int) -> Partition:
    cells: dict[Any, Cell] = {"intent": (timestamp, LIVE, intent)}
    if type_name is not None:
        cells["type"] = (timestamp, LIVE, type_name)
    return Partition(cells)
