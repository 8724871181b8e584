"""The models of the session tests, with every kind of relationship, and ways to look at the store."""

from __future__ import annotations

import contextlib
import functools
from typing import Any

import attrs
from sqlalchemy import func, select

from cassorm import Entity, Mapped, backref, field, relationship
from cassorm.engine.dialect import database_of
from cassorm.store.requests import PutRow, ReadCatalog, ReadRows, Write


@attrs.define
class Place:
    city: str
    lines: list[str] = attrs.Factory(list)


class Crew(Entity):
    name: Mapped[str] = field(default="")
    members: Mapped[list[Sailor]] = backref("crew")
    fans: Mapped[list[Sailor]] = backref("likes", order_by="Sailor.age.desc()")
    officers: Mapped[list[Sailor]] = backref("roles")


class Berth(Entity):
    sleeper: Mapped[Sailor | None] = backref("berth")


class Sailor(Entity):
    age: Mapped[int] = field(default=0, index=True)
    note: Mapped[str] = field(default="")
    tags: Mapped[list[str]] = field(factory=list)
    home: Mapped[Place | None] = field(default=None)
    extra: Mapped[Any] = field(default=None)
    crew: Mapped[Crew | None] = relationship(default=None)
    berth: Mapped[Berth | None] = relationship(default=None)
    likes: Mapped[list[Crew]] = relationship(factory=list)
    roles: Mapped[dict[str, Crew]] = relationship(factory=dict)
    mentor: Mapped[Sailor | None] = relationship(default=None)
    friends: Mapped[list[Sailor]] = relationship(factory=list)


class Ship(Entity):
    crates: Mapped[list[Crate]] = relationship(factory=list, cascade="all, delete-orphan")
    cabins: Mapped[list[Cabin]] = backref("ship", cascade="all, delete-orphan")
    voyages: Mapped[list[Voyage]] = backref("ship")


class Crate(Entity):
    inner: Mapped[Crate | None] = relationship(default=None, cascade="all, delete-orphan")


class Cabin(Entity):
    ship: Mapped[Ship] = relationship()


class Voyage(Entity):
    ship: Mapped[Ship] = relationship()


class Memo(Entity):
    text: Mapped[str] = field(default="")


def store(sessions, *entities):
    with sessions() as session:
        session.add_all(entities)
        session.commit()


def ids(entities):
    return [entity.id for entity in entities]


def stored_ids(sessions, cls):
    with sessions() as session:
        return sorted(session.scalars(select(cls.id)))


def count(sessions, cls):
    with sessions() as session:
        return session.scalar(select(func.count()).select_from(cls))


def row_of(engine, key):
    database = database_of(engine)
    return database.run(database.client.ask(ReadRows([key]))).get(key)


def put_rows(engine, rows):
    """Write rows as another program would."""
    database = database_of(engine)
    database.run(database.client.ask(Write([PutRow(row, 2) for row in rows])))


@contextlib.contextmanager
def waves(engine):
    """The waves of requests that are sent meanwhile, but for the catalog's periodic read."""
    database, sent = database_of(engine), []
    database.background.drain()

    def recording(send, wave, *done):
        if requests := [request for request in wave if not isinstance(request, ReadCatalog)]:
            sent.append(requests)
        return send(wave, *done)

    for name in ("execute", "submit"):
        setattr(database.store, name, functools.partial(recording, getattr(database.store, name)))
    try:
        yield sent
    finally:
        del database.store.execute, database.store.submit
