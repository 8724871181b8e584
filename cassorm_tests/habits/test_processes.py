"""Engines among forks, threads and exits. Each script has a process of its own."""

import json
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from sqlalchemy import Index, func, make_url, select

import cassorm
from cassorm import Entity, Mapped, Session, field, sessionmaker
from cassorm.engine.dialect import database_of
from cassorm.store.requests import ReadCatalog, Slice
from cassorm_tests.asyncio.models import Crew, Sailor

PRELUDE = """
import asyncio, os, sys, time, traceback
import cassorm, cassorm.asyncio
from cassorm_tests.asyncio.models import Crew, Sailor

engine = cassorm.create_engine(sys.argv[1])
sessions = cassorm.sessionmaker(engine)

def in_children(count, work):
    children = []
    for number in range(count):
        if not (pid := os.fork()):
            work(number)
            sys.exit()
        children.append(pid)
    return lambda: [os.waitpid(pid, 0)[1] for pid in children] == [0] * count
"""


def run(script, *arguments, prelude=PRELUDE):
    command = [sys.executable, "-c", prelude + textwrap.dedent(script), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=90, cwd=Path(__file__).parents[2])
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
    return done.stdout


def test_an_engine_made_before_a_fork_commits_in_parent_and_children(url, engine):
    script = """
        def earn(session):
            session.get(Sailor, "ann").coins += 1

        async def earn_awaited(session):
            (await session.get(Sailor, "ann")).coins += 1

        def work(number):
            for turn in range(3):
                sessions.run(earn)
                asyncio.run(awaited.run(earn_awaited))
            sessions.run(lambda session: session.add(Crew(name=str(number))))

        awaited = cassorm.asyncio.async_sessionmaker(cassorm.asyncio.AsyncEngine(engine))
        sessions.run(lambda session: session.add(Sailor(id="ann", name="ann")))
        asyncio.run(awaited.run(earn_awaited))
        all_succeed = in_children(2, work)
        work(2)
        assert all_succeed()
    """
    run(script, url)
    with Session(engine) as session:
        assert session.get(Sailor, "ann").coins == 19
        assert sorted(session.scalars(select(Crew.name))) == ["0", "1", "2"]


def test_threads_share_an_engine(engine):
    sessions = sessionmaker(engine)
    sessions.run(lambda session: session.add(Sailor(id="ann", name="ann")))

    def hire(session):
        ann = session.get(Sailor, "ann")
        ann.coins += 1
        session.add(Sailor(name=f"hand {ann.coins}"))
        return ann.coins

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(sessions.run, [hire] * 16)) == list(range(1, 17))
    assert len(sessions().scalars(select(Sailor.name)).all()) == 17


def test_a_process_finishes_its_background_work_as_it_exits(url, engine, monkeypatch):
    cassorm.create_all(engine, [Sailor])
    run("sessions.run(lambda session: session.add_all(Sailor(name=name, coins=7) for name in 'ab'))", url)
    store, asked = database_of(engine).store, set()
    execute = store.execute
    monkeypatch.setattr(store, "execute", lambda wave: (asked.update(map(type, wave)), execute(wave))[1])
    assert Session(engine).scalar(select(func.count()).select_from(Sailor).where(Sailor.coins == 7)) == 2
    assert asked - {ReadCatalog} == {Slice}  # an entry left unconfirmed would have cost a read of its row


def test_a_process_exits_when_its_server_is_gone(engine, url):
    if url.startswith("cassandra+embedded"):
        pytest.skip("A file does not go away.")
    # The server vanishes behind a relay, just after the commit and before its background work.
    script = """
        import socket, sqlalchemy, threading
        url = sqlalchemy.make_url(sys.argv[1])
        relay, sockets = socket.create_server(("127.0.0.1", 0)), []

        def pump(source, sink):
            with contextlib.suppress(OSError):
                while data := source.recv(65536):
                    sink.sendall(data)

        def serve():
            with contextlib.suppress(OSError):
                while True:
                    pair = relay.accept()[0], socket.create_connection((url.host, url.port))
                    sockets.extend(pair)
                    for ends in (pair, pair[::-1]):
                        threading.Thread(target=pump, args=ends, daemon=True).start()

        threading.Thread(target=serve, daemon=True).start()
        engine = cassorm.create_engine(url.set(port=relay.getsockname()[1]), timeout=600)
        background = database_of(engine).background
        with background._working:
            cassorm.sessionmaker(engine).run(lambda session: session.add(Sailor(name="ann")))
            assert background._waiting
            for each in [relay, *sockets]:
                each.shutdown(socket.SHUT_RDWR)
    """
    imports = "import contextlib\nfrom cassorm.engine.dialect import database_of\n"
    run(script, url, prelude=PRELUDE + imports)
    assert Session(engine).scalars(select(Sailor.name)).all() == ["ann"]


def test_eight_processes_create_one_catalog(url):
    script = """
        def work(number):
            cassorm.create_all(engine, [Crew, Sailor])
            sessions.run(lambda session: session.add(Sailor(name=str(number), crew=Crew())))

        assert in_children(8, work)()
    """
    run(script, url)
    engine = cassorm.create_engine(url, scans="raise")
    try:
        assert len(Session(engine).scalars(select(Sailor).where(Sailor.coins == 0)).all()) == 8
        catalog = database_of(engine).client.catalog
        for layout in (Sailor.__mapper__.layout, Crew.__mapper__.layout):
            assert catalog.built(layout.type_name) == {each.id for each in layout.structures}
    finally:
        engine.dispose()


class Table(Entity, type_name='Select\'; DROP TABLE "x" --'):
    select: Mapped[str] = field(unique=True)
    From: Mapped[int] = field(index=True, name="ORDER BY")
    type: Mapped[str] = field(default="", name="it's")
    __table_args__ = (Index("primary key", "type", "From"),)


def test_names_may_be_reserved_words_or_of_mixed_case(url, request):
    url = make_url(url)
    if url.drivername == "cassandra":
        cql = request.getfixturevalue("cql")
        taken = {row[0].lower() for row in cql.execute("SELECT keyspace_name FROM system_schema.keyspaces")}
        words = ["Select", "Where", "Table", "Unlogged", "Truncate", "Infinity"]
        url = url.set(database=next(word for word in words if word.lower() not in taken))
        for name in (url.database, url.database.lower()):
            request.addfinalizer(
                lambda name=name: cql.execute(f'DROP KEYSPACE IF EXISTS "{name}"', timeout=60)
            )
    engine = cassorm.create_engine(url, table="Order")
    request.addfinalizer(engine.dispose)
    cassorm.create_all(engine, [Table])
    sessionmaker(engine).run(lambda session: session.add(Table(id="'; --", select="where", From=1)))
    with Session(engine) as session:
        found = session.get(Table, "'; --")
        for condition in (Table.select == "where", Table.From > 0, Table.type == "", Table.type != "x"):
            assert session.scalars(select(Table).where(condition)).all() == [found]


def test_importing_and_making_an_engine_connect_to_nothing():
    script = """
        import json, sys, threading
        heard = []
        sys.addaudithook(lambda name, _: name in ("socket.connect", "sqlite3.connect") and heard.append(name))
        import cassorm, cassorm.asyncio
        imported = {"cassandra", "opentelemetry", "hypothesis", "pytest"} & sys.modules.keys()
        cassorm.asyncio.AsyncSession(cassorm.asyncio.create_async_engine("cassandra+embedded://"))
        print(json.dumps([heard, sorted(imported), threading.active_count()]))
    """
    assert json.loads(run(script, prelude="")) == [[], [], 1]
