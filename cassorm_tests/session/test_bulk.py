"""How a bulk load overlaps its caller's work with the store's, and what it sends."""

import asyncio
import threading

import attrs
import pytest
from sqlalchemy import func, select

from cassorm import Entity, Mapped, Session, bulk_load, create_all, exc, field, inspect
from cassorm import asyncio as awaited
from cassorm.engine.dialect import database_of
from cassorm.protocol.catalog.structures import Structure
from cassorm.session import bulk
from cassorm.session.bulk import _GROUP_ENTITIES as GROUP
from cassorm.store.cassandra import CassandraStore
from cassorm.store.requests import PutRow, Write
from cassorm_tests.session.models import waves


class Buoy(Entity):
    depth: Mapped[int] = field(index=True)


@pytest.fixture(params=["blocking", "awaited"])
def load(request, engine):
    create_all(engine, [Buoy])
    if request.param == "blocking":
        return lambda entities: bulk_load(engine, entities)
    return lambda entities: asyncio.run(awaited.bulk_load(awaited.AsyncEngine(engine), entities))


def intercept_rows(monkeypatch, engine, instead):
    store = database_of(engine).store
    submit = store.submit

    def choose(wave, done):
        rows = any(isinstance(each, Write) and isinstance(each.mutations[0], PutRow) for each in wave)
        instead(submit, wave, done) if rows else submit(wave, done)

    monkeypatch.setattr(store, "submit", choose)


def indexed(engine):
    with Session(engine) as session:
        return session.scalar(select(func.count()).select_from(Buoy).where(Buoy.depth >= 0))


def test_the_next_group_is_made_while_rows_are_unanswered(load, engine, monkeypatch):
    held, made = [], []
    intercept_rows(
        monkeypatch,
        engine,
        lambda submit, *call: submit(*call) if made[GROUP:] else held.append((submit, call)),
    )

    def buoys():
        for depth in range(GROUP + 10):
            if depth == GROUP + 5:
                ((submit, call),) = held
                submit(*call)
            made.append(Buoy(depth=depth))
            yield made[-1]

    assert load(buoys()) == GROUP + 10 == indexed(engine)
    with Session(engine) as session:
        session.add(made[0])
        assert not session.new


def test_a_group_that_fails_in_flight_stops_those_after_it(load, engine, monkeypatch):
    seen = []

    def fail_the_second(submit, wave, done):
        seen.append(wave)
        if len(seen) != 2:
            return submit(wave, done)
        threading.Thread(target=done, args=([exc.StoreError("The disk is full.")] * len(wave),)).start()

    intercept_rows(monkeypatch, engine, fail_the_second)
    with pytest.raises(exc.CommitUnknown, match="The disk is full") as caught:
        load(Buoy(depth=depth) for depth in range(3 * GROUP + 5))
    assert caught.value.loaded == GROUP == indexed(engine)


def test_all_is_stored_up_to_a_fault_of_the_source(load, engine):
    with pytest.raises(exc.InvalidValue) as caught:
        load(Buoy(depth=depth) for depth in [*range(GROUP + 3), "deep"])
    assert caught.value.loaded == GROUP + 3 == indexed(engine)


def test_the_entries_of_a_partition_share_a_request_and_end_up_sure(engine):
    create_all(engine, [Buoy])
    store = database_of(engine).store
    requests_of_entries, execute = [], store.execute

    def counting(wave):
        before, replies = store.sent, execute(wave)
        requests_of_entries.append(store.sent - before)
        return replies

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(store, "execute", counting)
        bulk_load(engine, (Buoy(depth=depth) for depth in range(GROUP)))
    assert max(requests_of_entries) <= (16 if isinstance(store, CassandraStore) else 1)
    with waves(engine) as sent:
        assert indexed(engine) == GROUP
    assert {type(request).__name__ for wave in sent for request in wave} == {"Slice"}


class Chart(Entity):
    title: Mapped[str] = field(index=True)


def test_texts_at_the_edge_of_the_quick_encoding(engine):
    create_all(engine, [Chart])
    titles = ["", "\0", "x" * 127, "x" * 128, "x" * 256, "\x7f", "\x80", "é" * 100]
    assert bulk_load(engine, [Chart(title=title) for title in titles * 3]) == 24
    with Session(engine) as session:
        for title in titles:
            assert [each.title for each in session.scalars(select(Chart).where(Chart.title == title))] == [
                title
            ] * 3


@pytest.mark.parametrize("on_duplicate", ["error", "skip", "replace"])
def test_a_reshard_between_the_steps_of_a_group_stores_each_entity_once(engine, monkeypatch, on_duplicate):
    create_all(engine, [Buoy])
    insert_fresh, (index,) = bulk.insert_fresh, Buoy.__mapper__.layout.indexes

    def once_a_reshard_has_begun(client, changes):
        old, resharded = client.catalog.types["Buoy"], attrs.evolve(index, id=index.id[::-1], shards=2)
        yield from client.catalog.replace("Buoy", old, old | {resharded.id: Structure.of(resharded, False)})
        yield from insert_fresh(client, changes)

    monkeypatch.setattr(bulk, "insert_fresh", once_a_reshard_has_begun)
    buoys = [Buoy(id="chosen", depth=0), Buoy(depth=1), Buoy(depth=2)]
    assert bulk_load(engine, buoys, on_duplicate) == 3 == indexed(engine)
    assert [inspect(buoy).version for buoy in buoys] == ["0"] * 3
