"""A table that Polygene wrote is adopted in place, queried and changed."""

from __future__ import annotations

import datetime as dt
import json
from decimal import Decimal

import pytest
from sqlalchemy import select

import cassorm
from cassorm import Entity, Session, backref, check, field, relationship, repair
from cassorm.engine.dialect import database_of
from cassorm.exc import NotUnique, SchemaError
from cassorm_tests.maintenance.raw import store_of

PACKAGE = "com.example.library."


class Writer(Entity, type_name=PACKAGE + "Author"):
    name: str = field(unique=True)
    born: dt.date | None = field(default=None)
    mentor: Writer | None = relationship(default=None)
    books: list[Volume] = backref("author")


class Holding(Entity, type_name=PACKAGE + "Item"):
    title: str = field(index=True)
    tags: list[str] = field(factory=list, index=True)


class Volume(Holding, type_name=PACKAGE + "Book"):
    pages: int | None = field(default=None, index=True)
    price: Decimal | None = field(default=None)
    author: Writer | None = relationship(default=None)
    editors: list[Writer] = relationship(factory=list)


def test_a_polygene_table_is_adopted(shared_data, keyspace_url, cql, brief_lease):
    data = json.loads((shared_data / "polygene-rows.json").read_text(encoding="utf-8"))
    engine, models = cassorm.create_engine(keyspace_url), [Writer, Holding]
    keyspace = database_of(engine).options.keyspace
    replication = {"class": "SimpleStrategy", "replication_factor": 1}
    table, columns = f"{keyspace}.entitystore", ", ".join(data["rows"][0])
    cql.execute(f"CREATE KEYSPACE {keyspace} WITH replication = {replication}")
    cql.execute(data["ddl"].replace("library.entitystore", table))
    insert = cql.prepare(f"INSERT INTO {table} ({columns}) VALUES ({', '.join('?' * 11)})")
    for row in data["rows"]:
        cql.execute(insert, list(row.values()))

    def stored():
        return {row.id: row for row in cql.execute(f"SELECT {columns} FROM {table}")}

    before = stored()
    with Session(engine) as session, pytest.raises(SchemaError):
        session.get(Writer, "author-1")
    assert cassorm.migrate(engine, models, request_life=0).creates_tables

    with Session(engine) as session:
        thick = select(Volume).where(Volume.pages > 100)
        assert "ix_pages" in session.explain(thick)
        [book] = session.scalars(thick)
        assert (book.id, book.price, book.author.born) == ("book-1", Decimal("19.90"), dt.date(1858, 11, 20))
        assert book.author.books == [book]
        assert session.scalar(select(Holding.id).where(Holding.title == 'The "Best" Of')) == "text-quotes"
        assert stored() == before
        book.pages = 13
        session.commit()
        assert [
            each.id
            for each in session.scalars(select(Volume).where(Volume.pages < 100).order_by(Volume.pages))
        ] == ["book-3", "book-1"]
        session.add(Writer(name="Flann O'Brien"))
        with pytest.raises(NotUnique):
            session.commit()
    store_of(engine)
    after, was = stored()["book-1"], before["book-1"]
    assert (after.version, dict(after.props)) == ("1", dict(was.props) | {"pages": "13"})
    assert (after.manyassocs, after.namedassocs) == (was.manyassocs, was.namedassocs)
    assert check(engine, models).faults == 0

    # Polygene takes the table back for a while, and writes the book as it was.
    cql.execute(insert, next(list(row.values()) for row in data["rows"] if row["id"] == "book-1"))
    assert check(engine, models).faults == 2
    assert repair(engine, models).faults == 0
    with Session(engine) as session:
        assert [each.id for each in session.scalars(thick)] == ["book-1"]
    engine.dispose()
