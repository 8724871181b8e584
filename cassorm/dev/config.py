"""What a node is told: its JVM's options and its cassandra.yaml."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from cassorm.dev.errors import LaunchError
from cassorm.dev.tools import KEYSTORE_PASSWORD

MAX_NODES = 9

# In the cluster's directory, which is the parent of each node's.
KEYSTORE = "node.p12"
CA_FILE = "ca.pem"

LOGBACK = """<configuration>
  <appender name="out" class="ch.qos.logback.core.ConsoleAppender">
    <encoder><pattern>%level %date %msg%n</pattern></encoder>
  </appender>
  <root level="INFO"><appender-ref ref="out"/></root>
</configuration>
"""

# The parts of the JDK that Cassandra reaches into, by module.
_EXPORTS = {
    "java.base": "java.lang.ref jdk.internal.misc jdk.internal.ref jdk.internal.util sun.nio.ch",
    "java.management": "com.sun.jmx.remote.security",
    "java.management.rmi": "com.sun.jmx.remote.internal.rmi",
    "java.rmi": "sun.rmi.registry sun.rmi.server",
    "java.sql": "java.sql",
    "jdk.attach": "sun.tools.attach",
    "jdk.compiler": "com.sun.tools.javac.file",
    "jdk.unsupported": "sun.misc",
}
_OPENS = {
    "java.base": """
        java.io java.lang java.lang.module java.lang.reflect java.math java.net java.nio java.util
        java.util.concurrent java.util.concurrent.atomic jdk.internal.loader jdk.internal.math
        jdk.internal.module jdk.internal.ref jdk.internal.reflect jdk.internal.util.jar sun.nio.ch""",
    "jdk.compiler": "com.sun.tools.javac",
    "jdk.management": "com.sun.management.internal",
}

_PROPERTIES = {
    "cassandra-foreground": "yes",  # or the node closes its output
    "chronicle.analytics.disable": "true",
    "io.netty.tryReflectionSetAccessible": "true",
    "java.net.preferIPv4Stack": "true",
    "jdk.attach.allowAttachSelf": "true",
    # Waits that are sized for a network.
    "cassandra.ring_delay_ms": "1000",
    "cassandra.shutdown_announce_in_ms": "0",
    "cassandra.size_recorder_interval": "0",
    "cassandra.skip_wait_for_gossip_to_settle": "0",
    "cassandra.superuser_setup_delay_ms": "200",
}
# Schema changes and truncations skip their flushes, so a killed node may forget them.
_UNSAFE_PROPERTIES = {"cassandra.unsafesystem": "true", "cassandra.test.flush_local_schema_changes": "false"}


@attrs.frozen(kw_only=True)
class Config:
    """The checked choices that all the nodes of a cluster share."""

    nodes: int
    paxos: str
    durable: bool
    passwords: bool
    tls: bool
    version: str
    heap: str
    settings: Mapping[str, Any]
    jvm_options: Sequence[str]

    def __attrs_post_init__(self) -> None:
        if not 1 <= self.nodes <= MAX_NODES:
            raise LaunchError(f"A local cluster has 1 to {MAX_NODES} nodes, not {self.nodes}.")
        if self.paxos not in ("v1", "v2"):
            raise LaunchError(f"The Paxos variant is v1 or v2, not {self.paxos!r}.")
        if not re.fullmatch(r"(4\.1|5\.0)\.[0-9]+", self.version):
            raise LaunchError(f"The version must be a 4.1 or 5.0 release, as 5.0.9 is, not {self.version!r}.")
        if not re.fullmatch(r"[0-9]+[mMgG]", self.heap):
            raise LaunchError(f"The heap is a size such as 512m or 2g, not {self.heap!r}.")

    @property
    def hosts(self) -> tuple[str, ...]:
        return tuple(f"127.0.0.{number}" for number in range(1, self.nodes + 1))

    @property
    def replication_factor(self) -> int:
        return min(self.nodes, 3)

    def java_options(self) -> list[str]:
        properties = {**_PROPERTIES, "cassandra.system_auth.default_rf": str(self.replication_factor)}
        if not self.durable:
            properties |= _UNSAFE_PROPERTIES
        return [
            f"-Xms{self.heap}",
            f"-Xmx{self.heap}",
            "-Xss512k",
            "-XX:+UseG1GC",
            "-XX:+ExitOnOutOfMemoryError",
            "-XX:+PerfDisableSharedMem",
            *(
                f"--add-{kind}={module}/{package}=ALL-UNNAMED"
                for kind, modules in (("exports", _EXPORTS), ("opens", _OPENS))
                for module, packages in modules.items()
                for package in packages.split()
            ),
            *(f"-D{name}={value}" for name, value in properties.items()),
            *self.jvm_options,
        ]

    def node_settings(self, host: str, port: int, storage_port: int) -> dict[str, Any]:
        # Every node is a seed, so they start together, and any of them can restart while others are down.
        seeds = ",".join(f"{seed}:{storage_port}" for seed in self.hosts)
        settings: dict[str, Any] = {
            "cluster_name": "cassorm-dev",
            "partitioner": "org.apache.cassandra.dht.Murmur3Partitioner",
            "endpoint_snitch": "SimpleSnitch",
            "seed_provider": [
                {
                    "class_name": "org.apache.cassandra.locator.SimpleSeedProvider",
                    "parameters": [{"seeds": seeds}],
                }
            ],
            "listen_address": host,
            "rpc_address": host,
            "storage_port": storage_port,
            "native_transport_port": port,
            "num_tokens": 1,
            "initial_token": str(2**64 * self.hosts.index(host) // self.nodes - 2**63 + 1),
            "auto_bootstrap": False,
            "auto_snapshot": False,
            "cas_contention_timeout": "1000ms",  # as in the file that Cassandra ships
            "paxos_variant": self.paxos,
        }
        if self.durable:
            settings |= {"commitlog_sync": "batch"}
        else:
            settings |= {"commitlog_sync": "periodic", "commitlog_sync_period": "10000ms"}
        if self.passwords:
            settings |= {
                "authenticator": "PasswordAuthenticator",
                "authorizer": "CassandraAuthorizer",
                "role_manager": "CassandraRoleManager",
            }
        if self.tls:
            settings["client_encryption_options"] = {
                "enabled": True,
                "optional": False,
                "store_type": "PKCS12",
                "keystore": f"../{KEYSTORE}",
                "keystore_password": KEYSTORE_PASSWORD,
                "truststore": f"../{KEYSTORE}",
                "truststore_password": KEYSTORE_PASSWORD,
            }
        return settings | dict(self.settings)
