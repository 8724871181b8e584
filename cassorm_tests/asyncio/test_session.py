"""What is particular to `AsyncSession`. The suite in `session/` runs through it as well."""

import asyncio
import threading

import pytest
from sqlalchemy import func, select, text
from sqlalchemy.exc import (
    ArgumentError,
    InvalidRequestError,
    MultipleResultsFound,
    NoResultFound,
    ResourceClosedError,
)
from sqlalchemy.orm import raiseload, selectinload

import cassorm
from cassorm import asyncio as aio
from cassorm.engine.dialect import database_of
from cassorm.exc import CommitUnknown, NotUnique, SchemaError, StoreError
from cassorm.store.requests import NoReply, ReadRows, SwapRow
from cassorm_tests.asyncio.models import Barrel, Crew, Sailor


def barrels(count):
    return (Barrel(number=number) for number in range(count))


async def add_crews(sessions):
    async with sessions.begin() as session:
        for name in "ab":
            crew = Crew(id=name, name=name)
            session.add_all(Sailor(id=f"{name}{n}", name=f"{name}{n}", crew=crew) for n in (1, 2))


def record_waves(monkeypatch, engine):
    store, waves = database_of(engine).store, []
    submit = store.submit
    monkeypatch.setattr(store, "submit", lambda wave, done: (waves.append(wave), submit(wave, done)))
    return waves


async def test_both_sessions_return_all_of_12000_rows(engine, async_engine, sessions):
    assert await aio.bulk_load(async_engine, barrels(12_000)) == 12_000
    numbers, everything = select(Barrel.number), list(range(12_000))
    with cassorm.Session(engine) as blocking:
        assert sorted(each.number for each in blocking.scalars(select(Barrel))) == everything
    async with sessions() as session:
        assert sorted(each.number for each in await session.scalars(select(Barrel))) == everything
        assert sorted([number async for number in await session.stream_scalars(numbers)]) == everything


async def test_an_engine_from_its_url_to_its_end_never_waits_on_the_loops_thread(url, monkeypatch):
    engine = aio.create_async_engine(url)
    store, loop_thread, blocked = database_of(engine.sync_engine).store, threading.current_thread(), []

    def watch(target, name):
        original = getattr(target, name)

        def call(*args, **keywords):
            if threading.current_thread() is loop_thread:
                blocked.append(name)
            return original(*args, **keywords)

        monkeypatch.setattr(target, name, call)

    for name in ("execute", "raw", "close"):
        watch(store, name)
    if url.startswith("cassandra:"):
        from cassorm.store.cassandra.link import Connected

        watch(Connected, "__init__")
        watch(Connected, "prepare")
    await aio.create_all(engine, [Barrel])
    async with aio.AsyncSession(engine) as session:
        session.add(Barrel(id="b", number=1))
        await session.commit()
        async with engine.connect() as connection:
            assert (
                await connection.scalar(text("SELECT id FROM entitystore WHERE id = :id"), {"id": "b"}) == "b"
            )
            assert (await connection.exec_driver_sql("SELECT type FROM entitystore")).all() == [("Barrel",)]
        await aio.drop_all(engine)
        with pytest.raises(SchemaError, match="create_all"):
            await session.get(Barrel, "c")
    await engine.dispose()
    assert blocked == []


def test_blocking_create_all_takes_an_async_engine_and_several_loops_share_it():
    engine = aio.create_async_engine("cassandra+embedded://")
    cassorm.create_all(engine, [Barrel])
    cassorm.create_all(engine.sync_engine, [Barrel])
    assert [asyncio.run(aio.bulk_load(engine, barrels(2))) for _ in range(2)] == [2, 2]
    with pytest.raises(ArgumentError, match="would block the event loop"):
        cassorm.Session(engine)
    with pytest.raises(ArgumentError, match="create_async_engine"):
        aio.AsyncSession(engine.sync_engine)


async def test_concurrent_gets_travel_as_one_read(engine, async_engine, sessions, monkeypatch):
    await aio.bulk_load(async_engine, [Barrel(id=str(number), number=number) for number in range(60)])
    waves = record_waves(monkeypatch, engine)

    async def get(number):
        async with sessions() as session:
            return await session.get(Barrel, str(number))

    found = await asyncio.gather(*map(get, [*range(63), 0]))
    assert [each and each.number for each in found] == [*range(60), None, None, None, 0]
    assert found[0] is not found[-1]
    assert waves == [(ReadRows([str(number) for number in range(63)]),)]


async def test_a_read_that_is_refused_fails_only_its_own_task(engine, sessions, monkeypatch):
    await add_crews(sessions)
    store = database_of(engine).store
    submit = store.submit
    monkeypatch.setattr(
        store,
        "submit",
        lambda wave, done: done([StoreError("Too large.")]) if "a" in wave[0].keys else submit(wave, done),
    )
    a, b = await asyncio.gather(sessions().get(Crew, "a"), sessions().get(Crew, "b"), return_exceptions=True)
    assert (type(a), b.name) == (StoreError, "b")


async def test_a_lazy_load_says_what_to_await_and_then_loads_for_the_whole_result(
    engine, sessions, monkeypatch
):
    await add_crews(sessions)
    async with sessions() as session:
        sailors = (await session.scalars(select(Sailor).order_by(Sailor.name))).all()
        with pytest.raises(InvalidRequestError, match=r"await entity\.awaitable_attrs\.crew.*selectinload"):
            _ = sailors[0].crew
        waves = record_waves(monkeypatch, engine)
        assert [(await each.awaitable_attrs.crew).name for each in sailors] == ["a", "a", "b", "b"]
        assert len(waves) == 1
        assert await sailors[0].crew.awaitable_attrs.sailors == sailors[:2]
        session.expire(sailors[0])
        with pytest.raises(InvalidRequestError, match="awaitable_attrs"):
            _ = sailors[0].name
        assert await sailors[0].awaitable_attrs.name == "a1"


async def test_get_obeys_loader_options(sessions):
    await add_crews(sessions)
    async with sessions() as session:
        sailor = await session.get(
            Sailor, "a1", options=[selectinload(Sailor.crew).selectinload(Crew.sailors)]
        )
        assert [each.id for each in sailor.crew.sailors] == ["a1", "a2"]
        sailor = await session.get(Sailor, "b1", options=[raiseload(Sailor.crew)])
        with pytest.raises(InvalidRequestError, match="raiseload"):
            await sailor.awaitable_attrs.crew


async def test_a_stream_has_the_methods_of_a_result(async_engine, sessions):
    await aio.bulk_load(async_engine, barrels(7))
    numbers = select(Barrel.number).order_by(Barrel.number).execution_options(yield_per=3)
    async with sessions() as session:
        result = await session.stream(numbers)
        assert (result.keys(), (await result.fetchone()).number) == (["number"], 0)
        assert await result.mappings().fetchmany(1) == [{"number": 1}]
        assert [part async for part in result.scalars().partitions()] == [[2, 3, 4], [5, 6]]
        assert await (await session.stream_scalars(numbers)).unique(lambda n: n // 3).all() == [0, 3, 6]
        assert await (await session.stream(select(func.count()).select_from(Barrel))).scalar_one() == 7
        with pytest.raises(MultipleResultsFound):
            await (await session.stream(numbers)).one()
        with pytest.raises(NoResultFound):
            await (await session.stream(numbers.where(Barrel.number > 9))).one()
        result = await session.stream(numbers)
        assert await result.first() == (0,)
        with pytest.raises(ResourceClosedError):
            await result.all()


async def test_two_tasks_cannot_use_one_session_at_once(sessions):
    await add_crews(sessions)
    async with sessions() as session:
        first, second = await asyncio.gather(
            session.get(Crew, "a"), session.get(Crew, "b"), return_exceptions=True
        )
        assert isinstance(second, InvalidRequestError) and "a session of its own" in str(second)
        session.add(Crew(id="c"))
        commit = asyncio.create_task(session.commit())
        await asyncio.sleep(0)
        for misuse in (lambda: session.add(Crew()), lambda: setattr(first, "name", "x"), session.expunge_all):
            with pytest.raises(InvalidRequestError, match="one task at a time"):
                misuse()
        with pytest.raises(InvalidRequestError, match="one task at a time"):
            await session.rollback()
        await commit
        first.name = "later"
        await session.commit()
    assert [crew.name for crew in await sessions().get_many(Crew, ["a", "c"])] == ["later", ""]


async def test_run_loses_no_update_among_tasks(sessions):
    await add_crews(sessions)

    async def pay(session):
        giver, taker = await session.get_many(Sailor, ["a1", "a2"])
        giver.coins -= 1
        taker.coins += 1
        return taker.coins

    assert sorted(await asyncio.gather(*(sessions.run(pay) for _ in range(8)))) == list(range(1, 9))


async def test_bulk_load_takes_an_async_iterable_and_keeps_what_came_before_its_error(async_engine, sessions):
    async def source():
        for barrel in barrels(1005):
            yield barrel
        raise OSError("The feed broke.")

    with pytest.raises(OSError, match="feed") as caught:
        await aio.bulk_load(async_engine, source())
    assert caught.value.loaded == await sessions().scalar(select(func.count(Barrel.id))) == 1005


async def test_the_uniqueness_recipe(async_engine, sessions):
    keys = [("names", "ada"), ("mail", "ada@example.org")]
    first, second = (aio.UniquenessConstraint(async_engine, keys, lock_id=name) for name in "12")
    await first.acquire()
    async with sessions() as session:
        session.add(Crew(id="refused"))
        with pytest.raises(NotUnique):
            await second.acquire_and_mutate(session)
        await session.rollback()
        await first.release()
        session.add(Crew(id="stored"))
        await second.acquire_and_mutate(session)
    assert await first.holders() == dict.fromkeys(keys, "2")
    assert (await sessions().scalars(select(Crew.id))).all() == ["stored"]


async def test_an_unknown_commit_is_resolved_by_awaiting(engine, sessions, monkeypatch):
    await add_crews(sessions)
    database = database_of(engine)
    submit, cut = database.store.submit, []

    def lose_replies(wave, done):
        if cut:
            return done([NoReply("Cut off.")] * len(wave))
        if isinstance(wave[0], SwapRow):
            cut.append(True)
            return submit(wave, lambda _: done([NoReply("Cut off.")]))
        submit(wave, done)

    async with sessions() as session:
        (await session.get(Crew, "a")).name = "renamed"
        with monkeypatch.context() as patch:
            patch.setattr(database.store, "submit", lose_replies)
            patch.setattr(database.client, "timeout", 0.05)
            with pytest.raises(CommitUnknown) as unknown:
                await session.commit()
            with pytest.raises(CommitUnknown) as still_unknown:
                await unknown.value.resolve()
        assert await still_unknown.value.resolve() is True
