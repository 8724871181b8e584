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
from cassorm_tests.benchmarks.fields import GROUP, USUAL
from cassorm_tests.benchmarks.models import in_session, library_of, models_of
from cassorm_tests.benchmarks.timing import Work, measure, report

LOAD = 2000


def run(engine, rounds, only, rows, chinook):
    with rivals(engine) as sides:
        bench = Bench(sides, USUAL, rows)
        works = [*bench.reads(), bench.async_gets(), *bench.queries(), *bench.updates(), *bench.inserts()]
        if chinook.is_file():
            works.append(invoices.work(engine, chinook, bench.ours, bench.coodie))
        # For its first minute a server spends one core on compiling itself.
        for work in works:
            if not only or only in work.name:
                measure(work, rounds)
        report(works, rounds, ["coodie", "bare"], only)


@contextlib.contextmanager
def rivals(engine):
    """What a `Bench` runs on."""
    options = database_of(engine).options
    create_all(engine, [])
    with (
        peers.connected(options, "coodie") as (coodies_session, coodie),
        peers.connected(options, "bare") as (driver, bare),
        contextlib.closing(asyncio.new_event_loop()) as loop,
    ):
        peers.start_coodie(coodies_session, options.keyspace)
        yield engine, driver, loop, library_of(engine), coodie, bare


class Bench:
    """Stores so many entities of a shape for each library, and gives the works on them."""

    def __init__(self, sides, shape, rows, load=LOAD):
        self.engine, self.driver, self.loop, self.ours, self.coodie, self.bare = sides
        self.shape, self.values, self.load = shape, shape.values, load
        _, self.Listed, self.Covered, self.Added = models_of(shape)
        self.Document, self.AsyncDocument, self.AddedDocument = peers.documents_of(shape)
        self.table = self.Document.Settings.name
        self.batch = peers.batch_size(shape)
        self.ids = self._fill(rows)
        self.sessions, self.async_sessions = (
            sessionmaker(self.engine),
            async_sessionmaker(AsyncEngine(self.engine)),
        )
        self.by_id = self.driver.prepare(f"SELECT * FROM {self.table} WHERE id = ?")
        self.shuffled = random.Random(1).sample(self.ids, rows) * 2

    def _fill(self, rows):
        create_all(self.engine, [self.Listed, self.Covered, self.Added])
        self.Document.sync_table()
        self.AddedDocument.sync_table()
        listed = [self.Listed(**self.values(number)) for number in range(rows)]
        bulk_load(self.engine, listed)
        bulk_load(self.engine, (self.Covered(**self.values(number)) for number in range(rows)))
        ids = [entity.id for entity in listed]
        documents = (self.Document(id=id, **self.values(number)) for number, id in enumerate(ids))
        peers.save_in_batches(documents, self.batch)
        return ids

    def work(self, name, answer, repeats, ours, coodie, bare=None):
        ways = {self.ours: in_session(self.sessions, ours), self.coodie: coodie}
        return Work(name, ways | ({self.bare: bare} if bare else {}), answer, repeats)

    def some(self, serial, count):
        start = serial * count % len(self.ids)
        return self.shuffled[start : start + count]

    def tag(self, serial):
        return f"tag-{serial * 37 % (len(self.ids) // GROUP)}"

    def reads(self):
        by_ids = self.driver.prepare(f"SELECT * FROM {self.table} WHERE id IN ?")
        by_ids.fetch_size = None  # unpaged, the server reads the partitions side by side
        yield self.work(
            "get",
            True,
            300,
            lambda session, n: session.get(self.Listed, *self.some(n, 1)) is not None,
            lambda n: self.Document.get(id=self.some(n, 1)[0]) is not None,
            lambda n: self.driver.execute(self.by_id, self.some(n, 1)).one() is not None,
        )
        yield self.work(
            "get_many of 100",
            100,
            30,
            lambda session, n: len(list(filter(None, session.get_many(self.Listed, self.some(n, 100))))),
            lambda n: len(self.Document.find(id__in=self.some(n, 100)).all()),
            lambda n: len(self.driver.execute(by_ids, [self.some(n, 100)]).all()),
        )

    def async_gets(self):
        async def ours(id):
            async with self.async_sessions() as session:
                return await session.get(self.Listed, id)

        def together(get):
            async def wave(serial):
                return len(list(filter(None, await asyncio.gather(*map(get, self.some(serial, 64))))))

            return lambda serial: self.loop.run_until_complete(wave(serial))

        ways = {
            self.ours: together(ours),
            self.coodie: together(lambda id: self.AsyncDocument.get(id=id)),
        }
        return Work("64 concurrent async gets", ways, 64, 30)

    def queries(self):
        by_tag = self.driver.prepare(f"SELECT * FROM {self.table} WHERE tag = ?")
        count = self.driver.prepare(f"SELECT count(*) FROM {self.table} WHERE tag = ?")
        for name, model in (("a plain", self.Listed), ("a covering", self.Covered)):
            yield self.work(
                f"100 by {name} index",
                GROUP,
                40,
                lambda session, n, model=model: len(
                    session.scalars(select(model).where(model.tag == self.tag(n))).all()
                ),
                lambda n: len(self.Document.find(tag=self.tag(n)).all()),
                lambda n: len(self.driver.execute(by_tag, [self.tag(n)]).all()),
            )
        yield self.work(
            "count by an index",
            GROUP,
            100,
            lambda session, n: session.scalar(
                select(func.count()).select_from(self.Listed).where(self.Listed.tag == self.tag(n))
            ),
            lambda n: self.Document.find(tag=self.tag(n)).count(),
            lambda n: self.driver.execute(count, [self.tag(n)]).one()[0],
        )
        yield self.work(
            f"list a type of {len(self.ids):,}",
            len(self.ids),
            1,
            lambda session, n: len(session.scalars(select(self.Listed)).all()),
            lambda n: len(self.Document.find().all()),
            lambda n: len(self.driver.execute(f"SELECT * FROM {self.table}").all()),
        )

    def updates(self):
        """The peers' ten conditional updates are not atomic; cassorm's commit is."""
        read = self.driver.prepare(f"SELECT id, stock FROM {self.table} WHERE id IN ?")
        swap = self.driver.prepare(f"UPDATE {self.table} SET stock = ? WHERE id = ? IF stock = ?")

        def ours(session, ids):
            entities = (
                session.get_many(self.Listed, ids) if len(ids) > 1 else [session.get(self.Listed, *ids)]
            )
            for entity in entities:
                entity.stock += 1
            session.commit()
            return len(entities)

        def coodies(ids):
            found = self.Document.find(id__in=ids).all() if len(ids) > 1 else [self.Document.get(id=ids[0])]
            return sum(
                self.Document.find(id=each.id)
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
        table, names = self.AddedDocument.Settings.name, ["id", *self.values(0)]
        insert = self.driver.prepare(
            f"INSERT INTO {table} ({', '.join(names)}) VALUES ({', '.join('?' * len(names))})"
        )

        def ours(session, serial):
            session.add(self.Added(**self.values(serial)))
            session.commit()

        def bare(serial):
            self.driver.execute(insert, [str(uuid.uuid4()), *self.values(serial).values()])

        def document(number):
            return self.AddedDocument(id=str(uuid.uuid4()), **self.values(number))

        indexes = "one index" if len(self.shape.indexed) == 1 else f"{len(self.shape.indexed)} indexes"
        yield self.work(f"insert with {indexes}", None, 200, ours, lambda n: document(n).save(), bare)
        yield self.work(
            f"bulk_load of {self.load:,} with {indexes}",
            self.load,
            1,
            lambda session, n: bulk_load(
                self.engine, (self.Added(**self.values(number)) for number in range(self.load))
            ),
            lambda n: peers.save_in_batches(map(document, range(self.load)), self.batch),
        )
