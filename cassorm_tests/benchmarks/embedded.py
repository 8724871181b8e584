"""The embedded store beside SQLAlchemy's ORM on a SQLite file, with the same code and the same durability."""

import datetime as dt
import random
import tempfile
import uuid

import sqlalchemy
from sqlalchemy import event, func, insert, orm, select

import cassorm
from cassorm_tests.benchmarks.models import GROUP, Added, Listed, in_session, library_of, values
from cassorm_tests.benchmarks.timing import Library, Work, report

LOAD = 2000


class Base(orm.DeclarativeBase):
    id: orm.Mapped[str] = orm.mapped_column(primary_key=True, default=lambda: str(uuid.uuid4()))
    tag: orm.Mapped[str] = orm.mapped_column(index=True)
    name: orm.Mapped[str]
    city: orm.Mapped[str]
    note: orm.Mapped[str]
    stock: orm.Mapped[int]
    rank: orm.Mapped[int]
    views: orm.Mapped[int]
    score: orm.Mapped[float]
    active: orm.Mapped[bool]
    created: orm.Mapped[dt.datetime]


class SqlListed(Base):
    __tablename__ = "listed"


class SqlAdded(Base):
    __tablename__ = "added"


def run(rounds, only, rows):
    with tempfile.TemporaryDirectory() as folder:
        engine = cassorm.create_engine(f"cassandra+embedded:///{folder}/cassorm.db")
        cassorm.create_all(engine, [Listed, Added])
        listed = [Listed(**values(number)) for number in range(rows)]
        cassorm.bulk_load(engine, listed)
        ids = [entity.id for entity in listed]
        del listed

        sql = sqlalchemy.create_engine(f"sqlite:///{folder}/sqlalchemy.db")
        event.listen(sql, "connect", lambda connection, _: connection.execute("PRAGMA journal_mode=WAL"))
        Base.metadata.create_all(sql)
        with sql.begin() as connection:
            connection.execute(
                insert(SqlListed), [{"id": id, **values(number)} for number, id in enumerate(ids)]
            )
        sent = []
        event.listen(sql, "before_cursor_execute", lambda *_: sent.append(None))

        sides = [
            (library_of(engine), cassorm.sessionmaker(engine), Listed, Added),
            (
                Library("SQLAlchemy", sent.__len__),
                orm.sessionmaker(sql, expire_on_commit=False),
                SqlListed,
                SqlAdded,
            ),
        ]
        tasks = [
            list(_tasks(listed, added, random.Random(1).sample(ids, rows))) for _, _, listed, added in sides
        ]
        works = [
            Work(
                same[0][0],
                {side[0]: in_session(side[1], task[3]) for side, task in zip(sides, same, strict=True)},
                *same[0][1:3],
            )
            for same in zip(*tasks, strict=True)
        ]
        report(works, rounds, ["SQLAlchemy"], only)
        engine.dispose()
        sql.dispose()


def _tasks(listed, added, ids):
    """Name, answer, repeats and function of each work."""

    def tagged(serial):
        return listed.tag == f"tag-{serial * 37 % (len(ids) // GROUP)}"

    def change(session, serial):
        session.get(listed, ids[serial % len(ids)]).stock += 1
        session.commit()

    def adding(count):
        def add(session, serial):
            session.add_all(added(**values(number)) for number in range(count))
            session.commit()

        return add

    yield "get", True, 500, lambda session, n: session.get(listed, ids[n % len(ids)]) is not None
    yield (
        "100 by an index",
        GROUP,
        50,
        lambda session, n: len(session.scalars(select(listed).where(tagged(n))).all()),
    )
    count = select(func.count()).select_from(listed)
    yield "count by an index", GROUP, 200, lambda session, n: session.scalar(count.where(tagged(n)))
    yield (
        f"list a type of {len(ids):,}",
        len(ids),
        1,
        lambda session, n: len(session.scalars(select(listed)).all()),
    )
    yield "read, change and commit one", None, 200, change
    yield "insert with one index", None, 200, adding(1)
    yield f"a commit of {LOAD:,} inserts", None, 1, adding(LOAD)
