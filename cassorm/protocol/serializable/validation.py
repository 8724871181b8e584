"""Remember what a transaction read, and show that all of it held at one instant of its commit.

That instant lies between two passes over its searches, made while the commit holds the rows that it writes.
Each of two rival commits sets its intents and marks before it validates, so at least one meets the other's.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from cassorm.exc import Conflict
from cassorm.protocol.cells import edition_of
from cassorm.protocol.client import Client
from cassorm.protocol.commits.transaction import Validate, reserve
from cassorm.protocol.indexes.departures import read_traces, watch_keys
from cassorm.protocol.indexes.walk import IndexRange, Walk
from cassorm.protocol.reader import Reader, TypeScan
from cassorm.protocol.recovery.settle import Contender
from cassorm.protocol.serializable.searches import (
    RecordedScan,
    RecordedStretch,
    RecordedWalk,
    Restless,
    Search,
    changed,
)
from cassorm.protocol.steps import Steps, gather
from cassorm.store.requests import Key, Row


class RecordingReader(Reader):
    def __init__(self, client: Client) -> None:
        super().__init__(client)
        self._editions: dict[Key, object] = {}
        self._changed: Key | None = None  # a row that was seen in two editions
        self._searches: list[Search] = []

    def saw(self, key: Key, row: Row | None) -> None:
        edition = edition_of(row)
        if self._editions.setdefault(key, edition) != edition:
            self._changed = key

    def rows(self, keys: Sequence[Key]) -> Steps[dict[Key, Row]]:
        found = yield from super().rows(keys)
        for key in keys:
            self.saw(key, found.get(key))
        return found

    def walk(self, span: IndexRange) -> Walk:
        self._searches.append(walk := RecordedWalk(self.client, span, self.saw))
        return walk

    def scan(
        self, type_names: Sequence[str], keep: Callable[[Row], object] | None, parts: int = 1
    ) -> TypeScan:
        self._searches.append(scan := RecordedScan(self.client, type_names, keep, parts, self.saw))
        return scan

    def stretch(
        self, type_name: str, first: int, last: int, about: int
    ) -> Steps[tuple[list[tuple[int, Row]], int]]:
        found, last = yield from super().stretch(type_name, first, last, about)
        for _, row in found:
            self.saw(row.key, row)
        self._searches.append(RecordedStretch(type_name, first, last, {row.key for _, row in found}))
        return found, last

    def validation(self, written: Collection[tuple[Key, Row | None]]) -> Validate | None:
        """What a commit must check besides the bases, given here, of the rows that it writes."""
        for key, old in written:
            if key in self._editions:
                self.saw(key, old)
        if self._changed is not None:
            raise changed(self._changed)
        keys = {key for key, _ in written}
        only_read = [key for key in self._editions if key not in keys]
        if not only_read and not self._searches:
            return None
        absent = [key for key in only_read if self._editions[key] is None]
        present = [key for key in only_read if self._editions[key] is not None]

        def validate(contender: Contender) -> Steps[None]:
            reader = Reader(self.client, contender, self.client.microseconds())
            contender.validating = True
            try:
                if self._searches or len(absent) > 1:
                    yield from self._recheck_absences(reader, absent, contender.age)
                else:  # the one read is the instant
                    yield from self._recheck(reader, absent)
                # An edition never returns: read last, it is known to have held at that instant.
                yield from self._recheck(reader, present)
            finally:
                contender.validating = False

        return validate

    def _recheck_absences(self, reader: Reader, absent: Sequence[Key], age: int) -> Steps[None]:
        try:
            return (yield from self._look_twice(reader, absent))
        except Restless as restless:
            # A hot row would otherwise keep every scan of its type from committing.
            reservation = yield from reserve(self.client, restless.ids, age)
        try:
            yield from self._look_twice(reader, absent)
        finally:
            if reservation:
                self.client.defer(reservation.withdraw())

    def _look_twice(self, reader: Reader, absent: Sequence[Key]) -> Steps[None]:
        """What was there between the passes but at neither has left a trace, or skipped a version.

        Its removal read a state that was committed after the first pass began, and took effect before the
        second ended. So the trace was written between the two readings of the traces.
        """
        client = self.client
        watches = [watch_keys(absent), *(watch for search in self._searches for watch in search.watches())]
        started = client.monotonic()
        before = yield from read_traces(client, watches)
        for first in (True, False):
            passes = [search.recheck(reader, first) for search in self._searches]
            yield from gather([self._recheck(reader, absent), *passes])
        if not (yield from read_traces(client, watches)) <= before:
            raise changed(None)
        # The other half of a trace's life allows for the servers' clocks.
        if client.monotonic() - started > (allowed := min(watch.life for watch in watches) / 2):
            raise Conflict(
                f"Checking this transaction's queries took over {allowed:g} s. Nothing was stored. "
                "Run the transaction again, and let it read less if this recurs."
            )

    def _recheck(self, reader: Reader, keys: Sequence[Key]) -> Steps[None]:
        found = yield from reader.rows(keys)
        for key in keys:
            if edition_of(found.get(key)) != self._editions[key]:
                raise changed(key)
