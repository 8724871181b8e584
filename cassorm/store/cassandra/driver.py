"""Every private or undocumented name of cassandra-driver that cassorm uses; hence its pinned version."""

from __future__ import annotations

import concurrent.futures
import contextlib
import io
import logging
import os
import socket
import ssl
import threading
import weakref
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from struct import Struct
from typing import Any, TypeAlias

from cassandra import cluster as driver_cluster
from cassandra import cqltypes, protocol
from cassandra.bytesio import BytesIOReader
from cassandra.connection import ConnectionShutdown, _Frame
from cassandra.deserializers import make_deserializers
from cassandra.io import libevreactor
from cassandra.murmur3 import murmur3 as murmur3
from cassandra.obj_parser import ListParser
from cassandra.parsing import ParseDesc
from cassandra.policies import HostDistance

log = logging.getLogger("cassorm.store")

PROTOCOL = 4
Node: TypeAlias = Any
"""An open connection."""
Frame: TypeAlias = tuple[int, bytes, Callable[[bytes | Exception], None]]
"""A request's opcode and body, and who gets the result's body or the error, on the driver's loop thread."""

_HEADER = Struct(">BBhBi")
_RESPONSE = 0x80 | PROTOCOL
_COMPRESSED, _PAYLOAD, _WARNINGS = 0x01, 0x04, 0x08
_READ_BYTES = 64 * 1024
_MOST_UNANSWERED = 30_000  # of the 32,768 streams that a connection has
_BARE_ROWS = Struct(">ii").pack(protocol.RESULT_KIND_ROWS, protocol.ResultMessage._NO_METADATA_FLAG)
_AGAIN = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
_TYPES = {
    "text": cqltypes.UTF8Type,
    "blob": cqltypes.BytesType,
    "bigint": cqltypes.LongType,
    "boolean": cqltypes.BooleanType,
}
_parse_rows = ListParser().parse_rows


def describe(*columns: str) -> Any:
    """What `parse_rows` needs, to read columns as these CQL types."""
    types = [_TYPES[column] for column in columns]
    return ParseDesc(list(columns), types, None, list(columns), make_deserializers(types), PROTOCOL)


def parse_rows(result: bytes, description: Any) -> tuple[list[Any], bytes | None]:
    """A result's rows and paging state. Of a lone row, the first columns alone may be described."""
    if result.startswith(_BARE_ROWS):
        return _parse_rows(BytesIOReader(result[12:]), description), None
    stream, message = io.BytesIO(result), protocol.ResultMessage(protocol.RESULT_KIND_ROWS)
    stream.seek(4)
    message.recv_results_metadata(stream, {})
    return _parse_rows(BytesIOReader(stream.read()), description), message.paging_state


_PAIRS = describe("text", "text")


def parse_map(value: bytes) -> dict[str, str]:
    # A map is laid out exactly as rows of two columns are, so the compiled row parser can read it.
    return dict(_parse_rows(BytesIOReader(value), _PAIRS))


def error_code(error: BaseException) -> int | None:
    """The protocol's code, for the server's errors that the driver has no public class for."""
    return error.code if isinstance(error, protocol.ErrorMessage) else None


def unprepared_handle(error: Exception) -> bytes | None:
    if isinstance(error, protocol.PreparedQueryNotFound):
        return len(error.info).to_bytes(2) + bytes(error.info)
    return None


def _decode(
    version: int, types: Any, stream: int, flags: int, opcode: int, body: bytes, inflate: Any, metadata: Any
) -> Any:
    if flags & _COMPRESSED:
        body = inflate(body)
    if flags & (_WARNINGS | _PAYLOAD):
        reader = io.BytesIO(body)
        if flags & _WARNINGS:  # of batches and tombstones, which are the store's business and not the user's
            log.debug("Server warnings: %s", protocol.read_stringlist(reader))
        if flags & _PAYLOAD:  # from a server's plug-in, or a proxy
            protocol.read_bytesmap(reader)
        body = reader.read()
    if opcode == protocol.ErrorMessage.opcode:
        return protocol.ErrorMessage.recv_body(io.BytesIO(body), version).to_exception()
    return body


class _Connection(libevreactor.LibevConnection):  # type: ignore[misc]
    """Writes from the sender's thread, is never "busy", and reads many frames without copying the rest."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._unread: list[bytes] = []
        self._missing = 0  # bytes that must follow `_unread` before it holds a frame
        self._closing = False
        super().__init__(*args, **kwargs)
        _connections.add(self)

    def push(self, data: bytes) -> None:
        with self._deque_lock:
            if self._closing:
                return
            try:
                sent = 0
                # One thread may not write to a TLS socket while another reads it.
                if not self.deque and not self.ssl_context:
                    try:
                        sent = self._socket.send(data)
                    except OSError:  # the loop's thread will try again, and deal with what it finds
                        sent = 0
                if sent == len(data):
                    return
                self.deque.append(memoryview(data)[sent:])
            except BaseException:
                # After an interrupt half a frame may be out, and the server would take the next for its end.
                self._socket.shutdown(socket.SHUT_RDWR)
                raise
        libevreactor._global_loop.notify()

    def handle_write(self, watcher: Any, events: int, errno: int | None = None) -> None:
        try:
            with self._deque_lock:
                while self.deque and not self._closing:
                    sent = self._socket.send(self.deque[0])
                    if sent < len(self.deque[0]):
                        self.deque[0] = self.deque[0][sent:]
                    else:
                        self.deque.popleft()
        except _AGAIN:
            pass
        except OSError as error:
            self.defunct(error)

    def handle_read(self, watcher: Any, events: int, errno: int | None = None) -> None:
        try:
            data = self._socket.recv(max(_READ_BYTES, self._missing))
        except _AGAIN:
            return
        except OSError as error:
            self.defunct(error)
            return
        if not data:
            self.defunct(ConnectionShutdown("the server closed the connection"))
            return
        if self._unread:
            self._unread.append(data)
            self._missing -= len(data)
            if self._missing > 0:
                return
            data = b"".join(self._unread)
            self._unread.clear()
        start = end = 0
        while start < len(data):
            end = start + _HEADER.size
            if data[start] != _RESPONSE:
                self.defunct(ForeignProtocol(data[start]))
                return
            if end <= len(data):
                _, flags, stream, opcode, length = _HEADER.unpack_from(data, start)
                end += length
            if end > len(data):
                self._unread.append(data[start:])
                break
            self.process_msg(_Frame(PROTOCOL, flags, stream, opcode, 0, 0), data[start + _HEADER.size : end])
            start = end
        self._missing = end - len(data)

    def close(self) -> None:
        with self._deque_lock:  # so that nobody writes to the descriptor once it may be another file's
            self._closing = True
        super().close()

    def disown(self) -> None:
        """In a fork: let go of the parent's socket without a word to the server or to those who wait."""
        self.lock, self._deque_lock = threading.RLock(), threading.Lock()
        self.is_closed = True
        self._socket.close()


class ForeignProtocol(Exception):
    def __init__(self, first_byte: int) -> None:
        self.is_tls = first_byte == 0x15
        super().__init__("the answer is not in version 4 of Cassandra's protocol")


def connection_class() -> Any:
    """Ours, unless the driver must use gevent's or eventlet's sockets."""
    default = driver_cluster.Cluster.connection_class
    return _Connection if default is libevreactor.LibevConnection else default


_pid = os.getpid()
_starting = threading.Lock()
_connections: weakref.WeakSet[_Connection] = weakref.WeakSet()
_clusters: weakref.WeakSet[Any] = weakref.WeakSet()
_inherited: list[Any] = []  # kept for good, as finalizers would wait on locks that the parent's threads held


def _leave_parent() -> None:
    global _pid, _starting
    _pid, _starting = os.getpid(), threading.Lock()
    for connection in list(_connections):
        connection.disown()
    for cluster in list(_clusters):
        _inherited.extend([cluster, *cluster.sessions])
        driver_cluster._discard_cluster_shutdown(cluster)
        for session in cluster.sessions:
            session._lock, session.is_shutdown = threading.RLock(), True
    _connections.clear()
    _clusters.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_parent)


def connect(cluster: Any) -> Any:
    if _pid != os.getpid():  # a server that forks in C runs no hooks
        _leave_parent()
    with _starting:  # two threads could each make the process's one event loop
        cluster.connection_class.initialize_reactor()
        _clusters.add(cluster)
    return cluster.connect()


def set_prepare_timeout(session: Any, seconds: float) -> None:
    """`Session.prepare` ignores the execution profile's."""
    session._default_timeout = seconds


def schemas_agree(cluster: Any, wait: float) -> bool:
    return bool(cluster.control_connection.wait_for_schema_agreement(wait_time=wait))


def connected_hosts(session: Any) -> list[Any]:
    concurrent.futures.wait(session._initial_connect_futures)
    return [host for host, pool in list(session._pools.items()) if pool.open_count]


class Nodes:
    """A session's connections, and which of them lead to a key's replicas."""

    def __init__(self, session: Any, keyspace: str) -> None:
        self._session = session  # which closes its pools once nobody holds it
        self._pools = session._pools
        self._metadata = session.cluster.metadata
        self._keyspace = keyspace
        self._ring: tuple[Any, list[int], list[Sequence[Any]]] = (None, [], [])
        self._turn = 0

    def learn_replicas(self) -> None:
        """Blocks. The driver follows no schema changes for us, so it has to be told about the keyspace."""
        # Without it requests take one more hop, which is no reason to fail them.
        with contextlib.suppress(Exception):
            self._session.cluster.refresh_keyspace_metadata(self._keyspace, max_schema_agreement_wait=0)
        self._ring = (None, [], [])

    def any(self) -> Node | None:
        pools = list(self._pools.values())
        self._turn = turn = (self._turn + 1) % (len(pools) or 1)
        for pool in pools[turn:] + pools[:turn]:
            if node := _open_connection(pool):
                return node
        return None

    def route(self, key: bytes | None) -> Node | None:
        """The first live replica, so that contenders for a row meet at one coordinator; else any node."""
        if key is not None and len(self._pools) > 1:
            for host in self._replicas(key):
                pool = self._pools.get(host)
                if pool and pool.host_distance == HostDistance.LOCAL and (node := _open_connection(pool)):
                    return node
        return self.any()

    def are_several(self) -> bool:
        return len(self._pools) > 1

    def home(self, key: bytes) -> int:
        """Equal for keys that have the same first replica."""
        if len(self._pools) > 1:
            for host in self._replicas(key):
                if host in self._pools:
                    return id(host)
        return 0

    def _replicas(self, key: bytes) -> Sequence[Any]:
        token_map, tokens, replicas = self._ring
        if token_map is not self._metadata.token_map:
            token_map = self._metadata.token_map
            tokens = [token.value for token in token_map.ring]
            replicas = [token_map.get_replicas(self._keyspace, token) for token in token_map.ring]
            self._ring = token_map, tokens, replicas
        return replicas[bisect_left(tokens, murmur3(key)) % len(tokens)] if tokens else ()


def _open_connection(pool: Any) -> Node | None:
    connection = pool._connection
    if connection and (connection.is_closed or connection.is_defunct):
        pool.return_connection(connection, stream_was_orphaned=True)  # marks the host down, and reconnects
        return None
    return connection


def send(node: Node, frames: Iterable[Frame]) -> bool:
    """Never blocks. False if none of the frames was sent or will be; otherwise each gets one answer."""
    parts: list[bytes] = []
    compress = node.compressor
    if len(node._requests) > _MOST_UNANSWERED:
        # Only an answer frees a stream. The reader will find the socket ended, and have it replaced.
        with contextlib.suppress(OSError):
            node._socket.shutdown(socket.SHUT_RDWR)
        return False
    with node.lock:
        if node.is_closed or node.is_defunct:
            return False
        for opcode, body, receive in frames:
            stream = node.get_request_id()
            node._requests[stream] = (receive, _decode, None)
            if compress:
                body = compress(body)
            parts += _HEADER.pack(PROTOCOL, _COMPRESSED if compress else 0, stream, opcode, len(body)), body
    node.push(b"".join(parts))
    return True
