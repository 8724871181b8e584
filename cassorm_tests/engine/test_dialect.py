import logging
import subprocess
import sys
import uuid

import pytest
import sqlalchemy as sa
from sqlalchemy import text
from sqlalchemy.exc import ArgumentError

from cassorm.engine.dialect import create_engine, database_of
from cassorm.engine.url import parse_url
from cassorm.exc import InvalidValue, StoreError, UnsupportedQuery
from cassorm.store.requests import CreateSchema
from cassorm_tests.store.asking import ask

MEMORY = "cassandra+embedded://"
NOTES = sa.Table("notes", sa.MetaData(), sa.Column("id", sa.Integer))


@pytest.fixture(scope="module", params=["embedded", "cassandra"])
def engine(request):
    url, keyspace = MEMORY, f"dialect_{uuid.uuid4().hex}"
    if request.param == "cassandra":
        url = parse_url(request.getfixturevalue("cassandra_url")).set(database=keyspace)
    engine = sa.create_engine(url, replication_factor=1, timeout=60)
    ask(database_of(engine).store, CreateSchema())
    with engine.connect() as connection:
        connection.exec_driver_sql("CREATE TABLE notes (id int PRIMARY KEY, body text)")
    yield engine
    if request.param == "cassandra":
        with engine.connect() as connection:
            connection.exec_driver_sql(f"DROP KEYSPACE {keyspace}")
    engine.dispose()


def test_raw_statements(engine):
    notes = [{"id": number, "body": f"it's 100% :x ? {number}"} for number in range(3)]
    with engine.begin() as connection:
        assert not connection.execute(
            text("INSERT INTO notes (id, body) VALUES (:id, :body)"), notes
        ).returns_rows
    with engine.connect() as connection:
        found = connection.execute(text("SELECT id, body FROM notes WHERE id = :id"), {"id": 1})
        assert found.mappings().one() == notes[1]
        assert (
            connection.exec_driver_sql("SELECT body FROM notes WHERE id = ?", (2,)).scalar()
            == notes[2]["body"]
        )
        among = text("SELECT id FROM notes WHERE id IN :ids").bindparams(sa.bindparam("ids", expanding=True))
        pages = list(connection.scalars(among.columns(id=sa.Integer), {"ids": [0, 1, 2, 9]}).partitions(2))
        assert pages == [[0, 1], [2]]
        nothing = connection.execute(text("SELECT body FROM notes WHERE id = 9"))
        assert (list(nothing.keys()), nothing.all()) == (["body"], [])


def test_a_bad_statement_leaves_the_connection_usable(engine):
    with engine.connect() as connection:
        with pytest.raises(StoreError, match="SELEKT"):
            connection.execute(text("SELEKT 1"))
        for parameters in [(object(),), (2**70,), (1, 2)]:
            with pytest.raises(InvalidValue):
                connection.exec_driver_sql("SELECT id FROM notes WHERE id = ?", parameters)
        with pytest.raises(InvalidValue, match=r"use text\(\)"):
            connection.exec_driver_sql("SELECT id FROM entitystore WHERE id = :id", {"id": "ada"})
        assert connection.execute(text("SELECT id FROM entitystore")).all() == []


def test_an_engine_works_after_dispose(engine):
    for close in (True, False):
        engine.dispose(close=close)
        with engine.connect() as connection:
            assert connection.execute(text("SELECT id FROM entitystore")).all() == []


@pytest.mark.parametrize("statement", [sa.select(NOTES), sa.insert(NOTES).values(id=1), sa.delete(NOTES)])
def test_core_statements_point_to_the_session(statement):
    with create_engine(MEMORY).connect() as connection, pytest.raises(UnsupportedQuery, match="Session"):
        connection.execute(statement)


def test_savepoints_and_sql_schemas_are_refused():
    engine = create_engine(MEMORY)
    with engine.connect() as connection, pytest.raises(UnsupportedQuery, match="Session"):
        connection.begin_nested()
    for checkfirst in (True, False):
        with pytest.raises(UnsupportedQuery, match=r"cassorm\.create_all"):
            NOTES.metadata.create_all(engine, checkfirst=checkfirst)


@pytest.mark.parametrize("create", [create_engine, sa.create_engine])
def test_both_ways_give_a_real_engine_without_connecting(create, tmp_path):
    engine = create(f"cassandra+embedded:///{tmp_path}/a.db?table=t", timeout=2, execution_options={"a": 1})
    database = database_of(engine)
    assert type(engine) is sa.Engine
    assert isinstance(engine.pool, sa.NullPool)
    assert (database.options.table, database.options.timeout) == ("t", 2)
    assert database_of(derived := engine.execution_options(b=2)) is database
    assert derived.get_execution_options() == {"a": 1, "b": 2}
    assert database.store.sent == 0
    assert not list(tmp_path.iterdir())


def test_only_a_cluster_s_engine_imports_the_driver():
    program = """if True:
        import sys, sqlalchemy
        sqlalchemy.create_engine("cassandra+embedded://")
        assert "cassandra" not in sys.modules
        engine = sqlalchemy.create_engine("cassandra://u:secret@127.0.0.1/shop")
        assert "cassandra" in sys.modules and "secret" not in repr(engine)
    """
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)


def test_dispose_closes_the_file_unless_told_not_to(tmp_path):
    engine = create_engine(f"cassandra+embedded:///{tmp_path}/a.db")
    for _ in range(2):
        ask(database_of(engine).store, CreateSchema())
        engine.dispose(close=False)
        assert (tmp_path / "a.db-wal").exists()
        engine.dispose()
        assert not (tmp_path / "a.db-wal").exists()


@pytest.mark.parametrize(("options", "shown"), [({}, False), ({"hide_parameters": False}, True)])
def test_the_log_hides_values_unless_asked(options, shown, caplog):
    caplog.set_level(logging.INFO, "sqlalchemy.engine")
    with sa.create_engine(MEMORY, **options).connect() as connection:
        assert connection.scalar(text("SELECT :value"), {"value": "private"}) == "private"
    assert "SELECT ?" in caplog.text
    assert ("private" in caplog.text) is shown


def test_the_database_logs_as_the_engine_echoes(monkeypatch):
    monkeypatch.setattr(logging.getLogger("sqlalchemy.engine.Engine"), "handlers", [])  # echo adds one
    engine = create_engine(MEMORY, echo=True)
    assert engine.dialect.database.logger.isEnabledFor(logging.INFO)
    engine.echo = False
    assert not database_of(engine).logger.isEnabledFor(logging.INFO)


def test_an_isolation_level_is_checked_and_becomes_an_execution_option():
    engine = create_engine(MEMORY, isolation_level="SERIALIZABLE")
    assert engine.get_execution_options() == {"isolation_level": "SERIALIZABLE"}
    with engine.connect() as connection:
        assert connection.get_isolation_level() == "SERIALIZABLE"
    with pytest.raises(ArgumentError, match="'isolation_level' must be"):
        engine.execution_options(isolation_level="SNAPSHOT")


@pytest.mark.parametrize(
    ("create", "options", "message"),
    [
        (create_engine, {"timout": 1}, "Did you mean 'timeout'"),
        (create_engine, {"ecco": True}, "Did you mean 'echo'"),
        (create_engine, {"pool_size": 5}, "its own connections"),
        (sa.create_engine, {"connect_args": {"tls": True}}, "no option 'connect_args'"),
        (sa.create_engine, {"poolclass": sa.QueuePool}, "no option 'poolclass'"),
        (sa.create_engine, {"consistency": "ONE"}, "cannot be ONE"),
    ],
)
def test_bad_keywords(create, options, message):
    with pytest.raises(ArgumentError, match=message):
        create(MEMORY, **options)


def test_what_is_not_a_cassorm_engine_is_refused():
    with pytest.raises(ArgumentError, match="cannot open a sqlite"):
        create_engine("sqlite://")
    with pytest.raises(ArgumentError, match="not an engine for sqlite"):
        database_of(sa.create_engine("sqlite://"))
    with pytest.raises(ArgumentError, match="not str"):
        database_of(MEMORY)
