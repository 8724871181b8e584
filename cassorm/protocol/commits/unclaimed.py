"""Keep values unique after an upgrade step has altered them, until every row has its new claim."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Sequence

from cassorm.exc import CorruptData
from cassorm.protocol.catalog.succession import inherited, replaces_constraint, succeeded
from cassorm.protocol.client import WAVE_SIZE, Client
from cassorm.protocol.commits.changes import EntityChange, value_taken
from cassorm.protocol.layout import ConstraintLayout, Layout
from cassorm.protocol.reader import Reader
from cassorm.protocol.steps import Steps
from cassorm.store.requests import Key, Row


class Rewrite(EntityChange):
    """Part of a pass that gives every row its claims, and so meets each duplicate without a search."""

    __slots__ = ()


def refuse_unclaimed(
    client: Client, changes: Sequence[EntityChange], layouts: Sequence[Layout]
) -> Steps[None]:
    """Scan for the values that these changes take. Rival commits are kept apart by the claims, as ever."""
    for layout in layouts:
        for constraint in layout.constraints:
            if constraint.sharers and (types := _lacking_claims(client, constraint.id, constraint.sharers())):
                wanted = {
                    claim
                    for change in changes
                    if change.layout is layout and type(change) is not Rewrite
                    if (claim := constraint.claim_of(change.draft))
                    and claim != constraint.claim_of(change.old)
                }
                for name in types if wanted else ():
                    yield from _search(client, name, constraint, wanted, {change.key for change in changes})


def _lacking_claims(client: Client, id: bytes, sharers: Sequence[Layout]) -> list[str]:
    names: list[str] = []
    for layout in sharers:
        known = inherited(layout, client.catalog.types)
        if not (id in known and known[id].built) and replaces_constraint(succeeded(layout, known)):
            names += layout.stored_as
    return names


def _search(
    client: Client,
    name: str,
    constraint: ConstraintLayout,
    wanted: Collection[bytes],
    changed: Collection[Key],
) -> Steps[None]:
    def has_one(row: Row) -> bool:
        with contextlib.suppress(CorruptData):  # it has no such value to read
            return row.key not in changed and constraint.claim_of(row) in wanted
        return False

    scan = Reader(client).scan([name], has_one)
    while not scan.done:
        if rows := (yield from scan.next(WAVE_SIZE)):
            raise value_taken(constraint.name, rows[0].key)
