"""The entities of the benchmarks: a hundred to a tag, and as a rule ten fields each."""

import functools

from sqlalchemy import Index

from cassorm import Mapped, field
from cassorm.engine.dialect import database_of
from cassorm_tests.benchmarks.fields import GROUP as GROUP
from cassorm_tests.benchmarks.fields import USUAL, base_of, declare
from cassorm_tests.benchmarks.fields import values as values
from cassorm_tests.benchmarks.timing import Library


@functools.cache
def models_of(shape):
    """The abstract base; what is read, with plain indexes and with a covering one; and what is inserted."""
    base = base_of(shape)

    def stored(name, indexed, **members):
        own = {each: Mapped[shape.types[each]] for each in indexed}
        return declare(name + shape.suffix, (base,), own, {each: field(index=True) for each in own} | members)

    covering = (Index("by_tag", "tag", cassandra_covering=True),)
    covered = stored("Covered", shape.indexed[1:], __table_args__=covering)
    return base, stored("Listed", shape.indexed), covered, stored("Added", shape.indexed)


Stocked, Listed, Covered, Added = models_of(USUAL)


def library_of(engine):
    database = database_of(engine)
    return Library("cassorm", lambda: database.store.sent, database.background.drain)


def in_session(make, function):
    """Do the work in a new session each time, as a request handler would."""

    def way(serial):
        with make() as session:
            return function(session, serial)

    return way
