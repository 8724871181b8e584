from __future__ import annotations

import datetime as dt
import enum
from decimal import Decimal
from typing import Any

import attrs
from sqlalchemy import Index

import cassorm
from cassorm import Entity, Mapped, backref, field, relationship
from cassorm_tests.query.conftest import settle

DAY = dt.datetime(2024, 5, 1, tzinfo=dt.UTC)


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2


@attrs.frozen
class Address:
    city: str


class Team(Entity, type_name="query.Team", id_prefix="team:"):
    name: Mapped[str] = field(unique=True)
    members: Mapped[list[User]] = backref("team")


class User(Entity, type_name="query.User"):
    email: Mapped[str] = field(unique=True, convert=str.lower)
    age: Mapped[int] = field(default=0, index=True, validator=attrs.validators.ge(0))
    nick: Mapped[str | None] = field(default=None)
    level: Mapped[Level] = field(default=Level.LOW, index=True)
    balance: Mapped[Decimal] = field(default=Decimal(0))
    joined: Mapped[dt.datetime] = field(default=DAY)
    home: Mapped[Address | None] = field(default=None)
    extra: Mapped[Any] = field(default=None)
    tags: Mapped[list[str]] = field(factory=list, index=True)
    team: Mapped[Team | None] = relationship(default=None)
    follows: Mapped[list[User]] = relationship(factory=list)
    roles: Mapped[dict[str, Team]] = relationship(factory=dict)
    __table_args__ = (Index("by_team_joined", "team", "joined", cassandra_covering=True),)


def store(engine, entities):
    cassorm.create_all(engine, [Team, User])
    with cassorm.Session(engine) as session, session.begin():
        session.add_all(entities)
    settle(engine)


def few():
    core, web = Team(id="core", name="Core"), Team(id="web", name="Web")
    ada = User(id="ada", email="ada@x", age=36, team=core, tags=["a", "b"], home=Address("London"))
    bob = User(id="bob", email="bob@x", age=17, team=core, tags=["b"], follows=[ada], nick="B")
    cy = User(id="cy", email="cy@y", age=36, team=web, follows=[ada, bob], roles={"lead": web})
    di = User(id="di", email="di@y", age=50, level=Level.HIGH, balance=Decimal("0.10"))
    ada.extra, bob.extra, cy.extra = {"n": 5, "l": [1, 2]}, {"n": "five"}, ["x"]
    return [ada, bob, cy, di, Team(id="idle", name="Idle")]


def many(count):
    teams = [Team(id=f"t{n}", name=f"T{n}") for n in range(2)]
    return [
        User(
            id=f"u{n:04}",
            email=f"{n}@x",
            age=n // 3,
            team=teams[n % 2],
            joined=DAY + dt.timedelta(hours=n),
            tags=["rare"] if n % 200 == 7 else ["common"],
        )
        for n in range(count)
    ]


def ids(session, statement):
    return [entity.id for entity in session.scalars(statement)]
