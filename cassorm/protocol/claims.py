"""Stale claims: those whose owner lost the value to a writer that did not keep the constraint."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Sequence

from cassorm.exc import CommitUnknown, CorruptData
from cassorm.protocol.cells import base_of
from cassorm.protocol.changes import Change, EntityChange, value_taken
from cassorm.protocol.client import WAVE_SIZE, Client
from cassorm.protocol.layout import ConstraintLayout
from cassorm.protocol.reader import Reader
from cassorm.protocol.settle import Contender, new_age, read_rows
from cassorm.protocol.steps import Steps
from cassorm.protocol.succession import replaces_constraint
from cassorm.protocol.transaction import transact
from cassorm.store.requests import Key, Row


class _Release(Change):
    def rebase(self, current: Row | None) -> None:
        if base_of(current) != base_of(self.old):
            self.old = self.draft = current


def release(client: Client, claims: Sequence[Row]) -> Steps[None]:
    """Delete claims that were read before their owners were found not to have the values.

    One that has moved since is left: a commit that gives an entity a value always rewrites its claim.
    """
    if claims:
        changes = [_Release(claim.key, claim, None) for claim in claims]
        yield from transact(client, changes, (), Contender(new_age(client)), None, None)


def release_if_stale(
    client: Client, keys: Collection[Key], holds: Callable[[Row, bytes], bool]
) -> Steps[list[Row]]:
    """Free these claims unless `holds(owner, key)`. Returns those that are rightly held."""
    claims = (yield from read_rows(client, list(keys))).values()
    owners = yield from read_rows(client, [claim.owner for claim in claims if claim.owner])
    held = {each.key: each for each in claims if each.owner in owners and holds(owners[each.owner], each.key)}
    yield from release(client, [claim for claim in claims if claim.key not in held])
    return list(held.values())


def clear_the_way(client: Client, changes: Sequence[EntityChange]) -> Steps[None]:
    """Until a constraint is built, a claim on one of its values proves nothing, and must block nobody."""
    wanted: dict[Key, ConstraintLayout] = {}
    replacing: dict[bytes, ConstraintLayout] = {}
    for change in changes:
        for constraint in change.layout.constraints:
            if constraint.id not in client.catalog.built(change.layout.type_name):
                key = constraint.claim_of(change.draft)
                if key is not None and key != constraint.claim_of(change.old):
                    wanted[key] = constraint
                    if constraint.sharers and replaces_constraint(
                        client.catalog.types[change.layout.type_name]
                    ):
                        replacing[constraint.id] = constraint

    def holds(owner: Row, key: bytes) -> bool:
        try:
            return wanted[key].claim_of(owner) == key
        except CorruptData:
            return False  # it has no such value to read

    if wanted:
        with contextlib.suppress(CommitUnknown):  # the commit itself will settle what is in doubt
            yield from release_if_stale(client, wanted, holds)
    for constraint in replacing.values():
        yield from _refuse_unclaimed(client, constraint, wanted, {change.key for change in changes})


def _refuse_unclaimed(
    client: Client, constraint: ConstraintLayout, wanted: Collection[Key], changed: Collection[Key]
) -> Steps[None]:
    """A step has altered the values, and the older rows have no claims on them yet. They are unique still."""

    def has_one(row: Row) -> bool:
        with contextlib.suppress(CorruptData):
            return row.key not in changed and constraint.claim_of(row) in wanted
        return False

    for name in constraint.sharers() if constraint.sharers else ():
        scan = Reader(client).scan([name], has_one)
        while not scan.done:
            for row in (yield from scan.next(WAVE_SIZE)):
                raise value_taken(constraint.name, row.key)
