"""Read rows as committed states: whoever meets an intent finishes it, removes it or looks under it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from msgspec import Struct

from cassorm.protocol.cells import Intent, base_of, deadline_in
from cassorm.protocol.client import WAVE_SIZE, Client
from cassorm.protocol.deadlines import deadline_of, ttl_until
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
        if self.age <= intent.age or intent.expires < client.microseconds():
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


def read_rows(
    client: Client, keys: Sequence[Key], contender: Contender | None = None
) -> Steps[dict[Key, Row]]:
    """The committed states of those rows that exist."""
    if len(keys) > WAVE_SIZE:
        found: dict[Key, Row] = {}
        for chunk in chunks(keys, WAVE_SIZE):
            found |= yield from read_rows(client, chunk, contender)
        return found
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
        writes: list[Mutation] = []
        overdue: dict[bytes, None] = {}
        blocked = False
        for key, row in list(current.items()):
            if row.intent != seen[key].intent:
                continue
            intent = intents[key]
            state = intent.present(row)
            deadline = deadline_in(intent.meta)
            # The store may drop a row that has run out from under an intent, which it keeps.
            spent = base_of(state) != (intent.version, intent.meta) and not (deadline and state is None)
            if spent or intent.transaction in outcomes:
                if not spent and outcomes[intent.transaction]:
                    state = intent.intended(key)
                assert row.intent_time is not None
                writes.append(stamped(key, state, row.intent_time, client.microseconds()))
            elif 0 < deadline <= client.microseconds() and intent.transaction != own:
                # The commit may have found the row alive. Nobody calls it gone until that is decided.
                waiter = waiter or Contender(new_age(client))
                if waiter.may_abort(client, intent):
                    overdue[intent.transaction] = None
                else:
                    blocked = True
                continue
            elif contender is None:
                if intent.expires + _ABANDONED < client.microseconds():
                    client.defer(read_rows(client, [key], Contender(0)))
            elif contender.minds(intent):
                if contender.may_abort(client, intent):
                    overdue[intent.transaction] = None
                else:
                    blocked = True
                continue
            states[key] = state
            del current[key]
        # A state is used only once it is on a quorum.
        yield from client.write(writes)
        if overdue:
            answers = yield from gather(decide(client, transaction, False) for transaction in overdue)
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


def decide(client: Client, transaction: bytes, committed: bool) -> Steps[bool]:
    """Propose a transaction's outcome, and return the one that stands."""
    backoff = client.backoff()
    while True:
        (reply,) = yield (Decide(transaction, committed),)
        if reply is True:
            return committed
        if isinstance(reply, Exception) and not isinstance(reply, NoReply):
            raise reply
        outcomes: dict[bytes, bool] = yield from client.ask(ReadRecords([transaction]))
        if transaction in outcomes:
            return outcomes[transaction]
        yield from backoff.wait(reply or "a commit record could not be read")
