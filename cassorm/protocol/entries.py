"""The two writes that keep an index: marking entries unsure, and telling the truth about them.

An entry's state is a kind, the timestamp of its write and, if sure and covering, the row's image.
"""

from __future__ import annotations

from collections.abc import Collection

from cassorm.protocol.cells import Meta, pack_row
from cassorm.protocol.departures import entry_trace
from cassorm.protocol.layout import IndexLayout, Layout, Place
from cassorm.store.requests import DeleteEntry, Mutation, PutEntry, Row

UNSURE, SURE = b"?", b"!"
STATE_HEAD = 9

MAX_IMAGE_BYTES = 16 * 1024
"""A covering entry holds no image of a larger row, so that a slice stays small; readers fetch the row."""


def sure_state(index: IndexLayout, row: Row, tick: int) -> bytes:
    image = pack_row(row) if index.covering else b""
    return SURE + tick.to_bytes(8) + (image if len(image) <= MAX_IMAGE_BYTES else b"")


def written_at(state: bytes) -> int:
    return int.from_bytes(state[1:STATE_HEAD])


def truth_about(index: IndexLayout, place: Place, row: Row, has_entry: bool) -> Mutation:
    """Safe for anyone, in any order, once this version of the row is on a quorum."""
    tick = Meta.of(row).tick
    return PutEntry(*place, sure_state(index, row, tick), tick) if has_entry else DeleteEntry(*place, tick)


class EntryChanges:
    """The entries that one change of a row adds, removes or alters."""

    def __init__(self, layout: Layout, old: Row | None, new: Row | None, tick: int) -> None:
        self._new, self._tick, self._is_insert = new, tick, old is None
        self._marked_at = tick - 1 if old is None else Meta.of(old).tick + 1
        self._changes: list[tuple[IndexLayout, Collection[Place], Collection[Place]]] = []
        for index in layout.indexes:
            before = dict.fromkeys(index.places(old)) if old else {}
            after = dict.fromkeys(index.places(new)) if new else {}
            written = after if index.covering or not before else [at for at in after if at not in before]
            self._changes.append((index, written, [at for at in before if at not in after]))

    def marks(self) -> list[Mutation]:
        """These must be acknowledged before the commit point."""
        state = UNSURE + self._marked_at.to_bytes(8)
        marks: list[Mutation] = []
        for _, written, removed in self._changes:
            marks += [PutEntry(*place, state, self._marked_at) for place in (*written, *removed)]
            if removed:
                marks += [entry_trace(place, self._marked_at) for place in removed]
        return marks

    def truths(self, built: Collection[bytes]) -> list[Mutation]:
        mutations: list[Mutation] = []
        for index, written, removed in self._changes:
            # Until an index is built, code that does not know it may change the row and leave a sure entry.
            if written and self._new and index.id in built:
                state = sure_state(index, self._new, self._tick)
                mutations += [PutEntry(*place, state, self._tick) for place in written]
            mutations += [DeleteEntry(*place, self._tick) for place in removed]
        return mutations

    def retractions(self) -> list[Mutation]:
        """For a change that will never be stored. No row has an insert's birth, so no reader can do this."""
        if not self._is_insert:
            return []
        return [DeleteEntry(*place, self._tick) for _, written, _ in self._changes for place in written]
