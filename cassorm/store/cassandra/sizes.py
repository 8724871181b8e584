"""How many rows to ask for at once. Cassandra limits an answer by rows only, and a row may hold megabytes."""

from __future__ import annotations

from collections import defaultdict

ANSWER_BYTES = 2 * 1024 * 1024
_UNKNOWN_ROW_BYTES = ANSWER_BYTES // 8


class RowSize:
    """A guess that starts high, rises at once and falls by steps."""

    def __init__(self) -> None:
        self.bytes = _UNKNOWN_ROW_BYTES

    def rows(self, most: int) -> int:
        return max(1, min(most, ANSWER_BYTES // self.bytes))

    def saw(self, answer_bytes: int, rows: int) -> None:
        self.bytes = max(answer_bytes // (rows or 1), self.bytes // 16, 1)

    def at_least(self, row_bytes: int) -> None:
        self.bytes = max(self.bytes, row_bytes)

    def too_many(self, rows: int) -> None:
        self.at_least(4 * ANSWER_BYTES // rows)


class RowSizes:
    def __init__(self) -> None:
        self.entities = RowSize()
        self.claims = RowSize()
        self.by_type: defaultdict[str, RowSize] = defaultdict(RowSize)
        self.by_table: defaultdict[str, RowSize] = defaultdict(RowSize)
