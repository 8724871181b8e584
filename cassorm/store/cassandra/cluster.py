"""Open the driver's Cluster as the options ask."""

from __future__ import annotations

import socket
import ssl
from typing import Any

from cassandra import ConsistencyLevel, UnresolvableContactPoints
from cassandra.auth import PlainTextAuthProvider
from cassandra.cluster import EXEC_PROFILE_DEFAULT, Cluster, ExecutionProfile
from cassandra.policies import (
    DCAwareRoundRobinPolicy,
    ExponentialReconnectionPolicy,
    FallthroughRetryPolicy,
    TokenAwarePolicy,
)
from cassandra.query import tuple_factory

from cassorm import exc
from cassorm.store.cassandra import driver, errors
from cassorm.store.options import Options


def serial_level(options: Options) -> int:
    local = options.consistency == "LOCAL_QUORUM"
    return int(ConsistencyLevel.LOCAL_SERIAL if local else ConsistencyLevel.SERIAL)


def open_session(options: Options) -> Any:
    """Blocks. Raises `NoReply`, or a `StoreError` if trying again is of no use."""
    cluster = _build(options)
    try:
        if cluster.protocol_version != driver.PROTOCOL:
            raise exc.StoreError("cluster_builder must pass protocol_version on to the Cluster as it is.")
        session = driver.connect(cluster)
        if not cluster.metadata.partitioner.endswith("Murmur3Partitioner"):
            raise exc.StoreError(
                f"{errors.address(options)} uses {cluster.metadata.partitioner}; cassorm needs Murmur3."
            )
        return session
    except Exception as error:
        datacenters = sorted({host.datacenter for host in cluster.metadata.all_hosts() if host.datacenter})
        cluster.shutdown()
        if isinstance(error, exc.CassormError):
            raise
        if datacenters and options.local_dc and options.local_dc not in datacenters:
            raise exc.StoreError(
                f"{errors.address(options)} has no datacenter {options.local_dc!r}. "
                f"Set local_dc to one of: {', '.join(datacenters)}."
            ) from None
        raise errors.classify_connect(error, options) from None


def _build(options: Options) -> Any:
    arguments = _arguments(options)
    try:
        cluster = (options.cluster_builder or Cluster)(**arguments)
    except UnresolvableContactPoints as error:
        raise errors.classify_connect(error, options) from None
    except Exception as error:
        reason = f"{type(error).__name__}: {error}"
        reason = reason.replace(options.password, "***") if options.password else reason
        raise exc.StoreError(f"The driver's Cluster could not be built: {reason}") from None
    if not isinstance(cluster, Cluster):
        raise exc.StoreError(f"cluster_builder must return a Cluster, not a {type(cluster).__name__}.")
    return cluster


def _arguments(options: Options) -> dict[str, Any]:
    profile = ExecutionProfile(
        load_balancing_policy=TokenAwarePolicy(DCAwareRoundRobinPolicy(options.local_dc or "")),
        retry_policy=FallthroughRetryPolicy(),
        consistency_level=ConsistencyLevel.name_to_value[options.consistency],
        serial_consistency_level=serial_level(options),
        request_timeout=options.timeout,
        row_factory=tuple_factory,
    )
    auth_provider = options.auth_provider
    if auth_provider is None and options.username is not None:
        auth_provider = PlainTextAuthProvider(options.username, options.password or "")
    return {
        "contact_points": list(options.hosts),
        "port": options.port,
        "auth_provider": auth_provider,
        "ssl_context": _ssl_context(options),
        "protocol_version": driver.PROTOCOL,
        "compression": False,
        "connection_class": driver.connection_class(),
        "sockopts": [(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
        "execution_profiles": {EXEC_PROFILE_DEFAULT: profile},
        "reconnection_policy": ExponentialReconnectionPolicy(0.2, 5, max_attempts=None),
        "connect_timeout": min(5, options.timeout / 2),
        "control_connection_timeout": options.timeout,
        # A frozen node is given up early enough for its requests to be tried on another.
        "idle_heartbeat_interval": max(1, options.timeout * 0.1),
        "idle_heartbeat_timeout": max(2, options.timeout * 0.4),
        "schema_metadata_enabled": False,
        "schema_event_refresh_window": -1,
        "prepare_on_all_hosts": False,
        "reprepare_on_up": False,
        "monitor_reporting_enabled": False,
    }


def _ssl_context(options: Options) -> ssl.SSLContext | None:
    if options.ssl_context or not (options.tls or options.tls_ca):
        return options.ssl_context
    try:
        return ssl.create_default_context(cafile=options.tls_ca)
    except OSError as error:
        raise exc.StoreError(
            f"tls_ca={options.tls_ca!r} cannot be loaded: {error}. Name a file of PEM certificates."
        ) from None
