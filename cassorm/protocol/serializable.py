"""Remember what a transaction read, and read it again while its commit holds the rows that it writes.

Each of two rival commits sets its intents and marks before it validates, so at least one meets the other's.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from msgspec import Struct, structs

from cassorm.exc import Conflict
from cassorm.protocol.cells import edition_of
from cassorm.protocol.client import WAVE_SIZE, Client
from cassorm.protocol.layout import Place
from cassorm.protocol.ranges import Hit, IndexRange, Walk
from cassorm.protocol.reader import Reader, TypeScan
from cassorm.protocol.settle import Contender
from cassorm.protocol.steps import Steps, gather
from cassorm.protocol.transaction import Validate
from cassorm.store.requests import Key, Row


class RecordingReader(Reader):
    def __init__(self, client: Client) -> None:
        super().__init__(client)
        self._editions: dict[Key, object] = {}
        self._changed: Key | None = None  # a row that was seen in two editions
        self._searches: list[_RecordedWalk | _RecordedScan | _RecordedStretch] = []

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
        self._searches.append(walk := _RecordedWalk(self, span))
        return walk

    def scan(
        self, type_names: Sequence[str], keep: Callable[[Row], object] | None, parts: int = 1
    ) -> TypeScan:
        self._searches.append(scan := _RecordedScan(self, type_names, keep, parts))
        return scan

    def stretch(
        self, type_name: str, first: int, last: int, about: int
    ) -> Steps[tuple[list[tuple[int, Row]], int]]:
        found, last = yield from super().stretch(type_name, first, last, about)
        for _, row in found:
            self.saw(row.key, row)
        self._searches.append(_RecordedStretch(type_name, first, last, {row.key for _, row in found}))
        return found, last

    def validation(self, written: Collection[tuple[Key, Row | None]]) -> Validate | None:
        """What a commit must check besides the bases, given here, of the rows that it writes."""
        for key, old in written:
            if key in self._editions:
                self.saw(key, old)
        if self._changed is not None:
            raise _changed(self._changed)
        keys = {key for key, _ in written}
        only_read = [key for key in self._editions if key not in keys]
        if not only_read and not self._searches:
            return None
        absent = [key for key in only_read if self._editions[key] is None]
        present = [key for key in only_read if self._editions[key] is not None]

        def validate(contender: Contender) -> Steps[None]:
            reader = Reader(self.client, contender)
            contender.validating = True
            try:
                # An absence is known only as it is read, so a commit that takes one row out and puts another
                # in can slip through a pass. To slip through both, a second must follow as well timed.
                for _ in range(2):
                    yield from gather(
                        [self._recheck(reader, absent), *(s.recheck(reader) for s in self._searches)]
                    )
                # An edition never returns: read last, it is known to have held throughout those passes.
                yield from self._recheck(reader, present)
            finally:
                contender.validating = False

        return validate

    def _recheck(self, reader: Reader, keys: Sequence[Key]) -> Steps[None]:
        found = yield from reader.rows(keys)
        for key in keys:
            if edition_of(found.get(key)) != self._editions[key]:
                raise _changed(key)


class _RecordedWalk(Walk):
    def __init__(self, reader: RecordingReader, span: IndexRange) -> None:
        super().__init__(reader.client, span, None)
        self._reader = reader
        self._seen: set[Place] = set()
        self._last: bytes | None = None

    def next(self, limit: int, *, rows: bool = True, images: bool = True) -> Steps[list[Hit]]:
        hits = yield from super().next(limit, rows=rows, images=images)
        for hit in hits:
            self._seen.add((hit.partition, hit.key))
            self._last = hit.key
            if rows:
                self._reader.saw(hit.id, hit.row)
        return hits

    def recheck(self, reader: Reader) -> Steps[None]:
        """Only as far as the walk went: what lies beyond a limit was not read."""
        span = self._span
        if not self.done:
            if self._last is None:
                return
            bound = {"start": self._last} if span.reverse else {"end": self._last + b"\0"}
            span = structs.replace(span, **bound)
        walk, places, keys = reader.walk(span), set(), {key for _, key in self._seen}
        while not walk.done:
            for hit in (yield from walk.next(WAVE_SIZE, rows=False)):
                if hit.key not in keys:
                    raise _changed(hit.id)
                places.add((hit.partition, hit.key))
        if not self._seen <= places:
            raise _changed(None)


class _RecordedScan(TypeScan):
    def __init__(
        self,
        reader: RecordingReader,
        type_names: Sequence[str],
        keep: Callable[[Row], object] | None,
        parts: int,
    ) -> None:
        super().__init__(reader.client, type_names, keep, parts, None)
        self._reader, self._type_names = reader, type_names
        self._seen: set[Key] = set()

    def next(self, limit: int) -> Steps[list[Row]]:
        rows = yield from super().next(limit)
        for row in rows:
            self._seen.add(row.key)
            self._reader.saw(row.key, row)
        return rows

    def recheck(self, reader: Reader) -> Steps[None]:
        """A scan has no order, so one that stopped early depends only on the rows that it gave."""
        scan = reader.scan(self._type_names, self._keep, self._parts)
        while self.done and not scan.done:
            for row in (yield from scan.next(WAVE_SIZE)):
                if row.key not in self._seen:
                    raise _changed(row.key)


class _RecordedStretch(Struct):
    type_name: str
    first: int
    last: int
    seen: set[Key]

    def recheck(self, reader: Reader) -> Steps[None]:
        reached = self.first - 1
        while reached < self.last:
            found, reached = yield from reader.stretch(self.type_name, reached + 1, self.last, WAVE_SIZE)
            for _, row in found:
                if row.key not in self.seen:
                    raise _changed(row.key)


def _changed(key: Key | None) -> Conflict:
    subject = repr(key) if isinstance(key, str) else "the result of a query"
    return Conflict(
        f"Someone else changed {subject}, on which this transaction's reads depend. Nothing was stored. "
        "Run the transaction again.",
        [key] if isinstance(key, str) else [],
    )
