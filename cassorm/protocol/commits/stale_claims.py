"""Stale claims: those whose owner lost the value to a writer that did not keep the constraint."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Sequence

from cassorm.exc import CommitUnknown, CorruptData
from cassorm.protocol.cells import base_of
from cassorm.protocol.client import Client
from cassorm.protocol.commits.changes import Change, EntityChange
from cassorm.protocol.commits.transaction import transact
from cassorm.protocol.deadlines import deadline_of
from cassorm.protocol.layout import ConstraintLayout
from cassorm.protocol.recovery.settle import Contender, new_age, read_rows
from cassorm.protocol.steps import Steps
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
    for change in changes:
        for constraint in change.layout.constraints:
            if constraint.id not in client.catalog.built(change.layout.type_name):
                key = constraint.claim_of(change.draft)
                retimed = deadline_of(change.draft) != deadline_of(change.old)
                if key is not None and (retimed or key != constraint.claim_of(change.old)):
                    wanted[key] = constraint

    def holds(owner: Row, key: bytes) -> bool:
        try:
            return wanted[key].claim_of(owner) == key
        except CorruptData:
            return False  # it has no such value to read

    if wanted:
        with contextlib.suppress(CommitUnknown):  # the commit itself will settle what is in doubt
            yield from release_if_stale(client, wanted, holds)
