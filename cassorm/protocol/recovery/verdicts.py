"""What became of a joint commit. It is stored if and only if each of its deciding rows took its intent."""

from __future__ import annotations

from cassorm.protocol.cells import Decider, Intent, decider_of
from cassorm.protocol.client import Client
from cassorm.protocol.steps import Steps
from cassorm.store.requests import KeepRecord, Key, ReadRecords, ReadRows, Row


def verdict(client: Client, transaction: bytes, deciders: list[Decider]) -> Steps[bool | Row]:
    """The outcome; or, while there is none, a row that may still take its intent."""
    rows = yield from _untorn(client, [key for key, _ in deciders])
    undecided = None
    for decider in deciders:
        row = rows.get(decider[0])
        intent = Intent.of(row) if row and row.intent else None
        if row is None or _is_past(row, intent, decider, transaction):
            # The intent was applied, which happens only after the record is kept; or else it never will be.
            outcomes: dict[bytes, bool] = yield from client.ask(ReadRecords([transaction]))
            return outcomes.get(transaction, False)
        if intent is None or intent.transaction != transaction:
            undecided = row
    if undecided:
        return undecided
    yield from client.write([KeepRecord(transaction)])
    return True


def _is_past(row: Row, intent: Intent | None, decider: Decider, transaction: bytes) -> bool:
    state = intent.present(row) if intent else row
    if state is None or state.version is None or decider_of(state) != decider:
        return True
    # However another joint commit ends, it moves the row. So two that each hold the other's row both fail.
    return bool(intent and intent.deciders and intent.transaction != transaction and intent.meta == row.meta)


def _untorn(client: Client, keys: list[Key]) -> Steps[dict[Key, Row]]:
    """One read can pair a later intent with the old state, and so hide the intent that came between."""
    rows: dict[Key, Row] = {}
    while keys:
        found: dict[Key, Row] = yield from client.ask(ReadRows(keys))
        earlier = {key: rows.pop(key).intent for key in keys if key in rows}
        rows |= found
        keys = [
            key
            for key, row in found.items()
            if row.intent is not None and row.intent != earlier.get(key) and Intent.of(row).meta != row.meta
        ]
    return rows
