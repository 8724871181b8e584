"""What a transaction reads through: rows by key, index ranges, and whole types."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from cassorm.protocol.client import Client
from cassorm.protocol.ranges import IndexRange, Walk
from cassorm.protocol.settle import Contender, read_rows, settle
from cassorm.protocol.steps import Steps
from cassorm.store.requests import Key, Row, Scan


class Reader:
    """Gives committed states only. With a `contender`, it settles undecided intents as a writer would."""

    def __init__(self, client: Client, contender: Contender | None = None) -> None:
        self.client = client
        self._contender = contender

    def rows(self, keys: Sequence[Key]) -> Steps[dict[Key, Row]]:
        if not self.client.catalog.loaded:
            yield from self.client.catalog.load()
        return (yield from read_rows(self.client, keys, self._contender))

    def walk(self, span: IndexRange) -> Walk:
        """The indexes must be built, by a catalog within its lease."""
        return Walk(self.client, span, self._contender)

    def scan(
        self, type_names: Sequence[str], keep: Callable[[Row], object] | None, parts: int = 1
    ) -> TypeScan:
        """The rows of these types that `keep` accepts, in no order, reading `parts` ranges side by side."""
        return TypeScan(self.client, type_names, keep, parts, self._contender)

    def stretch(
        self, type_name: str, first: int, last: int, about: int
    ) -> Steps[tuple[list[tuple[int, Row]], int]]:
        """All the rows of a type, with their positions, from `first` up to the position that is returned.

        That is `last`, or an earlier one if there are `about` so many rows before it.
        """
        found: list[tuple[int, Row]] = []
        cursor = None
        while True:
            page, cursor = yield from self.client.ask(Scan(type_name, about, cursor, span=(first, last)))
            found += page
            if cursor is None:
                break
            if len(found) >= about and found[0][0] < found[-1][0]:
                last = found[-1][0] - 1  # More keys may share the latest position.
                found = [each for each in found if each[0] <= last]
                break
        if any(row.intent is not None or row.version is None for _, row in found):
            states = yield from settle(self.client, [row for _, row in found], self._contender)
            found = [(position, states[row.key]) for position, row in found if row.key in states]
        return [each for each in found if each[1].type == type_name], last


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
    ) -> None:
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
            found += rows if self._keep is None else filter(self._keep, rows)
            if cursor is None:
                del self._cursors[scan.type, scan.part]
            else:
                self._cursors[scan.type, scan.part] = cursor
        return found
