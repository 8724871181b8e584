"""Compare what the fault tests' clients were told with what the store holds."""

import json
import math
from collections import Counter, defaultdict
from itertools import pairwise

import attrs
from sqlalchemy import func, select

from cassorm import Session
from cassorm.exc import NotUnique
from cassorm_tests.guarantees.workload import (
    ACCOUNTS,
    EMAILS,
    GROUPS,
    MODELS,
    OPENING_BALANCE,
    Baton,
    Purse,
    Receipt,
    Subscriber,
    Tally,
    Ticket,
)


@attrs.define
class Commit:
    kind: str
    begun: float
    ended: float | None = None
    outcome: str = "killed"
    stored: bool | None = None  # None: the client was never told


def read_journals(directory):
    commits = {}
    for journal in directory.glob("*.journal"):
        for line in journal.read_text().split("\n")[:-1]:
            entry = json.loads(line)
            name, event = entry["commit"], entry["event"]
            if event == "begun":
                commits[name] = Commit(entry["kind"], entry["at"])
            elif name is not None:
                commit = commits[name]
                commit.ended = commit.ended or entry["at"]
                commit.outcome = entry.get("error", event)
                commit.stored = entry.get("stored", {"stored": True, "refused": False}.get(event))
    return commits


def audit(engine, commits):
    """A line for each broken promise."""
    after = _scan(engine)
    while True:
        # A dead client's last request may land at any time, so only a store that stood still is judged.
        before, faults = after, [*_indexes(engine, after), *_claims(engine, after)]
        after = _scan(engine)
        if _values(before) == _values(after):
            return [
                *_outcomes(after, commits),
                *_money(after),
                *_subscribers(after),
                *_tickets(after),
                *_leases(after, commits),
                *_batons(after),
                *faults,
            ]


def _scan(engine):
    with Session(engine) as session:
        assert all("scan" in str(session.explain(select(model))) for model in MODELS)
        return {model: session.scalars(select(model)).all() for model in MODELS}


def _values(found):
    return {each.id: attrs.asdict(each) for entities in found.values() for each in entities}


def _outcomes(found, commits):
    traces = Counter({each.commit for each in found[Receipt]})
    traces.update(each.commit for each in found[Ticket])
    traces.update(name for each in found[Tally] for name in each.commits.split())
    for name, count in traces.items():
        if count > 1 or name not in commits:
            yield f"{name} is stored {count} times, and was begun {int(name in commits)} times."
    for name, commit in commits.items():
        there = name.removeprefix("erase ") not in traces if commit.kind == "erase" else name in traces
        if commit.stored not in (None, there) and f"erase {name}" not in commits:
            yield f"{name} is {'there' if there else 'missing'}, but its client was told: {commit}."


def _money(found):
    expected = dict.fromkeys(ACCOUNTS, OPENING_BALANCE)
    for source, target, amount in (each.facts for each in found[Receipt] if each.kind == "transfer"):
        expected[source] -= amount
        expected[target] += amount
    if (balances := {each.id: each.balance for each in found[Purse]}) != expected:
        yield f"The balances are {balances}, but the receipts make them {expected}."


def _subscribers(found):
    histories = defaultdict(list)
    for id, changes, email in (each.facts for each in found[Receipt] if each.kind == "subscribe"):
        histories[id].append((changes, email))
    expected = {}
    for id, history in histories.items():
        history.sort(key=lambda step: step[0])
        if [changes for changes, _ in history] != list(range(len(history))):
            yield f"The changes to the subscriber {id} are not one after another: {history}."
        if history[-1][1] is not None:
            expected[id] = history[-1]
    if (stored := {each.id: (each.changes, each.email) for each in found[Subscriber]}) != expected:
        yield f"The subscribers and their receipts differ in {stored.items() ^ expected.items()}."
    for email, owners in Counter(each.email for each in found[Subscriber]).items():
        if owners > 1:
            yield f"{email} has {owners} owners."


def _tickets(found):
    for group in GROUPS:
        numbers = sorted(each.number for each in found[Ticket] if each.group == group)
        if numbers != list(range(len(numbers))):
            yield f"The tickets of group {group} are not numbered in turn: {numbers}."


def _leases(found, commits):
    """A lease surely holds from when its client was told so until its last deadline."""
    terms = {}
    for each in found[Receipt]:
        if each.kind == "lease" and each.commit in commits:
            (room, id, until), commit = each.facts, commits[each.commit]
            told = commit.ended if commit.outcome == "stored" else math.inf
            start, end = terms.get((room, id), (told, until))
            terms[room, id] = min(start, told), max(end, until)
    held = sorted((room, start, end, id) for (room, id), (start, end) in terms.items() if start < end)
    for (room, _, end, first), (other, start, _, second) in pairwise(held):
        if room == other and start < end:
            yield f"The room {room} was let to both {first} and {second} for {end - start:.3f} s."


def _batons(found):
    counts = {each.facts[0] for each in found[Receipt] if each.kind == "look"} | {len(found[Baton])}
    if counts != {1}:
        yield f"There is always one baton, but the counts were {counts}."


def _indexes(engine, found):
    queries = [(Purse, Purse.balance > -(10**9), Purse.balance, found[Purse])]
    for model, name, values in [
        *((model, "group", GROUPS) for model in (Purse, Subscriber, Tally, Ticket, Baton)),
        (Receipt, "kind", ["transfer", "subscribe", "note"]),
        (Subscriber, "email", EMAILS),
    ]:
        column = getattr(model, name)
        for value in values:
            matches = [each for each in found[model] if getattr(each, name) == value]
            queries.append((model, column == value, column, matches))
    for model, condition, column, matches in queries:
        with Session(engine) as session:
            statement = select(model).where(condition)
            assert "scan" not in str(session.explain(statement))
            # First the count, which trusts the index most and has not yet been tidied up after.
            count = session.scalar(select(func.count()).select_from(model).where(condition))
            hits = session.scalars(statement).all()
            if not count == len(hits) == len(matches) or _values({0: hits}) != _values({0: matches}):
                yield f"The index on {column} counts {count}, gives {len(hits)}; a scan {len(matches)}."


def _claims(engine, found):
    owners = {each.email: each.id for each in found[Subscriber]}
    for email in EMAILS:
        with Session(engine) as session:
            session.add(Subscriber(email=email, group=0))
            try:
                holder = session.flush()
            except NotUnique as taken:
                holder = taken.holder
        if holder != owners.get(email):
            yield f"{email} is claimed by {holder}, but belongs to {owners.get(email)}."
