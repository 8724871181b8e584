"""A task is cancelled at each of its waves in turn, and that wave reaches the store before or after."""

import asyncio
import itertools

import pytest
from sqlalchemy import inspect, select
from sqlalchemy.exc import ResourceClosedError
from sqlalchemy.orm import selectinload

from cassorm import asyncio as aio
from cassorm.engine.dialect import database_of
from cassorm.exc import Conflict
from cassorm.protocol.cells import Intent
from cassorm.store.requests import ReadRecords, ReadRows
from cassorm_tests.asyncio.models import Barrel, Crew, Hull, Nail, Plank, Sailor

IDS = ["ann", "bob"]


async def cancelled_at(engine, number, operation, late=False):
    """False if the operation ended before that wave. Afterwards, nothing is left in flight."""
    database, count, held = database_of(engine), itertools.count(), []
    store, loop = database.store, asyncio.get_running_loop()
    submit, answered = store.submit, asyncio.Event()

    def send(wave, done):
        submit(wave, lambda replies: (done(replies), loop.call_soon_threadsafe(answered.set)))

    def intercept(wave, done):
        if next(count) != number:
            return submit(wave, done)
        loop.call_soon(task.cancel)
        held.append((wave, done)) if late else loop.call_soon(send, wave, done)

    store.submit = intercept
    task = asyncio.create_task(operation)
    await asyncio.wait([task])
    del store.submit
    if not task.cancelled():
        task.result()
        return False
    await asyncio.to_thread(database.background.drain)
    for wave, done in held:
        send(wave, done)
    await answered.wait()
    return True


def undecided_intents(engine):
    """Only these make a rival wait."""
    store = database_of(engine).store
    (rows,) = store.execute([ReadRows(IDS)])
    transactions = {Intent.of(row).transaction for row in rows.values() if row.intent}
    return transactions - store.execute([ReadRecords(list(transactions))])[0].keys()


async def add_sailors(sessions):
    async with sessions.begin() as session:
        crew = Crew(id="crew")
        session.add_all(Sailor(id=id, name=id, crew=crew) for id in IDS)


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("rows", [1, 2])
async def test_a_cancelled_commit_is_whole_or_nothing_and_holds_nobody_up(engine, sessions, rows, late):
    await add_sailors(sessions)
    session, outcomes, ids = sessions(), set(), IDS[:rows]
    for number in itertools.count():
        sailors = await session.get_many(Sailor, ids)
        before = sailors[0].coins
        for sailor in sailors:
            sailor.coins += 1
        if not await cancelled_at(engine, number, session.commit(), late):
            break
        assert not (session.in_transaction() or session.dirty or undecided_intents(engine))
        await session.rollback()
        (coins,) = {sailor.coins for sailor in await session.get_many(Sailor, ids)}
        indexed = await session.scalars(select(Sailor.id).where(Sailor.coins == coins, Sailor.coins > 0))
        assert sorted(indexed) == (ids if coins else [])
        outcomes.add(coins - before)
    # Work that takes over from a cancelled joint commit shuts out the writes that are still on their way.
    assert outcomes == ({0} if late and rows == 2 else {0, 1})


async def test_a_cancelled_retry_gives_up_the_rows_that_it_reserved(engine, sessions):
    await add_sailors(sessions)
    for number in itertools.count():
        losses = iter(range(3))

        async def lose_three_times(session, losses=losses):
            if next(losses, None) is not None:
                raise Conflict("Lost.", IDS)
            (await session.get(Sailor, "ann")).coins += 1

        if not await cancelled_at(engine, number, sessions.run(lose_three_times)):
            break
        assert not undecided_intents(engine)
    assert number > 3


async def test_a_cancelled_query_leaves_the_session_and_its_changes(engine, sessions):
    await add_sailors(sessions)
    query = select(Sailor).where(Sailor.coins >= 0).order_by(Sailor.name).options(selectinload(Sailor.crew))
    for number in itertools.count():
        async with sessions() as session:
            session.add(Sailor(name="cy"))
            if not await cancelled_at(engine, number, session.scalars(query)):
                break
            found = [(each.name, each.crew and each.crew.id) for each in await session.scalars(query)]
            assert found == [("ann", "crew"), ("bob", "crew"), ("cy", None)]
    assert number >= 2


async def test_a_cancelled_delete_is_whole_or_nothing(engine, sessions):
    await add_sailors(sessions)
    for number in itertools.count():
        async with sessions() as session:
            crew = await session.get(Crew, "crew")

            async def delete(session=session, crew=crew):
                await session.delete(crew)
                await session.flush()

            if not await cancelled_at(engine, number, delete()):
                break
            crewless = (await session.scalars(select(Sailor.id).where(Sailor.crew.is_(None)))).all()
            assert sorted(crewless) == (IDS if crew in session.deleted else [])
    assert number >= 1


@pytest.mark.parametrize("operation", ["flush", "commit"])
async def test_cancelling_while_consequences_are_read_loses_none_of_them(engine, sessions, operation):
    async with sessions.begin() as session:
        session.add_all([Hull(id="hull", planks=[plank := Plank(id="plank")]), Nail(id="nail", plank=plank)])
    async with sessions() as session:
        (await session.get(Hull, "hull", options=[selectinload(Hull.planks)])).planks.clear()
        assert (await session.scalars(select(Plank))).all() == []
        assert await cancelled_at(engine, 0, getattr(session, operation)())
        if operation == "commit":
            assert not (session.dirty or session.deleted)
        else:
            await session.commit()
    nail = await sessions().get(Nail, "nail")
    assert inspect(nail).ids == {"plank": "plank" if operation == "commit" else None}


async def test_a_cancelled_stream_refuses_to_go_on(engine, async_engine, sessions):
    await aio.bulk_load(async_engine, [Barrel(number=number) for number in range(50)])
    result = await sessions().stream(select(Barrel).execution_options(yield_per=2))
    assert await cancelled_at(engine, 0, result.all())
    with pytest.raises(ResourceClosedError, match="would miss rows"):
        await result.all()


async def test_cancelling_one_get_spares_those_that_travel_with_it(sessions):
    await add_sailors(sessions)
    first, second = (asyncio.create_task(sessions().get(Sailor, id)) for id in IDS)
    await asyncio.sleep(0)
    first.cancel()
    assert (await second).name == "bob"
    assert first.cancelled()
