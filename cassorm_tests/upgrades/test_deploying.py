"""The moment at which a release with upgrade steps first writes, while the former one still runs."""

import pytest
from sqlalchemy import select

import cassorm
from cassorm import Session, bulk_load, create_all
from cassorm.exc import CorruptData, SchemaError
from cassorm.protocol.catalog import cache
from cassorm_tests.upgrades import first, second, third


@pytest.fixture
def older(engine, url, monkeypatch):
    """A session of the first release, in a program that has just read the catalog."""
    monkeypatch.setattr(cache, "LEASE", 0.8)
    other = cassorm.create_engine(url)
    bulk_load(other, [first.Item(code="old", name="Axe", price=1.0)])
    create_all(other, [first.Item])
    with Session(other) as session:
        yield session
    other.dispose()


def test_older_code_does_not_miss_the_first_upgraded_row(engine, older):
    bulk_load(engine, [second.Item(sku="new", title="Cog", price=200, slug="cog")])
    with pytest.raises(CorruptData):
        older.scalars(select(first.Item).where(first.Item.price > 1.5)).all()


def test_older_code_cannot_take_a_value_that_the_newer_has(engine, older):
    bulk_load(engine, [third.Item(sku="X-new", title="Cog", price=200, slug="cog")])
    older.add(first.Item(code="new", name="Cog", price=2.0))
    with pytest.raises(SchemaError):
        older.commit()


def test_only_the_first_program_waits(engine, older, url, monkeypatch):
    bulk_load(engine, [second.Item(sku="a", title="Cog", price=200, slug="cog")])
    monkeypatch.setattr(
        "cassorm.protocol.catalog.notices.Pause", lambda seconds: pytest.fail("It waited again.")
    )
    later = cassorm.create_engine(url)
    assert bulk_load(later, [second.Item(sku="b", title="Cog", price=200, slug="cog")]) == 1
    later.dispose()
