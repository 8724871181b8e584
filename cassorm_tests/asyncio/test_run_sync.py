"""Blocking code inside the transaction of an `AsyncSession`."""

import asyncio
import threading

import pytest
from sqlalchemy.exc import ArgumentError, InvalidRequestError

from cassorm_tests.asyncio.models import Crew, Sailor


@pytest.fixture
def ann(engine, sessions):
    async def add():
        async with sessions.begin() as session:
            session.add(Sailor(id="ann", name="Ann", crew=Crew(id="red", name="Red")))

    asyncio.run(add())


async def test_it_loads_lazily_in_the_same_transaction(sessions, ann):
    def pay(session, id, *, coins):
        sailor = session.get(Sailor, id)
        sailor.coins += coins
        return sailor.crew.name

    async with sessions.begin() as session:
        sailor = await session.get(Sailor, "ann")
        sailor.coins = 1
        assert await session.run_sync(pay, "ann", coins=2) == "Red"
        with pytest.raises(InvalidRequestError, match="cannot await"):
            len(sailor.crew.sailors)
        with pytest.raises(ZeroDivisionError):
            await session.run_sync(lambda _: 1 / 0)
    async with sessions() as session:
        assert (await session.get(Sailor, "ann")).coins == 3


async def test_no_task_gets_in_until_the_thread_ends_even_if_cancelled(sessions, ann):
    began, may_end = threading.Event(), threading.Event()

    def slow(session):
        began.set()
        may_end.wait(10)
        session.get(Sailor, "ann").coins = 5

    async with sessions() as session:
        sailor = await session.get(Sailor, "ann")
        task = asyncio.create_task(session.run_sync(slow))
        await asyncio.to_thread(began.wait)
        for _ in range(2):
            task.cancel()
            await asyncio.sleep(0)
            for use in lambda: session.add(Crew()), lambda: sailor.crew:
                with pytest.raises(InvalidRequestError, match="Another task"):
                    use()
        may_end.set()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert sailor.coins == 5
        await session.commit()


async def test_neighbouring_mistakes_have_remedies(async_engine, sessions):
    for owner, name in (async_engine, "begin"), (async_engine.connect(), "run_sync"):
        with pytest.raises(AttributeError, match="create_all"):
            getattr(owner, name)
    with pytest.raises(ArgumentError, match="async def"):
        await sessions.run(lambda session: None)


async def test_a_rollback_takes_back_what_it_loaded(sessions, ann):
    async with sessions() as session:
        (await session.get(Sailor, "ann")).crew = None
        crew = await session.get(Crew, "red")
        assert await session.run_sync(lambda _: list(crew.sailors)) == []
        await session.rollback()
        assert [sailor.id for sailor in await crew.awaitable_attrs.sailors] == ["ann"]


async def test_a_function_that_raises_stop_iteration_ends(sessions):
    async with sessions() as session:
        with pytest.raises(RuntimeError, match="StopIteration"):
            await session.run_sync(lambda _: next(iter(())))
