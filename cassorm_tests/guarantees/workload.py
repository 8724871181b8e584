"""A client of the fault tests. Each commit leaves its name in the store, and its outcome in a journal."""

import json
import multiprocessing
import os
import random
import signal
import threading
import time
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Index, func, select

from cassorm import Entity, Mapped, create_engine, field, sessionmaker, set_ttl
from cassorm.exc import CommitUnknown, Conflict, NotUnique, Unavailable

TIMEOUT = 4
OPENING_BALANCE = 1000
ACCOUNTS = [f"account{n}" for n in range(12)]
TALLIES = [f"tally{n}" for n in range(4)]
EMAILS = [f"user{n}@example.org" for n in range(24)]
GROUPS = range(4)
KINDS = {"transfer": 2, "subscribe": 3, "tally": 2, "ticket": 1, "note": 1, "erase": 1}  # by weight
KINDS |= {"lease": 2, "handover": 1, "look": 1}
SERIALIZABLE = {"ticket", "look"}
ROOMS = range(3)
LEASE = 0.3  # seconds


class Purse(Entity):
    balance: Mapped[int] = field(index=True)
    group: Mapped[int]
    __table_args__ = (Index("purses_by_group", "group", "balance", cassandra_covering=True),)


class Subscriber(Entity):
    email: Mapped[str] = field(unique=True)
    group: Mapped[int] = field(index=True)
    changes: Mapped[int] = field(default=0)


class Tally(Entity):
    """Changed alone, so by a single conditional write."""

    commits: Mapped[str] = field(default="")
    group: Mapped[int] = field(default=0, index=True)
    __table_args__ = (Index("tallies_by_group", "group", "commits", cassandra_covering=True),)


class Ticket(Entity):
    """Numbered by counting its group, so a phantom leaves two with one number."""

    commit: Mapped[str]
    group: Mapped[int] = field(index=True)
    number: Mapped[int]


class Lease(Entity):
    """A room is let to one at a time, until the lease runs out."""

    room: Mapped[int] = field(unique=True)


class Baton(Entity):
    """There is always exactly one, but it keeps being replaced."""

    group: Mapped[int] = field(index=True)


class Receipt(Entity):
    commit: Mapped[str]
    kind: Mapped[str] = field(index=True)
    facts: Mapped[list[Any]] = field(factory=list)


MODELS = [Purse, Subscriber, Tally, Ticket, Lease, Baton, Receipt]


class Client:
    """Each kind of transaction is a method that takes a session and the commit's name."""

    def __init__(self, url, journal, seed):
        self.engine = create_engine(url, timeout=TIMEOUT)
        self.rng = random.Random(seed)
        self.journal = journal
        self.names = (f"{journal.stem}.{n}" for n in range(10**9))
        self.notes = []
        self.durations = {}
        self.name = self.erasing = None

    def transfer(self, session, name):
        source, target = session.get_many(Purse, self.rng.sample(ACCOUNTS, 2))
        amount = self.rng.randint(1, 50)
        source.balance -= amount
        target.balance += amount
        target.group = self.rng.choice(GROUPS)
        session.add(Receipt(commit=name, kind="transfer", facts=[source.id, target.id, amount]))

    def subscribe(self, session, name):
        """Signs up without looking, or changes, swaps or ends a subscription."""
        wanted, emails = self.rng.choice(EMAILS), self.rng.sample(EMAILS, 2)
        action = self.rng.choice(["join", "join", "change", "swap", "leave"])
        found = (
            []
            if action == "join"
            else session.scalars(select(Subscriber).where(Subscriber.email.in_(emails))).all()
        )
        found = found[: 2 if action == "swap" else 1]
        for each in found:
            each.changes += 1
            each.group = self.rng.choice(GROUPS)
        if not found:
            found = [Subscriber(email=wanted, group=self.rng.choice(GROUPS))]
            session.add(found[0])
        elif len(found) == 2:
            found[0].email, found[1].email = found[1].email, found[0].email
        elif action == "leave":
            session.delete(found[0])
        else:
            found[0].email = wanted
        for each in found:
            email = None if each in session.deleted else each.email
            session.add(Receipt(commit=name, kind="subscribe", facts=[each.id, each.changes, email]))

    def tally(self, session, name):
        tally = session.get(Tally, self.rng.choice(TALLIES))
        tally.commits += f"{name} "
        tally.group = self.rng.choice(GROUPS)

    def ticket(self, session, name):
        group = self.rng.choice(GROUPS)
        number = session.scalar(select(func.count()).select_from(Ticket).where(Ticket.group == group))
        session.add(Ticket(commit=name, group=group, number=number))

    def lease(self, session, name):
        """Takes a room without looking, or lengthens its lease."""
        room = self.rng.choice(ROOMS)
        lease = self.rng.random() < 0.4 and session.scalar(select(Lease).where(Lease.room == room))
        session.add(lease := lease or Lease(room=room))
        until, deadline = time.monotonic() + LEASE, time.time() + LEASE
        set_ttl(lease, datetime.fromtimestamp(deadline, UTC))
        session.add(Receipt(commit=name, kind="lease", facts=[room, lease.id, until]))

    def handover(self, session, name):
        if baton := session.scalar(select(Baton).where(Baton.group >= 0)):
            session.delete(baton)
            session.add(Baton(group=self.rng.choice(GROUPS)))
        session.add(Receipt(commit=name, kind="handover"))

    def look(self, session, name):
        """Group by group, so that the baton can pass from those still unread to those already read."""
        counting = select(func.count()).select_from(Baton)
        found = sum(session.scalar(counting.where(Baton.group == group)) for group in GROUPS)
        session.add(Receipt(commit=name, kind="look", facts=[found]))

    def note(self, session, name):
        note = Receipt(commit=name, kind="note")
        session.add(note)
        return note.id, name

    def erase(self, session, name):
        session.delete(session.get_one(Receipt, self.erasing))

    def record(self, event, **facts):
        line = json.dumps({"commit": self.name, "event": event, "at": time.monotonic(), **facts})
        with self.journal.open("a") as file:
            file.write(line + "\n")

    def transact(self, fatal):
        """One transaction. If `fatal`, the process is killed at a random point in it."""
        (kind,) = self.rng.choices(list(KINDS), list(KINDS.values()))
        if kind == "erase" and not self.notes:
            kind = "note"
        self.erasing, erased = self.notes.pop() if kind == "erase" else (None, None)
        self.name = None

        def attempt(session):
            if self.name:
                self.record("refused", error="Conflict")
            self.name = f"erase {erased}" if erased else next(self.names)
            self.record("begun", kind=kind)
            return getattr(self, kind)(session, self.name)

        if fatal:
            delay = self.rng.uniform(0, self.durations.get(kind, 0.02))
            threading.Timer(delay, os.kill, [os.getpid(), signal.SIGKILL]).start()
        sessions = sessionmaker(self.engine, isolation_level="SERIALIZABLE" if kind in SERIALIZABLE else None)
        started = time.monotonic()
        try:
            note = sessions.run(attempt, attempts=6)
        except (Conflict, NotUnique, Unavailable) as error:
            self.record("refused", error=type(error).__name__)
        except CommitUnknown as unknown:
            self.record("unknown")
            self.resolve(unknown)
        else:
            self.record("stored")
            self.notes += [note] if note else []
            self.durations[kind] = time.monotonic() - started

    def resolve(self, unknown):
        while unknown.resolver and self.wanted():
            try:
                return self.record("resolved", stored=unknown.resolve())
            except CommitUnknown as still:
                unknown = still
                time.sleep(0.2)

    def wanted(self):
        return multiprocessing.parent_process().is_alive() and not self.journal.with_name("stop").exists()


def serve(url, journal, seed, life, pause):
    """Run transactions, about `pause` seconds apart, and die by SIGKILL in the one numbered `life`."""
    client = Client(url, journal, seed)
    while client.wanted():
        life -= 1
        client.transact(fatal=life == 0)
        time.sleep(client.rng.uniform(0, 2 * pause))
    client.engine.dispose()
