"""What the Cassandra store does beyond the contract, on the shared server."""

import datetime
import decimal
import gc
import logging
import random
import subprocess
import sys
import threading
import time
import uuid

import attrs
import pytest
from cassandra.cluster import Cluster
from cassandra.io.libevreactor import LibevConnection

from cassorm.engine.url import parse_options, parse_url
from cassorm.exc import InvalidValue, LimitExceeded, SchemaError, StoreError
from cassorm.store.cassandra import CassandraStore
from cassorm.store.cassandra.sizes import ANSWER_BYTES
from cassorm.store.options import Options
from cassorm.store.requests import (
    FIRST_WRITE,
    RECORD_TTL,
    CreateSchema,
    Decide,
    DeleteEntry,
    DeleteRow,
    DropSchema,
    PutEntry,
    PutIntent,
    PutRow,
    ReadCatalog,
    ReadRows,
    RetireRecord,
    Row,
    Scan,
    Slice,
    SwapRow,
    TooManyTombstones,
    Write,
)
from cassorm_tests.store.asking import ask, ask_all, read, state, write


def fresh():
    return uuid.uuid4().hex


def options_of(url, **changes):
    return attrs.evolve(parse_options(parse_url(url), {"timeout": 60}), **changes)


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture(scope="module")
def shared_url(keyspaces):
    with keyspaces.absent() as url:
        yield url


@pytest.fixture(scope="module")
def store(shared_url):
    store = CassandraStore(options_of(shared_url))
    ask(store, CreateSchema())
    yield store
    store.close()


@pytest.fixture
def another(store):
    """`another(**changes)` is a further store like `store`, closed afterwards."""
    stores = []

    def make(**changes):
        stores.append(CassandraStore(attrs.evolve(store.options, **changes)))
        return stores[-1]

    yield make
    for made in stores:
        made.close()


def requests_for(store, request):
    before = store.sent
    ask(store, request)
    return store.sent - before


class TestRequests:
    def test_small_work_is_one_request(self, another):
        store, keys = another(), [fresh() for _ in range(8)]
        assert requests_for(store, ReadRows(keys)) == 1
        assert requests_for(store, Write([PutRow(state(key, "v1"), FIRST_WRITE) for key in keys])) == 1
        assert requests_for(store, ReadRows(keys[:1])) == 1
        assert requests_for(store, SwapRow(state(keys[0], "v2"), "v1", b"v1")) == 1
        assert requests_for(store, Slice([key.encode() for key in keys], b"", b"z", 1000)) == 1
        assert requests_for(store, ReadRows([fresh() for _ in range(100)])) <= 6

    @pytest.mark.parametrize("seed", range(3))
    def test_no_batch_is_large_enough_for_a_warning(self, store, caplog, seed):
        rng = random.Random(seed)

        def texts():
            return {str(n): "é" * rng.choice([0, 1, 9]) for n in range(rng.choice([0, 1, 1, 3, 30]))}

        makers = [
            lambda: PutRow(Row(fresh()[:3], "1", b"", "T", "", "", "", 0, *(texts() for _ in "1234")), 2),
            lambda: PutRow(Row(fresh()[:3]), 2),
            lambda: PutRow(Row(rng.randbytes(2), "1", b"m", owner="o"), 2),
            lambda: PutRow(state(fresh(), "v", props={"a": "x" * rng.choice([1, 2400, 4700, 60_000])}), 1),
            lambda: PutIntent(fresh()[:3], rng.randbytes(rng.randrange(900)), "T"),
            lambda: PutEntry(rng.randbytes(2), rng.randbytes(rng.randrange(1, 99)), b"s", 2),
            lambda: DeleteEntry(rng.randbytes(2), b"k", 2),
            lambda: DeleteRow(fresh()[:3], 2),
            lambda: RetireRecord(rng.randbytes(2), True),
        ]
        mutations = [make() for make in makers for _ in range(150)]
        with caplog.at_level(logging.DEBUG, "cassorm.store"):
            write(store, *mutations)
            write(store, *rng.sample(mutations, len(mutations)))
        assert "Unlogged batch covering" in caplog.text  # so warnings do get here
        assert "exceeding specified threshold" not in caplog.text
        assert all(record.levelno == logging.DEBUG for record in caplog.records)

    def test_big_rows_are_read_a_few_at_a_time(self, store, another):
        type = fresh()
        rows = [state(fresh(), "v1", type=type, props={"a": "x" * ANSWER_BYTES}) for _ in range(12)]
        write(store, *(PutRow(row, FIRST_WRITE) for row in rows))
        assert requests_for(store, ReadRows([row.key for row in rows])) == 12
        stranger = another()
        first, cursor = ask(stranger, Scan(type, 1000))
        second, _ = ask(stranger, Scan(type, 1000, cursor))
        assert (len(first), len(second)) == (8, 1)

    def test_pages_of_small_rows_grow(self, store):
        type, cursor, pages = fresh(), None, []
        write(store, *(PutRow(state(fresh(), "v1", type=type), FIRST_WRITE) for _ in range(1500)))
        while cursor or not pages:
            rows, cursor = ask(store, Scan(type, 1000, cursor))
            pages.append(len(rows))
        assert pages == [8, 128, 1000, 364]

    def test_aborts_and_retired_records_expire_but_commits_do_not(self, store):
        def life(transaction):
            [(seconds,)] = store.raw(
                "SELECT TTL(committed) FROM entitystore_commits WHERE id = ?", [transaction]
            )[1]
            return seconds

        committed, aborted = fresh().encode(), fresh().encode()
        ask_all(store, [Decide(committed, True), Decide(aborted, False)])
        assert life(committed) is None
        write(store, RetireRecord(committed, True))
        assert [life(committed), life(aborted)] == pytest.approx([RECORD_TTL] * 2, abs=100)

    def test_a_slice_over_too_many_tombstones(self, store):
        partition = fresh().encode()
        write(store, *(DeleteEntry(partition, n.to_bytes(3), 1) for n in range(100_500)))
        whole, half = store.execute([Slice([partition], b"", end, 1) for end in (b"\xff", b"\0\xc0")])
        assert isinstance(whole, TooManyTombstones)
        assert half == {}

    def test_a_bad_request_fails_alone(self, store):
        huge = state(fresh(), "v1", props={"a": "x" * 17 * 2**20})
        wave = [ReadRows(["\ud800"]), Write([PutRow(huge, 1)]), SwapRow(huge, None, None), ReadRows([""])]
        replies = store.execute([*wave, ReadRows([huge.key])])
        assert list(map(type, replies)) == [InvalidValue, LimitExceeded, LimitExceeded, StoreError, dict]
        assert replies[-1] == {}

    def test_many_threads_get_their_own_replies(self, store):
        rows = [state(fresh(), "v1", props={"a": "x" * size}) for size in (1, 70_000, 300, 900_000) * 3]
        agreed = []

        def work(row):
            write(store, PutRow(row, FIRST_WRITE))
            agreed.extend(read(store, row.key) == row for _ in range(20))

        threads = [threading.Thread(target=work, args=[row]) for row in rows]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert agreed == [True] * 240

    def test_an_unknown_consistency_is_refused(self, store):
        with pytest.raises(InvalidValue, match=r"'ONE'.*EACH_QUORUM"):
            store.with_consistency("ONE")

    @pytest.mark.parametrize("base", ["QUORUM", "LOCAL_QUORUM"])
    @pytest.mark.parametrize("level", ["QUORUM", "LOCAL_QUORUM", "EACH_QUORUM", "ALL"])
    def test_every_level_can_do_everything(self, another, base, level):
        store, row = another(consistency=base).with_consistency(level), state(fresh(), "v1", type=fresh())
        assert ask(store, SwapRow(row, None, None)) is True
        assert ask_all(store, [ReadRows([row.key]), Scan(row.type, 5)]) == [{row.key: row}, ([row], None)]


class TestSchema:
    @pytest.mark.parametrize(
        "names", [{"keyspace": 'a"; DROP'}, {"keyspace": "k" * 49}, {"table": "t" * 41}, {"table": "é\n"}]
    )
    def test_an_impossible_name_is_refused(self, names):
        with pytest.raises(InvalidValue, match=f"cannot name a {next(iter(names))}"):
            CassandraStore(Options(**names))

    @pytest.mark.parametrize("table", ["Order", "T" * 40])
    def test_names_keep_their_case(self, another, table):
        store, row = another(keyspace=f"Mixed_{fresh()}", table=table), state(fresh(), "v1")
        with pytest.raises(SchemaError, match=f"no keyspace '{store.options.keyspace}'.*create_all"):
            read(store, row.key)
        try:
            assert store.execute([ReadCatalog(), CreateSchema(), ReadRows([row.key])]) == [{}, None, {}]
            write(store, PutRow(row, FIRST_WRITE))
            assert store.raw(f'SELECT id FROM "{table}"')[1] == [(row.key,)]
            assert requests_for(store, CreateSchema()) == 0
        finally:
            store.raw(f'DROP KEYSPACE IF EXISTS "{store.options.keyspace}"')

    def test_a_table_of_polygene_gains_two_columns_and_an_index(self, another):
        store = another(table="java")
        maps = ", ".join(
            f"{name} map<text, text>" for name in ("props", "assocs", "manyassocs", "namedassocs")
        )
        store.raw(
            "CREATE TABLE java (id text PRIMARY KEY, version text, type text, appversion text, "
            f"storeversion text, usecase text, modified timestamp, {maps})"
        )
        store.raw("INSERT INTO java (id, version, type, props) VALUES ('a', '0', 'T', {'identity': 'a'})")
        with pytest.raises(SchemaError, match=r"no column meta in the table \w+\.java\. Call .*create_all"):
            read(store, "a")
        ask(store, CreateSchema())
        assert ask(store, Scan("T", 5)) == ([Row("a", "0", type="T", props={"identity": "a"})], None)

    def test_an_index_on_existing_rows_is_awaited(self, another):
        store = another(table="full")
        ask(store, CreateSchema())
        write(store, *(PutRow(state(str(n), "v1"), FIRST_WRITE) for n in range(10_000)))
        store.raw("DROP INDEX full_type")
        with pytest.raises(SchemaError, match="create_all"):
            ask(store, Scan("Thing", 3))
        _, (rows, _) = ask_all(store, [CreateSchema(), Scan("Thing", 3)])
        assert len(rows) == 3

    def test_a_strange_table_is_neither_used_nor_dropped(self, another):
        store = another(table="users")
        store.raw("CREATE TABLE users (id int PRIMARY KEY)")
        for request in (CreateSchema(), DropSchema(), ReadRows(["a"])):
            with pytest.raises(SchemaError, match=r"users .*is not cassorm's.*`id text`"):
                ask(store, request)
        assert store.raw("SELECT * FROM users") == (["id"], [])

    def test_tables_dropped_and_made_again_by_someone_else(self, another):
        mine, theirs, row = another(table="twice"), another(table="twice"), state(fresh(), "v1")
        mutations = PutRow(row, FIRST_WRITE), PutEntry(b"p", b"k", b"s", 1), DeleteRow(b"claim", 1)
        ask(mine, CreateSchema())
        write(mine, *mutations)
        ask(theirs, DropSchema())
        for request in (ReadRows([row.key]), Write(mutations), Scan("T", 1), Decide(b"t", True)):
            with pytest.raises(SchemaError, match=r"twice.*create_all"):
                ask(mine, request)
        ask(theirs, CreateSchema())
        assert read(mine, row.key) is None
        write(mine, *mutations)
        assert read(mine, row.key) == row

    @pytest.mark.parametrize(
        ("factor", "message"),
        [(99, "too few nodes.*replication_factor="), ({"mars": 1}, "no datacenter 'mars'")],
    )
    def test_a_keyspace_that_could_never_answer_is_not_made(self, another, factor, message):
        store = another(keyspace=f"k{fresh()}", replication_factor=factor)
        with pytest.raises(StoreError, match=message):
            ask(store, CreateSchema())
        with pytest.raises(SchemaError, match="no keyspace"):
            ask(store, ReadCatalog())

    def test_replication_by_datacenter(self, store, another, keyspace_url):
        [(datacenter,)] = store.raw("SELECT data_center FROM system.local")[1]
        keyspace = options_of(keyspace_url).keyspace
        ask(
            another(keyspace=keyspace, replication_factor={datacenter: 1}, local_dc=datacenter),
            CreateSchema(),
        )
        query = "SELECT replication FROM system_schema.keyspaces WHERE keyspace_name = ?"
        assert store.raw(query, [keyspace])[1] == [
            ({"class": "org.apache.cassandra.locator.NetworkTopologyStrategy", datacenter: "1"},)
        ]


class TestRaw:
    def test_values_are_plain(self, store):
        store.raw("CREATE TYPE place (name text, tags set<text>)")
        moment = datetime.datetime(2020, 1, 2, 3, 4, 5, 6000, datetime.UTC)
        columns = {
            "map<text, frozen<set<int>>>": {"a": {1, 2}},
            "set<frozen<list<int>>>": {(1, 2)},
            "list<date>": [moment.date()],
            "time": moment.time(),
            "timestamp": moment,
            "tuple<int, text>": (1, "%s"),
            "decimal": decimal.Decimal("1.50"),
            "uuid": uuid.uuid4(),
            "blob": b"\0",
            "text": None,
        }
        names = [f"c{n}" for n in range(len(columns))]
        declared = ", ".join(f"{name} {type}" for name, type in zip(names, columns, strict=True))
        store.raw(f"CREATE TABLE plain (id int PRIMARY KEY, p frozen<place>, d duration, {declared})")
        insert = (
            f"INSERT INTO plain (id, p, d, {', '.join(names)}) VALUES (1, ?, 1mo2d3ns{', ?' * len(names)})"
        )
        assert store.raw(insert, [("x", {"y"}), *columns.values()]) == ([], [])
        found, [row] = store.raw(f"SELECT p, d, {', '.join(names)} FROM plain")
        assert found == ["p", "d", *names]
        assert repr(row) == repr(({"name": "x", "tags": {"y"}}, (1, 2, 3), *columns.values()))

    def test_every_page_is_read(self, store):
        partition = fresh().encode()
        write(store, *(PutEntry(partition, n.to_bytes(2), b"", 1) for n in range(5100)))
        _, rows = store.raw("SELECT key FROM entitystore_index WHERE partition = ?", [partition])
        assert rows == [(n.to_bytes(2),) for n in range(5100)]

    @pytest.mark.parametrize(
        ("statement", "parameters", "error", "message"),
        [
            ("SELECT * FROM nowhere", None, StoreError, "nowhere"),
            ("/* first */ -- then\n use system", None, StoreError, "keyspace.table"),
            ("UPDATE entitystore SET type = ? WHERE id = ?", ["T"], InvalidValue, "2 . markers but 1"),
            ("SELECT * FROM entitystore WHERE id = ?", [7], InvalidValue, "does not fit"),
            ("UPDATE entitystore SET props = ? WHERE id = 'a'", [{"a": None}], InvalidValue, "None"),
        ],
    )
    def test_errors_are_cassorm_s(self, store, statement, parameters, error, message):
        with pytest.raises(error, match=message):
            store.raw(statement, parameters)


class TestConnections:
    @pytest.mark.parametrize("changes", [{}, {"connection_class": LibevConnection}])
    def test_a_cluster_builder_has_the_last_word(self, store, another, changes):
        def build(**arguments):
            assert arguments["contact_points"] == ["ignored.invalid"]
            return Cluster(**arguments | {"contact_points": store.options.hosts} | changes)

        built, row = another(hosts=("ignored.invalid",), cluster_builder=build), state(fresh(), "v1")
        write(built, PutRow(row, FIRST_WRITE))
        assert read(built, row.key) == row

    @pytest.mark.parametrize(
        ("changes", "message"),
        [
            ({"cluster_builder": lambda **_: None}, "must return a Cluster"),
            ({"cluster_builder": lambda **given: Cluster(**given | {"protocol_version": 5})}, "protocol_v"),
            ({"cluster_builder": lambda **_: int("s3cret"), "password": "s3cret"}, r"ValueError.*'\*\*\*'"),
            ({"local_dc": "mars"}, "no datacenter 'mars'. Set local_dc to one of: ."),
            ({"tls": True, "tls_ca": __file__}, "tls_ca=.* cannot be loaded"),
        ],
    )
    def test_a_faulty_setting_is_named(self, another, changes, message):
        with pytest.raises(StoreError, match=message):
            ask(another(**changes), ReadCatalog())

    @pytest.mark.parametrize("closed", [True, False])
    def test_a_closed_or_forgotten_store_leaves_no_thread(self, store, closed):
        ask(store, ReadCatalog())
        before = set(threading.enumerate())
        passing = CassandraStore(store.options)
        ask(passing, ReadCatalog())
        passing.raw("SELECT now() FROM system.local")
        assert set(threading.enumerate()) - before
        if closed:
            passing.close()
        else:
            del passing
        until(lambda: gc.collect() >= 0 and set(threading.enumerate()) <= before)

    def test_both_sides_of_a_fork_work_and_exit(self, store, shared_url):
        done = subprocess.run(
            [sys.executable, "-W", "ignore", "-c", FORKS, shared_url],
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert (done.returncode, done.stderr, done.stdout) == (0, "", "[0, 0, 0, 0, 0, 0] 4\n")


# The parent is busy throughout, so that forks catch its locks held and its requests in flight.
FORKS = """
import os, sys, threading
from cassorm.engine.url import parse_options, parse_url
from cassorm.store.cassandra import CassandraStore
from cassorm.store.requests import *

store = CassandraStore(parse_options(parse_url(sys.argv[1]), {"timeout": 60}))
assert store.execute([ReadRows(["none"])]) == [{}]
failures, stop = [], threading.Event()

def keep_busy():
    while not stop.is_set():
        failures.extend(reply for reply in store.execute([ReadRows(["none"])] * 20) if reply != {})

busy = threading.Thread(target=keep_busy)
busy.start()
codes = []
for child in range(6):
    if (pid := os.fork()) == 0:
        if child < 4:
            assert store.execute([SwapRow(Row(f"child{child}", "1"), None, None)]) == [True]
        if child % 2:
            store.close()
        sys.exit()
    codes.append(os.waitpid(pid, 0)[1])
stop.set()
busy.join()
assert not failures, failures
print(codes, len(store.execute([ReadRows([f"child{n}" for n in range(6)])])[0]))
"""
