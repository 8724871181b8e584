"""Commit a set of changes: choose the cheapest path that keeps the promises."""

from __future__ import annotations

from collections.abc import Sequence

from cassorm.exc import NotUnique
from cassorm.protocol.client import Client
from cassorm.protocol.commits.changes import Change, ClaimChange, EntityChange, claims_for, rebase_all
from cassorm.protocol.commits.joint import JointAttempt, can_be_joint
from cassorm.protocol.commits.one_row import insert_fresh, swap
from cassorm.protocol.commits.reaping import clear_obstacles
from cassorm.protocol.commits.stale_claims import clear_the_way
from cassorm.protocol.commits.transaction import Validate, transact
from cassorm.protocol.commits.unclaimed import refuse_unclaimed
from cassorm.protocol.deadlines import deadline_of, lengthens, with_deadline
from cassorm.protocol.layout import Layout
from cassorm.protocol.recovery.settle import Contender, new_age, read_rows
from cassorm.protocol.steps import Steps


def admit(client: Client, entities: Sequence[EntityChange]) -> Steps[list[Layout]]:
    """Give the changes the layouts that the store wants kept, or raise. Returns those layouts."""
    catalog = client.catalog
    yield from catalog.renew()
    layouts = {each: catalog.widened(each) for each in dict.fromkeys([change.layout for change in entities])}
    for change in entities:
        change.layout = layouts[change.layout]
    yield from catalog.admit(layouts.values())
    return list(layouts.values())


def fix_deadlines(client: Client, entities: Sequence[EntityChange]) -> Steps[None]:
    """Ready the store for the drafts that have deadlines, and then count their lives from now."""
    if mortal := [(change, draft) for change in entities if (draft := change.draft) and deadline_of(draft)]:
        yield from client.catalog.note_deadlines({change.layout.type_name for change, _ in mortal})
        now = client.microseconds()
        for change, draft in mortal:
            if (life := -deadline_of(draft)) > 0:
                change.draft = with_deadline(draft, now + life)


def commit(
    client: Client,
    entities: Sequence[EntityChange],
    claims: Sequence[ClaimChange] = (),
    *,
    validate: Validate | None = None,
    age: int | None = None,
    hold: float | None = None,
) -> Steps[None]:
    """Store all the changes, with their index entries and claims, or raise and store none.

    Only `CommitUnknown` leaves the outcome open; its `resolver` gives the steps that settle it.
    `validate` runs while every changed row is held. `age` ranks the commit among its rivals, and `hold` is
    how many seconds they wait for it.
    """
    contender = Contender(new_age(client) if age is None else age)
    yield from fix_deadlines(client, entities)
    changes: list[Change] = [*entities, *claims_for(entities), *claims]
    if not changes:
        if validate:
            yield from validate(contender)
        return
    layouts = yield from admit(client, entities)
    yield from clear_the_way(client, entities)
    yield from refuse_unclaimed(client, entities, layouts)
    backoff = None
    try:
        while True:
            try:
                return (yield from _store(client, changes, layouts, contender, validate, hold))
            except NotUnique as error:
                if not (yield from clear_obstacles(client, changes, contender.age)):
                    raise
                if backoff is not None:
                    yield from backoff.wait(f"the former holder of {error.constraint} stayed busy")
                backoff = backoff or client.backoff()
    except NotUnique:
        # The commit that took the value may be one that made this transaction's reads stale, after they
        # were checked or before they would be. That is a conflict: run again, it may want another value.
        if read := [change for change in entities if change.old is not None]:
            rebase_all(read, (yield from read_rows(client, [change.key for change in read])))
        if validate:
            yield from validate(contender)
        raise


def _store(
    client: Client,
    changes: Sequence[Change],
    layouts: Sequence[Layout],
    contender: Contender,
    validate: Validate | None,
    hold: float | None,
) -> Steps[None]:
    yield from _read_doubted(client, changes, contender)
    only = changes[0]
    if len(changes) == 1 and isinstance(only, EntityChange) and not validate and only.draft is not None:
        # A swap could land after the deadline that it puts off. An intent makes readers wait for the outcome.
        if only.old is not None and not lengthens(only.old, only.draft):
            return (yield from swap(client, only, contender))
        if only.fresh:
            return (yield from insert_fresh(client, [only]))
    # A lone delete, or an insert under a chosen id, comes here too: after a lost reply an absent row
    # could not tell what happened, but a commit record can.
    if not validate and can_be_joint(changes):
        if (yield from JointAttempt(client, changes, contender, hold).run(layouts)):
            return
        contender.transaction = None  # what is left of that attempt is in the way like any other's
        yield from _read_doubted(client, changes, contender)
    yield from transact(client, changes, layouts, contender, validate, hold)


def _read_doubted(client: Client, changes: Sequence[Change], contender: Contender) -> Steps[None]:
    if doubted := [change for change in changes if not change.trusted]:
        rebase_all(doubted, (yield from read_rows(client, [change.key for change in doubted], contender)))
