"""Rows that Polygene wrote, and the scenarios of its entity store suite that no session test repeats."""

import datetime as dt
import json
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from sqlalchemy import select

from cassorm import Entity, Session, exc, inspect, relationship
from cassorm.store.requests import Row
from cassorm.values import codec_for
from cassorm_tests.session.models import ids, put_rows, row_of
from cassorm_tests.values.strategies import same
from cassorm_tests.values.test_polygene_rows import Library

LINKS = {
    "associations": ("{} | None", {"default": None}),
    "manyAssociations": ("list[{}]", {"factory": list}),
    "namedAssociations": ("dict[str, {}]", {"factory": dict}),
}


def short(java):
    return "Java" + java.replace("$", ".").rpartition(".")[2]


@pytest.fixture(scope="module")
def library(shared_data):
    library = Library(json.loads((shared_data / "polygene-rows.json").read_text(encoding="utf-8")))
    library.classes = {}
    for java, spec in library.model.items():
        if spec["kind"] == "entity":
            types = {name: library.annotation(each) | None for name, each in library.properties(java).items()}
            body = {"__annotations__": types, "__module__": __name__}
            for kind, (annotation, default) in LINKS.items():
                for name, target in spec[kind].items():
                    types[name], body[name] = annotation.format(short(target)), relationship(**default)
            base = library.classes.get(spec["extends"], Entity)
            library.classes[java] = type(Entity)(short(java), (base,), body, type_name=java)
    return library


@pytest.fixture
def session(engine, library):
    columns = [{name: value or {} for name, value in row.items() if name != "id"} for row in library.rows]
    put_rows(engine, [Row(row["id"], **each) for row, each in zip(library.rows, columns, strict=True)])
    with Session(engine) as session:
        session.info["get"] = lambda name, id: session.get(library.classes[f"com.example.library.{name}"], id)
        yield session


def test_every_row_loads_and_a_change_leaves_the_other_entries(session, engine, library):
    for row in library.rows:
        entity, before = session.get(library.classes[row["type"]], row["id"]), row_of(engine, row["id"])
        properties = library.properties(row["type"])
        for name, java in properties.items():
            text = row["props"].get(name)
            value = None if text is None else codec_for(library.annotation(java)).decode(text)
            assert same(getattr(entity, name), value)
        for name in inspect(entity).ids:
            setattr(entity, name, getattr(entity, name))
        session.commit()
        assert row_of(engine, row["id"]) == before
        name = next(name for name, java in properties.items() if java == "java.lang.String")
        setattr(entity, name, "changed")
        session.commit()
        after = row_of(engine, row["id"])
        assert (after.props, int(after.version)) == (
            before.props | {name: "changed"},
            int(before.version) + 1,
        )
        assert (after.assocs, after.manyassocs, after.namedassocs) == (
            before.assocs,
            before.manyassocs,
            before.namedassocs,
        )


def test_values_and_associations(session):
    get = session.info["get"]
    book, sample = get("Item", "book-1"), get("Sample", "sample-typical")
    assert (book.price, book.genre.name, book.author.born) == (
        Decimal("19.90"),
        "FICTION",
        dt.date(1858, 11, 20),
    )
    assert book.editors[0] is book.editors[2] is book.contributors["förord"]
    assert book.author.formerAddresses[1].building == 'Hus "B"'
    assert ids(get("Branch$Shelf", "shelf-1").branch.holdings) == ["book-2", "item-1", "book-1"]
    assert get("Item", "text-quotes").note == "C:\\temp\\new"
    assert (sample.int64, sample.bytes) == (9007199254740993, b"\1\2\3\xff")
    assert sample.nested.zonedDateTime == dt.datetime(2020, 3, 4, 13, 24, 35, tzinfo=ZoneInfo("Europe/Paris"))


def test_associations_are_set_and_cleared_and_a_removed_entity_is_gone(session, engine):
    book, author = session.info["get"]("Book", "book-2"), session.info["get"]("Author", "author-1")
    for version, values in [("1", (author, [author], {"a": author})), ("2", (None, [], {}))]:
        book.author, book.editors, book.contributors = values
        session.commit()
        session.refresh(book)
        assert (inspect(book).version, book.author, book.editors, book.contributors) == (version, *values)
    with Session(engine) as other:
        other.get(type(book), "book-2").pages = 1
        session.delete(book)
        session.commit()
        with pytest.raises(exc.Conflict, match="was deleted"):
            other.commit()
    assert sorted(ids(session.scalars(select(type(book))))) == ["book-1", "book-3"]
