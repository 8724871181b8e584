"""Read rows as committed states: whoever meets an intent finishes it, removes it or looks under it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from msgspec import Struct, structs

from cassorm.protocol.cells import Decider, Intent, Meta, base_of, deadline_in
from cassorm.protocol.client import WAVE_SIZE, Client
from cassorm.protocol.deadlines import deadline_of, ttl_until
from cassorm.protocol.recovery.verdicts import verdict
from cassorm.protocol.steps import Steps, chunks, gather
from cassorm.store.requests import (
    Decide,
    DeleteRow,
    Key,
    Mutation,
    NoReply,
    PutRow,
    ReadRecords,
    ReadRows,
    Row,
    SwapRow,
)

PATIENCE = 5.0
"""The longest that one commit waits for others, in seconds by its own clock, before it aborts them."""

_ABANDONED = 3600_000_000
"""Microseconds past its expiry after which even a reader clears an intent away."""


class Contender(Struct):
    """A commit that needs rows free of others' intents. An older one aborts them; a younger one waits."""

    age: int
    transaction: bytes | None = None
    waiting_since: float | None = None
    validating: bool = False

    def minds(self, intent: Intent) -> bool:
        """To validation, an undecided commit that checks no reads of its own is just one that comes later."""
        return intent.transaction != self.transaction and (intent.validates or not self.validating)

    def may_abort(self, client: Client, intent: Intent) -> bool:
        # A joint commit waits for nobody, so it is sooner waited for than aborted.
        if (self.age <= intent.age and not intent.deciders) or intent.expires < client.microseconds():
            return True
        if self.waiting_since is None:
            self.waiting_since = client.monotonic()
        return client.monotonic() - self.waiting_since > min(PATIENCE, client.timeout / 2)


def new_age(client: Client) -> int:
    """The time, with random low bits to part commits that start together."""
    return client.microseconds() << 10 | client.rng.getrandbits(10)


def stamped(key: Key, state: Row | None, intent_time: int, now: int) -> Mutation:
    """Replace an intent by a state.

    At exactly the intent's write time this is ordered with the row's conditional writes: the intent's
    tombstone wins the tie, and the next ballot is greater. So it may be done late, twice, and by anyone.
    """
    if state is None:
        return DeleteRow(key, intent_time)
    return PutRow(state, intent_time, ttl_until(deadline_of(state), now))


def nudged(row: Row) -> Row:
    """The same content on a new base, on which no write that is on its way can land. Alike for everybody."""
    return structs.replace(row, meta=Meta.of(row).advanced(0, None).pack())


def read_rows(
    client: Client, keys: Sequence[Key], contender: Contender | None = None
) -> Steps[dict[Key, Row]]:
    """The committed states of those rows that exist."""
    if len(keys) > WAVE_SIZE:
        found: dict[Key, Row] = {}
        for chunk in chunks(keys, WAVE_SIZE):
            found |= yield from read_rows(client, chunk, contender)
        return found
    if client.unapplied:  # quicker than to meet this process's own intents, and work out what they mean
        yield from gather(own.apply() for own in dict.fromkeys(map(client.unapplied.get, keys)) if own)
    rows: dict[Key, Row] = (yield from client.ask(ReadRows(keys))) if keys else {}
    for row in rows.values():
        if row.intent is not None or row.version is None:
            return (yield from settle(client, rows.values(), contender))
    return rows


def settle(client: Client, rows: Iterable[Row], contender: Contender | None = None) -> Steps[dict[Key, Row]]:
    """The committed states of rows as a quorum gave them."""
    states: dict[Key, Row | None] = {}
    seen = _sort_out(rows, states)
    # An expired record's tombstone can hide a new abort from reads, so the answers of `decide` are kept.
    decided: dict[bytes, bool] = {}
    backoff = client.backoff()
    waiter, own = contender, contender and contender.transaction
    while seen:
        # Replicas answer at different moments, so one read can pair an intent with an older state. A read
        # that starts after the intent was seen cannot.
        intents = {key: Intent.of(row) for key, row in seen.items()}
        transactions = list(dict.fromkeys(intent.transaction for intent in intents.values()))
        again, outcomes = yield from client.ask_all([ReadRows(list(seen), True), ReadRecords(transactions)])
        outcomes = decided | outcomes
        current = _sort_out(again.values(), states)
        standing = {key: intents[key] for key, row in current.items() if row.intent == seen[key].intent}
        # What is missing may only be late in reaching a reader's datacenter, so only a writer acts on that.
        verdicts = yield from _verdicts(client, standing.values(), outcomes)
        outcomes |= {id: committed for id, committed in verdicts.items() if committed or contender}
        writes: list[Mutation] = []
        overdue: dict[bytes, Intent] = {}
        blocked = False
        for key, intent in standing.items():
            row = current[key]
            state = intent.present(row)
            deadline = deadline_in(intent.meta)
            # The store may drop a row that has run out from under an intent, which it keeps.
            spent = base_of(state) != (intent.version, intent.meta) and not (deadline and state is None)
            if contender if spent else intent.transaction in outcomes:
                if not spent and outcomes[intent.transaction]:
                    state = intent.intended(key)
                elif not spent and intent.deciders:
                    state = state and nudged(state)
                assert row.intent_time is not None
                writes.append(stamped(key, state, row.intent_time, client.microseconds()))
            elif 0 < deadline <= client.microseconds() and intent.transaction != own and not spent:
                # The commit may have found the row alive. Nobody calls it gone until that is decided.
                waiter = waiter or Contender(new_age(client))
                if waiter.may_abort(client, intent):
                    overdue[intent.transaction] = intent
                else:
                    blocked = True
                continue
            elif contender is None:
                if intent.expires + _ABANDONED < client.microseconds():
                    client.defer(read_rows(client, [key], Contender(0)))
            elif contender.minds(intent):
                if contender.may_abort(client, intent):
                    overdue[intent.transaction] = intent
                else:
                    blocked = True
                continue
            states[key] = state
            del current[key]
        # A state is used only once it is on a quorum.
        yield from client.write(writes)
        if overdue:
            assert waiter is not None
            answers = yield from gather(
                force_outcome(client, id, intent.deciders, waiter) for id, intent in overdue.items()
            )
            decided.update(zip(overdue, answers, strict=True))
        elif blocked:
            yield backoff.pause(at_most=0.05)
        seen = current
    return {key: state for key, state in states.items() if state is not None}


def _sort_out(rows: Iterable[Row], states: dict[Key, Row | None]) -> dict[Key, Row]:
    """Put the rows that have no intent into `states`, and return the others."""
    held = {}
    for row in rows:
        if row.intent is not None:
            held[row.key] = row
        elif row.version is not None:
            states[row.key] = row
    return held


def _verdicts(
    client: Client, intents: Iterable[Intent], known: dict[bytes, bool]
) -> Steps[dict[bytes, bool]]:
    """The outcomes of those joint commits that have one, and no record of it."""
    joint = {each.transaction: each.deciders for each in intents if each.deciders}
    joint = {id: deciders for id, deciders in joint.items() if id not in known}
    answers = yield from gather(verdict(client, id, deciders) for id, deciders in joint.items())
    return {id: answer for id, answer in zip(joint, answers, strict=True) if isinstance(answer, bool)}


def force_outcome(
    client: Client, transaction: bytes, deciders: list[Decider], contender: Contender
) -> Steps[bool]:
    """Abort a transaction unless it has committed, and tell whether it has."""
    if not deciders:
        return (yield from _record_abort(client, transaction))
    # If the contender itself holds the row that has to move, it gives way as it would to any rival.
    contender = structs.replace(contender, transaction=None, validating=False)
    backoff = client.backoff()
    while isinstance(found := (yield from verdict(client, transaction, deciders)), Row):
        state = (yield from settle(client, [found], contender)).get(found.key)
        if state and state.meta == found.meta:
            (reply,) = yield (SwapRow(nudged(state), state.version, state.meta),)
            if isinstance(reply, Exception) and not isinstance(reply, NoReply):
                raise reply
            if reply is not True:
                yield from backoff.wait(reply or f"the row {found.key!r} stayed busy")
    return found


def _record_abort(client: Client, transaction: bytes) -> Steps[bool]:
    backoff = client.backoff()
    while True:
        (reply,) = yield (Decide(transaction, False),)
        if reply is True:
            return False
        if isinstance(reply, Exception) and not isinstance(reply, NoReply):
            raise reply
        outcomes: dict[bytes, bool] = yield from client.ask(ReadRecords([transaction]))
        if transaction in outcomes:
            return outcomes[transaction]
        yield from backoff.wait(reply or "a commit record could not be read")
