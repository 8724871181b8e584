"""Deadlines: from its own on, a row is absent to readers. To the protocol it is a row until it is deleted.

A deadline is in microseconds since the epoch, and 0 is never. In a draft, a negative one is a length of life,
which the commit counts from its own time.
"""

from __future__ import annotations

from msgspec import structs

from cassorm.protocol.cells import Meta, deadline_in
from cassorm.store.requests import Key, Row

MARGIN = 15 * 60
"""The seconds for which the store keeps a cell past its deadline, for slow commits and wrong clocks."""


def deadline_of(row: Row | None) -> int:
    return 0 if row is None else deadline_in(row.meta)


def with_deadline(draft: Row, deadline: int) -> Row:
    if deadline == deadline_in(draft.meta):
        return draft
    return structs.replace(draft, meta=structs.replace(Meta.of(draft), deadline=deadline).pack())


def has_run_out(row: Row, now: int) -> bool:
    return 0 < deadline_in(row.meta) <= now


def living(rows: dict[Key, Row], now: int) -> dict[Key, Row]:
    """`now` is from before the rows were read: later, a life may have been lengthened in between."""
    for row in rows.values():
        if deadline_in(row.meta):
            return {key: row for key, row in rows.items() if not has_run_out(row, now)}
    return rows


def lengthens(old: Row | None, new: Row | None) -> bool:
    before = deadline_of(old)
    return bool(before) and new is not None and not 0 < deadline_of(new) <= before


def ttl_until(deadline: int, now: int) -> int:
    """A write that arrives late or twice stays longer, but the deadline in it is the same."""
    return deadline and max(deadline - now, 0) // 1_000_000 + MARGIN
