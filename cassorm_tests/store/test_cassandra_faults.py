"""The Cassandra store behind a loopback proxy that watches, holds, cuts and answers its requests."""

import contextlib
import queue
import socket
import struct
import threading
import time

import attrs
import pytest

from cassorm.exc import CommitUnknown, LimitExceeded, SchemaError, StoreError, Unavailable
from cassorm.store.cassandra import CassandraStore, driver
from cassorm.store.cassandra.calls import CALL_COST
from cassorm.store.cassandra.pipeline import WAVE_SHARE, WINDOW
from cassorm.store.cassandra.wire import BATCH, EXECUTE, PREPARE
from cassorm.store.options import Options
from cassorm.store.requests import (
    CreateSchema,
    Decide,
    NoReply,
    PutEntry,
    PutRow,
    ReadCatalog,
    ReadRows,
    SwapRow,
    Write,
)
from cassorm_tests.store.asking import ask, read, state, write
from cassorm_tests.store.test_cassandra import fresh, options_of, until

HEADER = struct.Struct(">BBhBi")
QUERY = 0x07
QUORUM, ALL, LOCAL_QUORUM, SERIAL, LOCAL_SERIAL = 4, 5, 6, 8, 9


class Proxy:
    """Passes frames on. `treat(body)` may return "hold", "cut" or an error's body, for data requests."""

    def __init__(self, server):
        self.seen, self.held = [], []
        self.treat = lambda body: None
        self.piece = 1 << 20
        self._server, self._sockets = server, [socket.create_server(("127.0.0.1", 0))]
        self.port = self._sockets[0].getsockname()[1]
        self._start(self._accept)

    def release(self):
        self.treat = lambda body: None
        while self.held:
            server, frame = self.held.pop(0)
            server.sendall(frame)

    def cut(self):
        for end in self._sockets[1:]:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.cut()
        for end in self._sockets:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
            end.close()

    def _start(self, work, *ends):
        def run():
            with contextlib.suppress(OSError, ValueError, struct.error):
                work(*ends)

        threading.Thread(target=run, daemon=True).start()

    def _accept(self):
        while True:
            ends = self._sockets[0].accept()[0], socket.create_connection(self._server)
            for end in ends:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._sockets += ends
            self._start(self._requests, *ends)
            self._start(self._responses, *ends)

    def _requests(self, client, server):
        with client.makefile("rb") as stream:
            while True:
                header = stream.read(HEADER.size)
                _, _, number, opcode, length = HEADER.unpack(header)
                body, treatment = stream.read(length), None
                if opcode in (EXECUTE, BATCH) or (opcode in (QUERY, PREPARE) and b"/* raw */" in body):
                    self.seen.append(body)
                    treatment = self.treat(body)
                if treatment == "hold":
                    self.held.append((server, header + body))
                elif treatment == "cut":
                    self.cut()
                elif treatment:
                    client.sendall(HEADER.pack(0x84, 0, number, 0, len(treatment)) + treatment)
                else:
                    server.sendall(header + body)

    def _responses(self, client, server):
        while data := server.recv(self.piece):
            client.sendall(data)


def error(code, details=b"", message=b"made up"):
    return struct.pack(">iH", code, len(message)) + message + details


def unavailable(level):
    return error(0x1000, struct.pack(">Hii", level, 2, 1))


WRITE_TIMEOUT = error(0x1100, struct.pack(">HiiH", SERIAL, 0, 2, 3) + b"CAS")
READ_TIMEOUT = error(0x1200, struct.pack(">HiiB", QUORUM, 1, 2, 0))


@pytest.fixture(scope="module")
def options(keyspaces):
    with keyspaces.absent() as url, contextlib.closing(CassandraStore(options_of(url))) as store:
        if store.options.tls:
            pytest.skip("The proxy cannot read TLS.")
        ask(store, CreateSchema())
        if store.raw("SELECT peer FROM system.peers")[1]:
            pytest.skip("The driver would find its way round the proxy.")
        yield store.options


@pytest.fixture
def proxy(options):
    with contextlib.closing(Proxy((options.hosts[0], options.port))) as proxy:
        yield proxy


@pytest.fixture
def connect(options, proxy):
    with contextlib.ExitStack() as stores:

        def connect(**changes):
            store = CassandraStore(attrs.evolve(options, hosts=("127.0.0.1",), port=proxy.port, **changes))
            stores.callback(store.close)
            until(lambda: store.execute([ReadCatalog()]) == [{}])
            proxy.seen.clear()
            return store

        yield connect


def submitted(store, wave):
    replies = queue.SimpleQueue()
    store.submit(wave, replies.put)
    return replies


def decisions(count):
    return [Decide(fresh().encode(), True) for _ in range(count)]


ONE = Write([PutEntry(b"p", b"k", b"s", 1)])
TWO = Write([PutEntry(b"p", b"k", b"s", 1), PutEntry(b"q", b"k", b"s", 1)])
CONDITIONAL = Decide(b"t", True)


def test_only_what_cannot_have_happened_is_refused_and_nothing_is_resent(connect, proxy):
    store = connect()
    cases = [
        (ONE, unavailable(QUORUM), True),
        (TWO, unavailable(QUORUM), False),
        (CONDITIONAL, unavailable(SERIAL), True),
        (CONDITIONAL, unavailable(LOCAL_SERIAL), True),
        (CONDITIONAL, unavailable(QUORUM), False),
    ]
    doubtful = [WRITE_TIMEOUT, READ_TIMEOUT, error(0x0000), error(0x1001), error(0x1700), "cut"]
    cases += [(request, answer, False) for request in (ONE, TWO, CONDITIONAL) for answer in doubtful]
    for count, (request, answer, refused) in enumerate(cases, 1):
        proxy.treat = lambda body, answer=answer: answer
        [reply] = store.execute([request])
        assert (type(reply), reply.refused, len(proxy.seen)) == (NoReply, refused, count), (request, answer)
        assert f"127.0.0.1:{proxy.port}" in str(reply)


def test_a_write_is_not_refused_if_part_of_it_went_through(connect, proxy):
    store = connect()
    proxy.treat = lambda body: b"second" in body and unavailable(QUORUM)
    [reply] = store.execute([Write([PutEntry(b"p", key, b"s" * 6000, 1) for key in (b"first", b"second")])])
    assert (type(reply), reply.refused) == (NoReply, False)


@pytest.mark.parametrize(
    ("base", "stronger", "levels"),
    [
        ("QUORUM", None, (QUORUM, SERIAL)),
        ("LOCAL_QUORUM", None, (LOCAL_QUORUM, LOCAL_SERIAL)),
        ("LOCAL_QUORUM", "ALL", (ALL, LOCAL_SERIAL)),
    ],
)
def test_the_levels_on_the_wire(connect, proxy, base, stronger, levels):
    store = connect(consistency=base)
    (store.with_consistency(stronger) if stronger else store).execute([*decisions(1), ReadRows(["a"]), TWO])
    conditional, get, batch = proxy.seen
    assert (int.from_bytes(conditional[18:20]), int.from_bytes(conditional[-2:])) == levels
    assert int.from_bytes(get[18:20]) == int.from_bytes(batch[-3:-1]) == levels[0]


def test_a_huge_wave_leaves_room_for_a_small_one(connect, proxy):
    store = connect()
    proxy.treat = lambda body: None if b"small" in body else "hold"
    huge = submitted(store, decisions(1000))
    assert read(store, "small") is None
    assert WAVE_SHARE // 2 <= len(proxy.held) * CALL_COST <= WAVE_SHARE * 1.2
    proxy.release()
    assert huge.get(timeout=60) == [True] * 1000


def test_requests_in_flight_are_bounded_across_waves(connect, proxy):
    store = connect()
    proxy.treat = lambda body: "hold"
    waves = [submitted(store, [ReadCatalog()]) for _ in range(2000)]
    assert 100 < store.sent <= WINDOW // CALL_COST + 2
    until(lambda: len(proxy.held) == store.sent - 1)
    proxy.release()
    assert [wave.get(timeout=60) for wave in waves] == [[{}]] * 2000


def test_bytes_in_flight_are_bounded(connect, proxy):
    store, text = connect(), "x" * 4 * 2**20
    proxy.treat = lambda body: "hold"
    writes = [Write([PutRow(state(fresh(), "v1", props={"a": text}), 1)]) for _ in range(8)]
    waves = [submitted(store, [request]) for request in writes]
    assert store.sent - 1 == WINDOW // len(text)
    until(lambda: len(proxy.held) == store.sent - 1)
    proxy.release()
    assert [wave.get(timeout=60) for wave in waves] == [[None]] * 8


def test_time_in_the_queue_does_not_count(connect, proxy):
    store = connect(timeout=1.5)
    proxy.treat = lambda body: time.sleep(0.002)
    assert store.execute([ReadRows(["a"])] * 1000) == [{}] * 1000  # two seconds at the least


def test_a_silent_server_fails_a_huge_wave_without_being_sent_all_of_it(connect, proxy):
    store = connect(timeout=0.5)
    proxy.treat = lambda body: "hold"
    replies = store.execute(decisions(5000))
    until(lambda: len(proxy.held) == store.sent - 1)
    assert {type(reply) for reply in replies} == {NoReply}
    assert sum(not reply.refused for reply in replies) == len(proxy.held) < 200
    proxy.release()  # the late answers are nobody's
    until(lambda: store.execute([ReadRows(["a"])]) == [{}])


def test_a_lost_connection_fails_a_huge_wave_and_is_opened_again(connect, proxy):
    store = connect()
    proxy.treat = lambda body: "hold"
    huge = submitted(store, decisions(5000))
    until(lambda: len(proxy.held) == store.sent - 1)
    proxy.cut()
    assert sum(not reply.refused for reply in huge.get(timeout=30)) == len(proxy.held)
    proxy.treat = lambda body: None
    assert read(store, "a") is None


def test_a_connection_whose_streams_are_all_unanswered_is_replaced(connect, proxy, monkeypatch):
    store = connect(timeout=0.5)
    monkeypatch.setattr(driver, "_MOST_UNANSWERED", 100)  # more than the statements to prepare
    proxy.treat = lambda body: "hold"  # but heartbeats are answered
    assert {type(reply) for reply in store.execute(decisions(110))} == {NoReply}
    proxy.treat = lambda body: None
    until(lambda: store.execute([ReadCatalog()]) == [{}], seconds=5)


@pytest.mark.parametrize(
    ("code", "message", "raised", "remedy"),
    [
        (0x2200, b"Guardrail allow_filtering violated: Querying with ALLOW FILTERING", StoreError, "yaml"),
        (0x2200, b"Guardrail column_value_size violated: it is too large", StoreError, "yaml"),
        (0x2200, b"Batch too large", LimitExceeded, "server's limit"),
        (0x2200, b"table entitystore_index does not exist", SchemaError, "create_all"),
        (0x2100, b"User app has no MODIFY permission", StoreError, "Grant"),
    ],
)
def test_a_final_refusal_has_its_own_remedy(connect, proxy, code, message, raised, remedy):
    store = connect()
    proxy.treat = lambda body: error(code, message=message)
    [reply] = store.execute([TWO])
    assert type(reply) is raised and remedy in str(reply)


def test_warnings_and_a_custom_payload_are_not_taken_for_the_answer():
    warnings, payload = struct.pack(">HH1s", 1, 1, b"w"), struct.pack(">HH1si1s", 1, 1, b"k", 1, b"v")
    assert driver._decode(4, {}, 0, 0x0C, 0x08, warnings + payload + b"result", None, None) == b"result"


def test_the_timeout_covers_preparing_a_raw_statement(connect, proxy):
    store = connect(timeout=0.5)
    proxy.treat = lambda body: "hold"
    release = threading.Timer(3, proxy.release)  # in time for the driver's own 10 seconds
    release.start()
    try:
        with pytest.raises(Unavailable, match="timed out"):
            store.raw("/* raw */ SELECT id FROM entitystore WHERE id = ?", ["a"])
    finally:
        release.cancel()


def test_close_answers_those_who_wait(connect, proxy):
    store = connect()
    proxy.treat = lambda body: "hold"
    waves = [submitted(store, decisions(300)) for _ in range(6)]
    store.close()
    assert {type(reply) for wave in waves for reply in wave.get(timeout=30)} == {NoReply}


def test_answers_may_arrive_in_any_pieces(connect, proxy):
    store, rows = connect(), [state(fresh(), "v1") for _ in range(30)]
    write(store, *(PutRow(row, 1) for row in rows))
    for proxy.piece in (1, 7, 100):
        assert store.execute([ReadRows([row.key]) for row in rows]) == [{row.key: row} for row in rows]


def test_a_failing_callback_harms_nobody_else(connect, caplog):
    store = connect()
    store.submit([ReadCatalog()], lambda replies: 1 / 0)
    until(lambda: "ZeroDivisionError" in caplog.text)
    assert ask(store, SwapRow(state(fresh(), "v1"), None, None)) is True


@pytest.mark.parametrize(
    ("statement", "raised"),
    [("SELECT id FROM entitystore", Unavailable), ("DELETE FROM entitystore WHERE id = 'a'", CommitUnknown)],
)
def test_a_raw_statement_is_not_resent_either(connect, proxy, statement, raised):
    store = connect()
    proxy.treat = lambda body: error(0x1001)
    with pytest.raises(raised, match="made up"):
        store.raw(f"/* raw */ {statement}")
    assert len(proxy.seen) == 1


def test_an_unreachable_host_is_named():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        store = CassandraStore(Options(hosts=("127.0.0.1",), port=port, timeout=600))
        for reply in store.execute([CreateSchema(), ONE, CONDITIONAL]):
            assert (type(reply), reply.refused) == (NoReply, True)
            assert f"127.0.0.1:{port} cannot be reached: Connection refused" in str(reply)
        with pytest.raises(Unavailable, match=str(port)):
            store.raw("SELECT now() FROM system.local")


def test_submit_does_not_wait_for_the_connection_and_another_protocol_is_named():
    with socket.create_server(("127.0.0.1", 0)) as server:
        store = CassandraStore(Options(hosts=("127.0.0.1",), port=server.getsockname()[1]))
        replies = submitted(store, [ONE])
        with server.accept()[0] as client:
            assert replies.empty()
            client.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            [reply] = replies.get(timeout=30)
    assert type(reply) is StoreError
    assert "Check the port" in str(reply)
