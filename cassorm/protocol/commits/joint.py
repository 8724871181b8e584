"""The commit of a few rows by one wave of conditional writes, which together are its commit point.

Each intent lists the rows that decide: those that exist already. Whoever meets one finds the outcome from
them, so the caller waits for no record and no apply. A joint commit waits for nobody, and is tried only once.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cassorm.exc import CassormError
from cassorm.protocol.cells import decider_of
from cassorm.protocol.client import Client
from cassorm.protocol.commits.changes import Change, EntityChange
from cassorm.protocol.commits.doubt import resolving, unknown
from cassorm.protocol.commits.transaction import Attempt
from cassorm.protocol.deadlines import deadline_of
from cassorm.protocol.indexes.departures import row_traces
from cassorm.protocol.layout import Layout
from cassorm.protocol.recovery.settle import Contender, force_outcome, nudged
from cassorm.protocol.steps import Steps
from cassorm.store.requests import KeepRecord, Mutation, NoReply, Row, SetIntent, Write

MOST_ROWS = 32
"""Every intent lists every decider, so the bytes grow with the square of this."""


def can_be_joint(changes: Sequence[Change]) -> bool:
    """A decider must be able to show for good that it never took its intent, which an absent row cannot."""
    return (
        len(changes) <= MOST_ROWS
        and any(change.old for change in changes)
        and all(
            isinstance(change, EntityChange)
            and (change.old or change.fresh)
            and not change.guarded  # its own withdrawal would look like another's guard
            and not (deadline_of(change.old) or deadline_of(change.draft))
            for change in changes
        )
    )


class JointAttempt(Attempt):
    def __init__(
        self, client: Client, changes: Sequence[Change], contender: Contender, hold: float | None
    ) -> None:
        super().__init__(client, changes, contender, hold)
        self._deciders = [decider_of(change.old) for change in changes if change.old]
        self._applied = False

    def run(self, layouts: Sequence[Layout]) -> Steps[bool]:
        """Whether it is stored. If not, it never will be, and the changes' rows must be read again."""
        client = self._client
        plain: list[Mutation] = []
        wave: list[SetIntent] = []
        now = client.microseconds()
        for change in self._changes:
            if isinstance(request := self._request_for(change, now), SetIntent):
                wave.append(request)
            else:
                plain.append(request)
            plain += change.entries.marks()
            change.trusted = change.old is None
        try:
            yield from client.write(plain + row_traces(client, self._changes))
            yield from client.catalog.admit(layouts)
        except BaseException:
            self.abandon()
            raise
        try:
            replies = yield wave
            committed = all(reply is True for reply in replies) or (yield from self._find_outcome(replies))
        except CassormError:
            raise
        except BaseException:
            client.defer(self._resolve())
            raise
        if committed:
            for change in self._changes:
                change.trusted, client.unapplied[change.key] = False, self
            client.defer(self._finish())
            return True
        yield from self.withdraw(now=not any(isinstance(reply, Exception) for reply in replies))
        for reply in replies:
            if isinstance(reply, Exception) and not isinstance(reply, NoReply):
                raise reply
        return False

    def _find_outcome(self, replies: list[Any]) -> Steps[bool]:
        if any(reply is not True and (not isinstance(reply, NoReply) or reply.refused) for reply in replies):
            return False
        try:
            return (yield from force_outcome(self._client, self._id, self._deciders, self._contender))
        except CassormError as error:
            subject = f"{len(self._changes)} rows"
            raise unknown(subject, error, resolving(self._resolve, subject)) from error

    def _restored(self, change: Change) -> Row | None:
        return change.old and nudged(change.old)

    def apply(self) -> Steps[None]:
        """Once the record is kept, since an applied row no longer shows that it took its intent."""
        if not self._applied:
            _, *times = yield from self._client.ask_all([Write([KeepRecord(self._id)]), *self._time_reads()])
            yield from self._client.write(self._replacements(times, True))
            self._applied = True

    def _finish(self) -> Steps[None]:
        yield from self.apply()
        yield from self._confirm()
