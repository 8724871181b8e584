"""Delete rows that are past their deadlines, by an ordinary commit.

An id or a value is never just taken over. Its holder is deleted first, so that whatever any clock says,
nobody can see both entities or lengthen the old one's life.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence

from cassorm.exc import CommitUnknown, Conflict
from cassorm.protocol.cells import base_of
from cassorm.protocol.client import Client
from cassorm.protocol.commits.changes import Change
from cassorm.protocol.commits.transaction import transact
from cassorm.protocol.deadlines import has_run_out
from cassorm.protocol.layout import Layout
from cassorm.protocol.recovery.settle import Contender, read_rows
from cassorm.protocol.steps import Steps
from cassorm.store.requests import Row


class _Reaping(Change):
    def rebase(self, current: Row | None) -> None:
        if current is not None and base_of(current) != base_of(self.old):
            raise Conflict("The row has moved, and may have a later deadline.")
        self.old = current


def reap(client: Client, rows: Sequence[Row], layouts: Iterable[Layout], age: int) -> Steps[bool]:
    """Delete these rows and claims, which have run out, and the claims' owners. Tells whether it surely did.

    The entries of a type that is not among `layouts` are left to run out by themselves.
    """
    contender, now = Contender(age), client.microseconds()
    owners = yield from read_rows(client, list(dict.fromkeys([row.owner for row in rows if row.owner])))
    doomed = {row.key: row for row in (*rows, *owners.values()) if has_run_out(row, now)}
    known: dict[str | None, Layout] = {layout.type_name: layout for layout in layouts}
    changes = [_Reaping(key, row, None, known.get(row.type) or Layout("")) for key, row in doomed.items()]
    with contextlib.suppress(Conflict, CommitUnknown):
        yield from transact(client, changes, (), contender, None, None)
        return True
    return False


def clear_obstacles(client: Client, changes: Sequence[Change], age: int) -> Steps[bool]:
    """Reap what has refused these changes, if it has run out. Tells whether they should be tried again."""
    now, obstacles = client.microseconds(), []
    for change in changes:
        if change.obstacle is not None:
            if has_run_out(change.obstacle, now):
                obstacles.append(change.obstacle)
            change.obstacle, change.trusted = None, False  # its refusal stands until it is judged again
    if obstacles:
        yield from reap(client, obstacles, [change.layout for change in changes], age)
    return bool(obstacles)
