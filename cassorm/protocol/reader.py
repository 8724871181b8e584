"""What a transaction reads through: rows by key, index ranges, and whole types."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from cassorm.protocol.client import WAVE_SIZE, Client
from cassorm.protocol.deadlines import has_run_out, living
from cassorm.protocol.indexes.walk import IndexRange, Walk
from cassorm.protocol.recovery.settle import Contender, read_rows, settle
from cassorm.protocol.steps import Steps
from cassorm.store.requests import Key, Row, Scan


class Reader:
    """Gives committed states only. With a `contender`, it settles undecided intents as a writer would.

    It leaves out what has run out by `instant`, or else by the start of each read, walk or scan.
    """

    def __init__(
        self, client: Client, contender: Contender | None = None, instant: int | None = None
    ) -> None:
        self.client = client
        self._contender, self._instant = contender, instant

    @property
    def now(self) -> int:
        return self._instant or self.client.microseconds()

    def rows(self, keys: Sequence[Key]) -> Steps[dict[Key, Row]]:
        if not self.client.catalog.loaded:
            yield from self.client.catalog.load()
        now = self.now
        return living((yield from read_rows(self.client, keys, self._contender)), now)

    def walk(self, span: IndexRange) -> Walk:
        """The indexes must be built, by a catalog within its lease."""
        return Walk(self.client, span, self._contender, self.now)

    def scan(
        self, type_names: Sequence[str], keep: Callable[[Row], object] | None, parts: int = 1
    ) -> TypeScan:
        """The rows of these types that `keep` accepts, in no order, reading `parts` ranges side by side."""
        return TypeScan(self.client, type_names, keep, parts, self._contender, self.now)

    def stretch(
        self, type_name: str, first: int, last: int, about: int
    ) -> Steps[tuple[list[tuple[int, Row]], int]]:
        """All the rows of a type, with their positions, from `first` up to the position that is returned.

        That is `last`, or an earlier one if there are `about` so many rows before it.
        """
        found: list[tuple[int, Row]] = []
        cursor, now, limit = None, self.now, about
        while True:
            page, cursor = yield from self.client.ask(Scan(type_name, limit, cursor, span=(first, last)))
            found += [each for each in page if each[1].intent is not None or not has_run_out(each[1], now)]
            limit = max(about, min(2 * limit, WAVE_SIZE))
            if cursor is None:
                break
            if len(found) >= about and found[0][0] < found[-1][0]:
                last = found[-1][0] - 1  # More keys may share the latest position.
                found = [each for each in found if each[0] <= last]
                break
        if any(row.intent is not None or row.version is None for _, row in found):
            states = yield from settle(self.client, [row for _, row in found], self._contender)
            found = [(position, states[row.key]) for position, row in found if row.key in states]
        return [each for each in found if each[1].type == type_name and not has_run_out(each[1], now)], last


class TypeScan:
    eager = False
    """Set it if the scan will be read to its end without delay."""

    def __init__(
        self,
        client: Client,
        type_names: Sequence[str],
        keep: Callable[[Row], object] | None,
        parts: int,
        contender: Contender | None,
        now: int | None = None,
    ) -> None:
        self._now = now or client.microseconds()
        self._client, self._keep, self._parts, self._contender = client, keep, parts, contender
        self._cursors: dict[tuple[str, int], bytes | None] = {
            (name, part): None for name in type_names for part in range(parts)
        }

    @property
    def done(self) -> bool:
        return not self._cursors

    def next(self, limit: int) -> Steps[list[Row]]:
        """Look at about `limit` more rows, and return those kept. Only `done` tells the end."""
        each = -(-limit // max(len(self._cursors), 1))
        wave = [
            Scan(name, each, cursor, part, self._parts, eager=self.eager)
            for (name, part), cursor in self._cursors.items()
        ]
        found: list[Row] = []
        for scan, (rows, cursor) in zip(wave, (yield from self._client.ask_all(wave)), strict=True):
            if any(row.intent is not None or row.version is None for row in rows):
                states = yield from settle(self._client, rows, self._contender)
                rows = [row for row in states.values() if row.type == scan.type]
            rows = [row for row in rows if not has_run_out(row, self._now)]
            found += rows if self._keep is None else filter(self._keep, rows)
            if cursor is None:
                del self._cursors[scan.type, scan.part]
            else:
                self._cursors[scan.type, scan.part] = cursor
        return found
