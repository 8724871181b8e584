"""One process's connection to the cluster: opened when first needed, and again whenever it is lost."""

from __future__ import annotations

import copy
import queue
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import starmap
from typing import Any

from cassorm import exc
from cassorm.store.cassandra import driver, reads, wire, writes
from cassorm.store.cassandra.ahead import Done, are_eager_scans, scan_ahead
from cassorm.store.cassandra.calls import Call, Reply
from cassorm.store.cassandra.cluster import open_session, serial_level
from cassorm.store.cassandra.context import Context
from cassorm.store.cassandra.errors import Kind, not_sent
from cassorm.store.cassandra.pipeline import Pipeline, Wave
from cassorm.store.cassandra.raw import RawStatements
from cassorm.store.cassandra.schema import Schema
from cassorm.store.cassandra.sizes import RowSizes
from cassorm.store.cassandra.statements import FILTERING, statements
from cassorm.store.options import Options
from cassorm.store.requests import (
    Browse,
    CreateSchema,
    Decide,
    DropSchema,
    NoReply,
    ReadCatalog,
    ReadRecords,
    ReadRows,
    Request,
    Scan,
    SetIntent,
    Slice,
    SwapCatalog,
    SwapRow,
    Write,
)

_PLANS: dict[type, Callable[[Context, Any, Reply], Iterator[Call]]] = {
    ReadRows: reads.read_rows,
    Slice: reads.read_slice,
    Scan: reads.scan,
    Browse: reads.browse,
    ReadRecords: reads.read_records,
    ReadCatalog: reads.read_catalog,
    Write: writes.write,
    SwapRow: writes.swap_row,
    SetIntent: writes.set_intent,
    Decide: writes.decide,
    SwapCatalog: writes.swap_catalog,
}
_SCHEMA_CHANGES = {CreateSchema: Schema.create, DropSchema: Schema.drop}


def _calls(context: Context, requests: Sequence[Request], replies: list[Reply]) -> Iterator[Call]:
    for request, reply in zip(requests, replies, strict=True):
        try:
            yield from _PLANS[type(request)](context, request, reply)
        except exc.CassormError as error:
            reply.fail(error)
        except Exception as error:  # such as text that is not Unicode; it must not end the loop's thread
            kind = type(request).__name__
            reply.fail(exc.InvalidValue(f"A {kind} cannot be sent to Cassandra: {error}."))


class Connected:
    """One Cluster, from connecting to shutting down."""

    def __init__(self, options: Options, on_sent: Callable[[], None]) -> None:
        session = open_session(options)
        self._options, self._serial_level = options, serial_level(options)
        self._cql_by_handle: dict[bytes, str] = {}
        self._sizes = RowSizes()
        self.handles: dict[str, bytes] = {}  # empty until the schema is checked
        self.nodes = driver.Nodes(session, options.keyspace)
        self.schema = partial(Schema, session, options, on_sent)
        self.raw = RawStatements(session.cluster, options, on_sent)
        self.pipeline = Pipeline(self.nodes, self._cql_by_handle, options, on_sent, session.cluster.shutdown)
        weakref.finalize(self, self.pipeline.stop).atexit = False

    def is_alive(self) -> bool:
        return not self.pipeline.stopped and self.nodes.any() is not None

    def prepare(self) -> None:
        """Blocks."""
        self.schema().check()
        self.nodes.learn_replicas()
        handles, needed, filtering, outcomes = {}, Reply(), Reply(), queue.SimpleQueue[list[Any]]()

        def keep(name: str, cql: str, answer: bytes) -> None:
            handles[name] = wire.handle(answer)
            self._cql_by_handle[handles[name]] = cql

        def call(name: str, cql: str) -> Call:
            reply = filtering if name == FILTERING else needed
            return Call(reply, Kind.READ, wire.PREPARE, wire.text(cql), None, partial(keep, name, cql))

        calls = starmap(call, statements(self._options).items())
        self.pipeline.start(Wave([needed, filtering], calls, outcomes.put))
        error, filtering_error = outcomes.get()
        if error or isinstance(filtering_error, NoReply):
            raise error or filtering_error
        self.handles = handles

    def start(self, requests: Sequence[Request], level: int, done: Done) -> bool:
        """False if something that blocks has to be done first."""
        handles = self.handles
        if not handles or not self.is_alive():
            return False
        replies = []
        for request in requests:
            if type(request) in _SCHEMA_CHANGES:
                return False
            replies.append(Reply())
        context = Context(handles, self.nodes, self._sizes, level, self._serial_level)
        self.pipeline.start(Wave(replies, _calls(context, requests, replies), done, self))
        return True


class Link:
    """Waves that cannot be sent at once wait for one thread, which lives only while there are any."""

    def __init__(self, options: Options, on_sent: Callable[[], None]) -> None:
        self._options, self._on_sent = options, on_sent
        self._connected: Connected | None = None
        self._connecting = threading.RLock()
        self._backlog: list[tuple[Sequence[Request], int, Done]] = []
        self._backlog_lock = threading.Lock()
        self._working = False

    def submit(self, requests: Sequence[Request], level: int, done: Done) -> None:
        if are_eager_scans(requests):
            scan_ahead(requests, done, partial(self._submit, level), partial(self._try_now, level))
        else:
            self._submit(level, requests, done)

    def _try_now(self, level: int, requests: Sequence[Request], done: Done) -> bool:
        connected = self._connected
        return connected is not None and connected.start(requests, level, done)

    def _submit(self, level: int, requests: Sequence[Request], done: Done) -> None:
        if not self._try_now(level, requests, done):
            with self._backlog_lock:
                if not self._working:
                    threading.Thread(target=self._work, name="cassorm-connect", daemon=True).start()
                    self._working = True
                self._backlog.append((requests, level, done))

    def connect(self) -> Connected:
        """Blocks. With no node left, starting afresh is quicker than the driver's schedule, and says why."""
        with self._connecting:
            if self._connected and not self._connected.is_alive():
                self._connected.pipeline.stop()
                self._connected = None
            if self._connected is None:
                self._connected = Connected(self._options, self._on_sent)
            return self._connected

    def close(self) -> None:
        with self._connecting:
            connected, self._connected = self._connected, None
        if connected:
            connected.pipeline.stop()
            connected.pipeline.join()

    def _work(self) -> None:
        while True:
            with self._backlog_lock:
                waves, self._backlog = self._backlog, []
                if not waves:
                    self._working = False
                    return
            failure: Exception | None = None  # those who waited together need not each find it out
            for requests, level, done in waves:
                changed = {
                    place: _attempt(partial(self._change_schema, request))
                    for place, request in enumerate(requests)
                    if type(request) in _SCHEMA_CHANGES
                }
                others = [request for place, request in enumerate(requests) if place not in changed]
                finish = partial(_merge, done, changed)
                if changed:
                    failure = None
                if others and not failure:
                    failure = _attempt(partial(self._start, others, level, finish))
                if failure or not others:
                    replies = [Reply() for _ in others]
                    for reply in replies:
                        reply.error = _refusal(failure)
                    Wave(replies, iter(()), finish).finish()

    def _change_schema(self, request: Any) -> None:
        connected = self.connect()
        if isinstance(request, DropSchema):
            connected.handles = {}
        _SCHEMA_CHANGES[type(request)](connected.schema())

    def _start(self, requests: Sequence[Request], level: int, done: Done) -> None:
        connected = self.connect()
        if not connected.handles:
            connected.prepare()
        if not connected.start(requests, level, done):
            raise not_sent(self._options, "the connection was lost")


def _attempt(action: Callable[[], None]) -> Exception | None:
    try:
        action()
    except (NoReply, exc.CassormError) as error:
        return error.with_traceback(None)
    except Exception as error:
        return exc.StoreError(f"The Cassandra driver failed: {error!r}.")
    return None


def _refusal(failure: Exception | None) -> Exception | None:
    """A copy for each request, as each may be raised in a thread of its own. None of them was sent."""
    return NoReply(str(failure), refused=True) if isinstance(failure, NoReply) else copy.copy(failure)


def _merge(done: Done, changed: dict[int, Exception | None], replies: list[Any]) -> None:
    for place, reply in changed.items():
        replies.insert(place, reply)
    done(replies)
