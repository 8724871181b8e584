"""Everyday work on Cassandra: cassorm beside coodie and bare driver code."""

import asyncio
import contextlib
import random
import uuid

from sqlalchemy import func, select

from cassorm import bulk_load, create_all, sessionmaker
from cassorm.asyncio import AsyncEngine, async_sessionmaker
from cassorm.engine.dialect import database_of
from cassorm_tests.benchmarks import invoices, peers
from cassorm_tests.benchmarks.models import GROUP, Added, Covered, Listed, in_session, library_of, values
from cassorm_tests.benchmarks.timing import Work, report

LOAD = 2000


def run(engine, rounds, only, rows, chinook):
    options = database_of(engine).options
    create_all(engine, [Listed, Covered, Added])
    with (
        peers.connected(options, "coodie") as (coodies_session, coodie),
        peers.connected(options, "bare") as (driver, bare),
        contextlib.closing(asyncio.new_event_loop()) as loop,
    ):
        peers.start_coodie(coodies_session, options.keyspace)
        listed = [Listed(**values(number)) for number in range(rows)]
        bulk_load(engine, listed)
        bulk_load(engine, (Covered(**values(number)) for number in range(rows)))
        ids = [entity.id for entity in listed]
        del listed
        peers.save_in_batches(peers.Listed(id=id, **values(number)) for number, id in enumerate(ids))
        bench = Bench(engine, driver, ids, library_of(engine), coodie, bare)
        works = [*bench.reads(), bench.async_gets(loop), *bench.queries(), *bench.updates(), *bench.inserts()]
        if chinook.is_file():
            works.append(invoices.work(engine, chinook, bench.ours, coodie))
        report(works, rounds, ["coodie", "bare"], only)


class Bench:
    def __init__(self, engine, driver, ids, ours, coodie, bare):
        self.engine, self.driver, self.ids = engine, driver, ids
        self.ours, self.coodie, self.bare = ours, coodie, bare
        self.sessions = sessionmaker(engine)
        self.by_id = driver.prepare("SELECT * FROM listed WHERE id = ?")
        self.shuffled = random.Random(1).sample(ids, len(ids)) * 2

    def work(self, name, answer, repeats, ours, coodie, bare=None):
        ways = {self.ours: in_session(self.sessions, ours), self.coodie: coodie}
        return Work(name, ways | ({self.bare: bare} if bare else {}), answer, repeats)

    def some(self, serial, count):
        start = serial * count % len(self.ids)
        return self.shuffled[start : start + count]

    def tag(self, serial):
        return f"tag-{serial * 37 % (len(self.ids) // GROUP)}"

    def reads(self):
        by_ids = self.driver.prepare("SELECT * FROM listed WHERE id IN ?")
        by_ids.fetch_size = None  # unpaged, the server reads the partitions side by side
        yield self.work(
            "get",
            True,
            300,
            lambda session, n: session.get(Listed, *self.some(n, 1)) is not None,
            lambda n: peers.Listed.get(id=self.some(n, 1)[0]) is not None,
            lambda n: self.driver.execute(self.by_id, self.some(n, 1)).one() is not None,
        )
        yield self.work(
            "get_many of 100",
            100,
            30,
            lambda session, n: len(list(filter(None, session.get_many(Listed, self.some(n, 100))))),
            lambda n: len(peers.Listed.find(id__in=self.some(n, 100)).all()),
            lambda n: len(self.driver.execute(by_ids, [self.some(n, 100)]).all()),
        )

    def async_gets(self, loop):
        sessions = async_sessionmaker(AsyncEngine(self.engine))

        async def ours(id):
            async with sessions() as session:
                return await session.get(Listed, id)

        def together(get):
            async def wave(serial):
                return len(list(filter(None, await asyncio.gather(*map(get, self.some(serial, 64))))))

            return lambda serial: loop.run_until_complete(wave(serial))

        ways = {
            self.ours: together(ours),
            self.coodie: together(lambda id: peers.AsyncListed.get(id=id)),
        }
        return Work("64 concurrent async gets", ways, 64, 30)

    def queries(self):
        by_tag = self.driver.prepare("SELECT * FROM listed WHERE tag = ?")
        count = self.driver.prepare("SELECT count(*) FROM listed WHERE tag = ?")
        for name, model in (("a plain", Listed), ("a covering", Covered)):
            yield self.work(
                f"100 by {name} index",
                GROUP,
                40,
                lambda session, n, model=model: len(
                    session.scalars(select(model).where(model.tag == self.tag(n))).all()
                ),
                lambda n: len(peers.Listed.find(tag=self.tag(n)).all()),
                lambda n: len(self.driver.execute(by_tag, [self.tag(n)]).all()),
            )
        yield self.work(
            "count by an index",
            GROUP,
            100,
            lambda session, n: session.scalar(
                select(func.count()).select_from(Listed).where(Listed.tag == self.tag(n))
            ),
            lambda n: peers.Listed.find(tag=self.tag(n)).count(),
            lambda n: self.driver.execute(count, [self.tag(n)]).one()[0],
        )
        yield self.work(
            f"list a type of {len(self.ids):,}",
            len(self.ids),
            1,
            lambda session, n: len(session.scalars(select(Listed)).all()),
            lambda n: len(peers.Listed.find().all()),
            lambda n: len(self.driver.execute("SELECT * FROM listed").all()),
        )

    def updates(self):
        """The peers' ten conditional updates are not atomic; cassorm's commit is."""
        read = self.driver.prepare("SELECT id, stock FROM listed WHERE id IN ?")
        swap = self.driver.prepare("UPDATE listed SET stock = ? WHERE id = ? IF stock = ?")

        def ours(session, ids):
            entities = session.get_many(Listed, ids) if len(ids) > 1 else [session.get(Listed, *ids)]
            for entity in entities:
                entity.stock += 1
            session.commit()
            return len(entities)

        def coodies(ids):
            found = peers.Listed.find(id__in=ids).all() if len(ids) > 1 else [peers.Listed.get(id=ids[0])]
            return sum(
                peers.Listed.find(id=each.id)
                .update(if_conditions={"stock": each.stock}, stock=each.stock + 1)
                .applied
                for each in found
            )

        def bare(ids):
            rows = self.driver.execute(read, [ids])
            futures = [self.driver.execute_async(swap, [stock + 1, id, stock]) for id, stock in rows]
            return sum(future.result().one()[0] for future in futures)

        for name, count, repeats in (("read, change and commit one", 1, 150), ("the same for 10", 10, 30)):
            yield self.work(
                name,
                count,
                repeats,
                lambda session, n, count=count: ours(session, self.some(n, count)),
                lambda n, count=count: coodies(self.some(n, count)),
                lambda n, count=count: bare(self.some(n, count)),
            )

    def inserts(self):
        """An insert has no answer to check but that it raises nothing; the loads return their counts."""
        names = ["id", *values(0)]
        insert = self.driver.prepare(
            f"INSERT INTO added ({', '.join(names)}) VALUES ({', '.join('?' * len(names))})"
        )

        def ours(session, serial):
            session.add(Added(**values(serial)))
            session.commit()

        def bare(serial):
            self.driver.execute(insert, [str(uuid.uuid4()), *values(serial).values()])

        def document(number):
            return peers.Added(id=str(uuid.uuid4()), **values(number))

        yield self.work("insert with one index", None, 200, ours, lambda n: document(n).save(), bare)
        yield self.work(
            f"bulk_load of {LOAD:,} with one index",
            LOAD,
            1,
            lambda session, n: bulk_load(self.engine, (Added(**values(number)) for number in range(LOAD))),
            lambda n: peers.save_in_batches(map(document, range(LOAD))),
        )
