"""The commit of one row, which needs no record: the row's own write is the commit point."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec import structs

from cassorm.exc import CassormError, CommitUnknown
from cassorm.protocol.cells import Meta, base_of
from cassorm.protocol.client import Client
from cassorm.protocol.commits.changes import Change, truths_of
from cassorm.protocol.commits.doubt import resolving, unknown
from cassorm.protocol.commits.late_inserts import vouch_for_insert
from cassorm.protocol.deadlines import deadline_of, ttl_until
from cassorm.protocol.indexes.departures import row_traces
from cassorm.protocol.recovery.settle import Contender, read_rows
from cassorm.protocol.steps import Steps
from cassorm.store.requests import FIRST_WRITE, Mutation, NoReply, PutRow, Row, SwapRow, Write


def insert_fresh(client: Client, changes: Sequence[Change]) -> Steps[None]:
    """Insert rows whose ids cannot collide, each on its own and with no condition.

    Written below every ballot, a late copy of the write can undo nothing that came after it.
    """
    marks: list[Mutation] = []
    now = client.microseconds()
    for change in changes:
        change.plan(client, now=now)
        marks += change.entries.marks()
    layouts = list(dict.fromkeys([change.layout for change in changes]))
    rows = [change.new for change in changes if change.new]
    put = Write([PutRow(row, FIRST_WRITE, ttl_until(deadline_of(row), now)) for row in rows])

    def store() -> Steps[bool]:
        yield from client.catalog.admit(layouts)
        yield from client.ask(put)
        return (yield from conclude())

    def conclude() -> Steps[bool]:
        client.write_later(truths_of(changes))
        return vouch_for_insert(client, layouts)

    in_doubt, resolve = False, store
    backoff = None
    try:
        yield from client.write(marks)
        while True:
            yield from client.catalog.admit(layouts)
            (reply,) = yield (put,)
            if reply is None:
                in_doubt, resolve = True, conclude
                yield from conclude()
                return
            in_doubt |= _may_have_applied(reply) or len(changes) > 1
            if not isinstance(reply, NoReply):
                raise reply
            backoff = backoff or client.backoff()
            yield from backoff.wait(reply)
    except CassormError as error:
        if in_doubt:
            subject = _subject(changes[0]) if len(changes) == 1 else f"{len(changes)} new entities"
            raise unknown(subject, error, resolving(resolve, subject)) from error
        client.write_later([undo for change in changes for undo in change.entries.retractions()])
        raise


def swap(client: Client, change: Change, contender: Contender) -> Steps[None]:
    """Change an existing row by one conditional write."""
    writer = client.take_writer()
    try:
        while not (yield from _swap_once(client, change, contender, writer)):
            pass
    except CassormError as error:
        if not isinstance(error, CommitUnknown):
            client.idle_writers.append(writer)
        raise
    client.idle_writers.append(writer)
    client.write_later(truths_of([change]))


def _swap_once(client: Client, change: Change, contender: Contender, writer: bytes) -> Steps[bool]:
    """True if stored; False if the change now stands on a newer base."""
    change.plan(client, writer)
    old, new = change.old, change.new
    assert old is not None and new is not None
    yield from client.write(change.entries.marks() + row_traces(client, [change]))
    in_doubt = False
    backoff = None
    try:
        while True:
            yield from client.catalog.admit((change.layout,))
            change.check_alive(now := client.microseconds())
            (reply,) = yield (SwapRow(new, old.version, old.meta, ttl_until(deadline_of(new), now)),)
            if reply is True:
                return True
            if isinstance(reply, Exception) and not isinstance(reply, NoReply):
                raise reply
            in_doubt |= _may_have_applied(reply)
            backoff = backoff or client.backoff()
            current = (yield from read_rows(client, [change.key], contender)).get(change.key)
            # "Not applied" alone is not final: an unanswered try can still land while the base stands.
            if base_of(current) != base_of(old):
                break
            yield from backoff.wait(reply or f"{_subject(change)} stayed busy")
    except CassormError as error:
        if not in_doubt:
            raise
        resolver = resolving(lambda: _fence(client, change, contender, writer), _subject(change))
        raise unknown(_subject(change), error, resolver) from error
    if in_doubt and _was_stored(change, current, writer):
        return True
    change.rebase(current)
    return change.old is None and change.draft is None


def _was_stored(change: Change, current: Row | None, writer: bytes) -> bool:
    assert change.new is not None
    stored = Meta.of(current).includes(writer, Meta.of(change.new)) if current else None
    if stored is None:
        raise unknown(_subject(change), "Its reply was lost, and the row no longer tells", None)
    return stored


def _fence(client: Client, change: Change, contender: Contender, writer: bytes) -> Steps[bool]:
    """Move the row off the base of a try in doubt, so that it cannot land later; then read the outcome."""
    backoff = client.backoff()
    while True:
        current = (yield from read_rows(client, [change.key], contender)).get(change.key)
        if current is None or base_of(current) != base_of(change.old):
            return _was_stored(change, current, writer)
        now = client.microseconds()
        moved = structs.replace(current, meta=Meta.of(current).advanced(now, None).pack())
        (reply,) = yield (SwapRow(moved, current.version, current.meta, ttl_until(deadline_of(moved), now)),)
        if reply is not True:
            yield from backoff.wait(reply or f"{_subject(change)} stayed busy")


def _may_have_applied(reply: object) -> bool:
    return isinstance(reply, NoReply) and not reply.refused


def _subject(change: Change) -> str:
    return f"{change.layout.type_name} {change.key!r}"
