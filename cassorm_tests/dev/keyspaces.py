"""Plain CQL on a test server."""

import contextlib
import ssl

from cassandra import ConsistencyLevel
from cassandra.auth import PlainTextAuthProvider
from cassandra.cluster import EXEC_PROFILE_DEFAULT, Cluster, ExecutionProfile
from cassandra.policies import RoundRobinPolicy
from sqlalchemy import make_url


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
        yield cluster.connect(wait_for_all_pools=True)
