"""The entities of the benchmarks: ten fields each, a hundred to a tag."""

import datetime as dt

from sqlalchemy import Index

from cassorm import Entity, Mapped, field
from cassorm.engine.dialect import database_of
from cassorm_tests.benchmarks.timing import Library

GROUP = 100
START = dt.datetime(2024, 1, 1)


def values(number, tag=None):
    return {
        "tag": tag or f"tag-{number // GROUP}",
        "name": f"Item number {number}",
        "city": "Reykjavik",
        "note": "A note of some forty characters, or so..",
        "stock": number % 1000,
        "rank": number,
        "views": 7 * number,
        "score": number / 8,
        "active": number % 2 == 0,
        "created": START + dt.timedelta(seconds=number),
    }


class Stocked(Entity, abstract=True):
    tag: Mapped[str]
    name: Mapped[str]
    city: Mapped[str]
    note: Mapped[str]
    stock: Mapped[int]
    rank: Mapped[int]
    views: Mapped[int]
    score: Mapped[float]
    active: Mapped[bool]
    created: Mapped[dt.datetime]


class Listed(Stocked):
    """What is read. Its number never changes."""

    tag: Mapped[str] = field(index=True)


class Covered(Stocked):
    __table_args__ = (Index("by_tag", "tag", cassandra_covering=True),)


class Added(Stocked):
    """What is inserted."""

    tag: Mapped[str] = field(index=True)


def library_of(engine):
    database = database_of(engine)
    return Library("cassorm", lambda: database.store.sent, database.background.drain)


def in_session(make, function):
    """Do the work in a new session each time, as a request handler would."""

    def way(serial):
        with make() as session:
            return function(session, serial)

    return way
