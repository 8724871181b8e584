"""The Cassandra store on servers of its own: with passwords and TLS, restarted, and three at once."""

import contextlib
import logging
import ssl
import subprocess
import sys

import attrs
import pytest
from cassandra.auth import PlainTextAuthProvider

from cassorm.exc import StoreError
from cassorm.store.cassandra import CassandraStore
from cassorm.store.requests import (
    Browse,
    CreateSchema,
    Decide,
    NoReply,
    PutEntry,
    PutRow,
    ReadCatalog,
    ReadRows,
    Scan,
    Slice,
    SwapRow,
    Write,
)
from cassorm_tests.conftest import launched
from cassorm_tests.store.asking import ask, ask_all, read, state, write
from cassorm_tests.store.test_cassandra import fresh, options_of, requests_for, until

# As strict as docs/connections.md allows. They bind every role but a superuser.
GUARDRAILS = {
    "allow_filtering_enabled": False,
    "partition_keys_in_select_fail_threshold": 25,
    "in_select_cartesian_product_fail_threshold": 100,
    "page_size_fail_threshold": 5000,
}


def opened(options, **changes):
    return contextlib.closing(CassandraStore(attrs.evolve(options, **changes)))


def succeeds(store, request):
    return not isinstance(store.execute([request])[0], Exception)


class TestPasswordsAndTls:
    @pytest.fixture(scope="class")
    @staticmethod
    def cluster():
        with launched(passwords=True, tls=True, durable=True, settings=GUARDRAILS) as cluster:
            yield cluster

    @pytest.fixture(scope="class")
    @staticmethod
    def store(cluster):
        with opened(options_of(cluster.url)) as store:
            ask(store, CreateSchema())
            yield store

    def test_large_rows_travel_both_ways(self, store):
        rows = {key: state(key, "v1", props={"a": key * 100_000}) for key in (fresh() for _ in range(6))}
        write(store, *(PutRow(row, 1) for row in rows.values()))
        assert ask(store, ReadRows(list(rows))) == rows

    def test_an_auth_provider_and_an_ssl_context(self, store):
        options = store.options
        provider = PlainTextAuthProvider(options.username, options.password)
        context = ssl.create_default_context(cafile=options.tls_ca)
        plain = {"username": None, "password": None, "tls_ca": None}
        with opened(options, auth_provider=provider, ssl_context=context, **plain) as other:
            assert ask(other, ReadCatalog()) == {}

    @pytest.mark.parametrize(
        ("changes", "message"),
        [
            ({"password": "s3cret"}, "refused the login.*password"),
            ({"username": None, "password": None}, "refused the login.*requires authentication"),
            ({"tls_ca": None, "password": "s3cret"}, "TLS.*certificate verify failed.*tls_ca"),
        ],
    )
    def test_a_refusal_is_final_and_shows_no_password(self, store, caplog, changes, message):
        with caplog.at_level(logging.DEBUG), opened(store.options, **changes) as other:
            with pytest.raises(StoreError, match=message) as raised:
                ask(other, ReadCatalog())
            assert "s3cret" not in f"{raised.getrepr(chain=True, style='short')} {other!r} {caplog.text}"

    def test_a_client_without_tls_is_told_of_it(self, store):
        with opened(store.options, tls=False, tls_ca=None) as other:
            assert "demands TLS" in str(other.execute([ReadCatalog()])[0])

    def test_a_role_needs_only_to_select_and_modify(self, store):
        store.raw("CREATE ROLE reader WITH PASSWORD = 'pass' AND LOGIN = true")
        store.raw("GRANT SELECT ON KEYSPACE polygene TO reader")
        with opened(store.options, username="reader", password="pass") as reader:
            assert ask_all(reader, [CreateSchema(), ReadCatalog()]) == [None, {}]
            with pytest.raises(StoreError, match=r"no MODIFY permission.*Grant"):
                ask(reader, Decide(b"t", True))

    def test_an_ordinary_role_works_within_the_guardrails(self, store):
        store.raw("CREATE ROLE writer WITH PASSWORD = 'pass' AND LOGIN = true")
        store.raw("GRANT ALL ON KEYSPACE polygene TO writer")
        # A table of its own, as the server does not check a statement that a superuser has prepared.
        with opened(store.options, username="writer", password="pass", table="guarded") as writer:
            ask(writer, CreateSchema())
            rows = {key: state(key, "v1") for key in (fresh() for _ in range(300))}
            keys = sorted(key.encode() for key in rows)
            write(writer, *(PutRow(row, 1) for row in rows.values()))
            write(writer, *(PutEntry(b"p", key, b"s", 1) for key in keys))
            for _ in range(4):  # pages and chunks grow to their largest
                assert ask(writer, ReadRows(list(rows))) == rows
                ask(writer, Scan("Thing", 10**6))
            found = ask(writer, Slice([b"p", *keys], b"", b"\xff", 1000))
            assert found == {b"p": [(key, b"s") for key in keys]}
            assert len(ask(writer, Browse("entries", 1))[0]) == 1
            with pytest.raises(StoreError, match="allow_filtering"):
                ask(writer, Browse("entries", 1, span=(b"a", b"b")))
            with pytest.raises(StoreError, match=r"Guardrail.*cassandra\.yaml"):
                writer.raw("SELECT id FROM guarded WHERE version = 'v1' ALLOW FILTERING")

    def test_a_restart(self, cluster, store):
        row = state(fresh(), "v1")
        write(store, PutRow(row, 1))
        cluster.nodes[0].kill()
        until(lambda: "cannot be reached" in str(store.execute([ReadCatalog()])[0]))
        assert store.execute([Decide(b"t", True)])[0].refused
        cluster.nodes[0].start()
        assert read(store, row.key) == row
        assert store.raw("SELECT version FROM entitystore WHERE id = ?", [row.key])[1] == [("v1",)]


def test_tls_to_a_server_without_it(cassandra_url):
    options = options_of(cassandra_url, timeout=4)
    if options.tls:
        pytest.skip("This server has TLS.")
    with opened(options, tls=True) as store, pytest.raises(StoreError, match="offers TLS"):
        ask(store, ReadCatalog())


CREATE = """
import sys
from cassorm.store.cassandra import CassandraStore
from cassorm.store.options import Options
from cassorm.store.requests import *

store = CassandraStore(Options(hosts=(sys.argv[1],), port=int(sys.argv[2]), timeout=60))
store.raw("SELECT now() FROM system.local")
print(flush=True)
sys.stdin.read()
print(store.execute([CreateSchema(), Scan("T", 1)]))
"""


class TestThreeNodes:
    @pytest.fixture(scope="class")
    @staticmethod
    def cluster():
        with launched(nodes=3, heap="512m") as cluster:
            yield cluster

    def test_eight_processes_create_one_schema(self, cluster):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with contextlib.ExitStack() as stack:
            processes = []
            for host in (cluster.hosts * 3)[:8]:
                command = [sys.executable, "-c", CREATE, host, str(cluster.port)]
                processes.append(stack.enter_context(subprocess.Popen(command, **pipes)))
                stack.callback(processes[-1].kill)
            for process in processes:
                process.stdout.readline()
            for process in processes:
                process.stdin.close()
            assert [process.stdout.read() for process in processes] == ["[None, ([], None)]\n"] * 8
        with opened(options_of(cluster.url)) as store:
            [local] = store.raw("SELECT schema_version FROM system.local")[1]
            assert store.raw("SELECT schema_version FROM system.peers")[1] == [local, local]
            assert ask(store.with_consistency("ALL"), SwapRow(state(fresh(), "v1"), None, None)) is True

    def test_requests_go_to_a_replica_and_few_keys_stay_together(self, cluster):
        with opened(options_of(cluster.url), keyspace="spread", replication_factor=1) as store:
            ask(store, CreateSchema())
            rows = {key: state(key, "v1") for key in (fresh() for _ in range(300))}
            write(store, *(PutRow(row, 1) for row in rows.values()))
            assert ask(store, ReadRows(list(rows))) == rows
            assert requests_for(store, ReadRows(list(rows)[:8])) == 1
            assert requests_for(store, Slice([bytes([n]) for n in range(8)], b"", b"z", 9)) == 1
            # The first node holds the last third of the ring, and must answer for it by itself.
            query = "SELECT id FROM entitystore WHERE token(id) > ?"
            own = [key for (key,) in store.raw(query, [2**63 // 3 + 10])[1]]
            for node in cluster.nodes[1:]:
                node.pause()
            try:
                with_one_node = [ReadRows(own), *(ReadRows([key]) for key in own)]
                replies = store.execute(with_one_node)
            finally:
                for node in cluster.nodes[1:]:
                    node.resume()
            assert len(own) > 50
            assert replies == [{key: rows[key] for key in own}, *({key: rows[key]} for key in own)]

    def test_one_frozen_node_is_left_and_two_dead_ones_refuse_writes(self, cluster):
        with opened(options_of(cluster.url), timeout=5) as store:
            until(lambda: succeeds(store, CreateSchema()))
            rows = [state(fresh(), "v1") for _ in range(30)]
            until(lambda: succeeds(store, Write([PutRow(row, 1) for row in rows])))
            cluster.nodes[0].pause()
            gets = [ReadRows([row.key]) for row in rows]
            until(lambda: store.execute(gets) == [{row.key: row} for row in rows], seconds=20)
            cluster.nodes[0].resume()
            cluster.nodes[0].stop()
            cluster.nodes[1].stop()
            wave = [Write([PutRow(rows[0], 1)]), SwapRow(rows[0], None, None), Scan("Thing", 1)]
            until(lambda: all("live replicas" in str(reply) for reply in store.execute(wave)))
            assert [(type(reply), reply.refused) for reply in store.execute(wave)] == [(NoReply, True)] * 3
