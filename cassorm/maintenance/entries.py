"""Judge index entries by their rows."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct, structs

from cassorm.exc import CorruptData
from cassorm.maintenance.backfill import Backfill
from cassorm.maintenance.job import Job, damage_in
from cassorm.model.mapping.mapper import Mapper
from cassorm.protocol.cells import birth_of, unpack_row
from cassorm.protocol.deadlines import deadline_of
from cassorm.protocol.indexes.entries import STATE_HEAD, SURE, split_deadline, truth_about, written_at
from cassorm.protocol.layout import ID_BYTES, IndexLayout, Place, birth_in, id_in
from cassorm.protocol.steps import Steps
from cassorm.protocol.upgrades import as_stored
from cassorm.store.requests import DeleteEntry, Mutation, Row, Slice

Stored = tuple[bytes, bytes, bytes]
"""An entry's partition, key and state."""

Indexes = Mapping[bytes, tuple[Mapper, IndexLayout]]


class Suspect(Struct):
    """An entry, and the row of its birth if that was there afterwards."""

    mapper: Mapper
    index: IndexLayout
    place: Place
    state: bytes
    id: str
    row: Row | None


def states_at(job: Job, places: Iterable[Place]) -> Steps[list[bytes | None]]:
    wave = [Slice([partition], key, key + b"\0", 1) for partition, key in places]
    replies = (yield from job.client.ask_all(wave)) if wave else []
    return [next((state for entries in reply.values() for _, state in entries), None) for reply in replies]


def judge(job: Job, indexes: Indexes, page: Sequence[Stored]) -> Steps[tuple[list[Suspect], list[Suspect]]]:
    """Of the entries just read that belong to these indexes: the sure ones that are wrong, and the unsure."""
    suspects = [
        Suspect(*indexes[partition[:ID_BYTES]], (partition, key), state, id_in(key), None)
        for partition, key, state in page
        if partition[:ID_BYTES] in indexes
    ]
    rows = yield from job.read({each.id for each in suspects})
    wrong: list[Suspect] = []
    unsure: list[Suspect] = []
    for each in suspects:
        row = rows.get(each.id)
        if row and damage_in(row):
            continue
        if row and row.type == each.mapper.type_name and birth_of(row) == birth_in(each.place[1]):
            each.row = row
        state, deadline = split_deadline(each.state)
        if each.row is None and 0 < deadline <= job.client.microseconds():
            continue
        with contextlib.suppress(CorruptData):  # the row is at fault, not the entry
            if not (sure := state.startswith(SURE)) or not _is_borne_out(each):
                if each.row:
                    _demand_writable(each.mapper, each.row)
                (wrong if sure else unsure).append(each)
    # A commit marks an entry before it changes the row. So one that is still as it was has no excuse.
    again = yield from states_at(job, [each.place for each in wrong])
    return [each for each, state in zip(wrong, again, strict=True) if state == each.state], unsure


def _demand_writable(mapper: Mapper, row: Row) -> None:
    """Raises `CorruptData` where any commit of the row would."""
    for index in mapper.layout.indexes:
        index.places(row)
    for constraint in mapper.layout.constraints:
        constraint.claim_of(row)


def _is_borne_out(entry: Suspect) -> bool:
    state, deadline = split_deadline(entry.state)
    row, image = entry.row, state[STATE_HEAD:]
    if row is None or deadline != deadline_of(row) or entry.place not in entry.index.places(row):
        return False
    try:
        return not image or structs.replace(unpack_row(entry.id, image), meta=row.meta) == as_stored(row)
    except CorruptData:
        return False


def correct(job: Job, entries: Sequence[Suspect]) -> Steps[None]:
    """Make the entries tell the truth. Those that have no row are deleted."""
    # A deletion at the entry's own time wins over that write, and over no later one.
    writes: list[Mutation] = [
        DeleteEntry(*each.place, written_at(each.state)) for each in entries if each.row is None
    ]
    rows = {each.id: each.row for each in entries if each.row}
    for mapper, group in job.by_mapper(rows.values()).items():
        ours = [each for each in entries if each.mapper is mapper and each.row]
        done = yield from Backfill(job, mapper, {each.index.id for each in ours}).run(group)
        writes += [
            truth_about(each.index, each.place, done[each.id], False, job.client.microseconds())
            for each in ours
            if each.id in done and each.place not in each.index.places(done[each.id])
        ]
    yield from job.client.write(writes)
