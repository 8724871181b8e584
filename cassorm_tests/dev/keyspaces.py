"""Plain CQL on a test server, and the keyspaces that tests borrow from it."""

import collections
import contextlib
import ssl
import uuid

from cassandra import ConsistencyLevel
from cassandra.auth import PlainTextAuthProvider
from cassandra.cluster import EXEC_PROFILE_DEFAULT, Cluster, ExecutionProfile
from cassandra.policies import RoundRobinPolicy
from sqlalchemy import make_url

import cassorm


@contextlib.contextmanager
def connect(url):
    """A driver session, at QUORUM, on the server that a cassorm URL names."""
    url = make_url(url)
    profile = ExecutionProfile(
        RoundRobinPolicy(), consistency_level=ConsistencyLevel.QUORUM, request_timeout=60
    )
    tls = url.query.get("tls") == "true" or "tls_ca" in url.query
    with Cluster(
        url.host.split(","),
        port=url.port or 9042,
        protocol_version=4,
        execution_profiles={EXEC_PROFILE_DEFAULT: profile},
        auth_provider=PlainTextAuthProvider(url.username, url.password) if url.username else None,
        ssl_context=ssl.create_default_context(cafile=url.query.get("tls_ca")) if tls else None,
        schema_metadata_enabled=False,
    ) as cluster:
        yield cluster.connect()


class Keyspaces:
    """Lends URLs of randomly named keyspaces, and drops no keyspace but those.

    Making and dropping the tables takes about 350 ms. Truncating them takes 70 ms, or 10 ms where the
    keyspace skips the commit log, as then nothing is flushed. DELETE will not do: its tombstones would
    hide the next test's writes, which cassorm makes at low timestamps.
    """

    def __init__(self, server_url, cql):
        self._server = make_url(server_url)
        self._cql = cql
        self._spare = collections.deque()
        self._schemas = {}

    @contextlib.contextmanager
    def absent(self):
        """A keyspace that does not exist yet."""
        name = _new_name()
        try:
            yield self._url(name)
        finally:
            self._drop(name)

    @contextlib.contextmanager
    def emptied(self):
        """A keyspace with cassorm's tables and no row in any of them."""
        # Two take turns, so that a test's last writes have landed before their table is truncated.
        name = self._spare.popleft() if len(self._spare) > 1 else self._create()
        if self._schema(name) != self._schemas[name]:
            self._drop(name)
            name = self._create()
        tables = self._schemas[name][0]
        for done in [self._cql.execute_async(f'TRUNCATE {name}."{row.table_name}"') for row in tables]:
            done.result()
        try:
            yield self._url(name)
        finally:
            self._spare.append(name)

    def close(self):
        for name in list(self._schemas):
            self._drop(name)

    def _create(self):
        name = _new_name()
        self._schemas[name] = None  # to be dropped even if it is only half made
        engine = cassorm.create_engine(self._url(name))
        try:
            cassorm.create_all(engine, [])
        finally:
            engine.dispose()
        self._cql.execute(f"ALTER KEYSPACE {name} WITH durable_writes = false")
        self._schemas[name] = self._schema(name)
        return name

    def _schema(self, name):
        query = "SELECT * FROM system_schema.{} WHERE keyspace_name = %s"
        parts = ("tables", "columns", "indexes", "keyspaces")
        reads = [self._cql.execute_async(query.format(part), [name]) for part in parts]
        return [list(read.result()) for read in reads]

    def _drop(self, name):
        self._schemas.pop(name, None)
        self._cql.execute(f"DROP KEYSPACE IF EXISTS {name}")

    def _url(self, name):
        return self._server.set(database=name).render_as_string(hide_password=False)


def _new_name():
    return f"cassorm_test_{uuid.uuid4().hex[:16]}"
