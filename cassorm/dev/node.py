"""One Cassandra process: its files, its start and the faults that a test can give it."""

from __future__ import annotations

import json
import signal
import ssl
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

import attrs

from cassorm.dev import ports
from cassorm.dev.config import LOGBACK, Config
from cassorm.dev.errors import LaunchError, tail

LOGIN = ("cassandra", "cassandra")  # the superuser that the server makes for itself
_START_SECONDS = 180
_STOP_SECONDS = 60


@attrs.frozen(kw_only=True)
class Site:
    """What the nodes of one running cluster share."""

    config: Config
    directory: Path
    java_home: Path
    jars: Path
    port: int
    storage_port: int
    ca_file: Path | None
    process_group: int  # the reaper's
    nodes: list[Node] = attrs.Factory(list)


class Node:
    """A node of a `LocalCluster`."""

    def __init__(self, site: Site, host: str) -> None:
        self.host = host
        self.directory = site.directory / f"node{site.config.hosts.index(host) + 1}"
        self.log_file = self.directory / "cassandra.log"
        self.paused = False
        self._site = site
        self._process: subprocess.Popen[bytes] | None = None

    def __repr__(self) -> str:
        return f"<Node {self.host}:{self._site.port}>"

    @property
    def pid(self) -> int | None:
        """The process's id, or None while the node is down."""
        return self._process.pid if self._process and self._process.poll() is None else None

    @property
    def running(self) -> bool:
        """Whether the process exists, paused or not."""
        return self.pid is not None

    def start(self) -> None:
        """Start the node on its data, if it is down. Returns once it serves and its peers see it."""
        if self not in self._site.nodes:
            raise LaunchError(f"The cluster of node {self.host} has stopped. Start the cluster instead.")
        if not self.running:
            start_together([self])

    def stop(self) -> None:
        """Let the node flush its tables and end."""
        stop_together([self])

    def kill(self) -> None:
        """End the node at once, as a crash would."""
        if self._process:
            self._process.kill()
            self._process.wait()
        self.paused = False

    def restart(self) -> None:
        """Stop the node cleanly, if it is up, and start it again."""
        self.stop()
        self.start()

    def pause(self) -> None:
        """Freeze the node: its connections stay open and nothing is answered."""
        self._signal(signal.SIGSTOP)
        self.paused = self.running

    def resume(self) -> None:
        """Let a paused node go on."""
        self._signal(signal.SIGCONT)
        self.paused = False

    def check(self) -> None:
        """Raise `LaunchError`, with the end of the log, if the node is down."""
        if self._process and not self.running:
            raise self._failure(f"ended with status {self._process.returncode}")

    def _signal(self, number: int) -> None:
        if self._process:
            self._process.send_signal(number)

    def _failure(self, what: str) -> LaunchError:
        return LaunchError(f"The Cassandra node {self.host} {what}. Its log ends:\n{tail(self._log(0))}")

    def _log(self, offset: int) -> str:
        with self.log_file.open("rb") as log:
            log.seek(offset)
            return log.read().decode(errors="replace")

    def _spawn(self) -> None:
        site = self._site
        settings = site.config.node_settings(self.host, site.port, site.storage_port)
        (self.directory / "tmp").mkdir(parents=True, exist_ok=True)
        (self.directory / "cassandra.yaml").write_text(json.dumps(settings, indent=2))  # JSON is YAML
        (self.directory / "logback.xml").write_text(LOGBACK)
        # Java splits class and agent paths at characters that a user's path may hold, so these are relative.
        (self.directory / "lib").unlink(missing_ok=True)
        (self.directory / "lib").symlink_to(site.jars)
        command = [
            str(site.java_home / "bin" / "java"),
            *site.config.java_options(),
            *(f"-javaagent:lib/{jar.name}" for jar in site.jars.glob("jamm-*.jar")),
            "-Dcassandra.config=file:cassandra.yaml",
            f"-Dcassandra.storagedir={self.directory}",
            "-Djava.io.tmpdir=tmp",
            "-Dlogback.configurationFile=logback.xml",
            *("-cp", "lib/*", "org.apache.cassandra.service.CassandraDaemon"),
        ]
        with self.log_file.open("ab") as log:
            self._process = subprocess.Popen(
                command,
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=site.process_group,
            )

    def _refusal(self) -> str | None:
        """Why a client cannot connect yet, if it cannot: the superuser is made some time after the start."""
        from cassandra.auth import PlainTextAuthProvider
        from cassandra.cluster import EXEC_PROFILE_DEFAULT, Cluster, ExecutionProfile, NoHostAvailable
        from cassandra.policies import WhiteListRoundRobinPolicy

        site = self._site
        only_here = ExecutionProfile(load_balancing_policy=WhiteListRoundRobinPolicy([self.host]))
        with Cluster(
            [self.host],
            port=site.port,
            protocol_version=4,
            execution_profiles={EXEC_PROFILE_DEFAULT: only_here},
            auth_provider=PlainTextAuthProvider(*LOGIN) if site.config.passwords else None,
            ssl_context=ssl.create_default_context(cafile=site.ca_file) if site.ca_file else None,
            schema_metadata_enabled=False,
            token_metadata_enabled=False,
        ) as client:
            try:
                client.connect()
            except NoHostAvailable as error:
                return str(error.errors)
            # A node lists a peer for its clients a moment after it sees that peer come up.
            if unlisted := set(site.config.hosts) - {host.address for host in client.metadata.all_hosts()}:
                return f"it does not list {min(unlisted)} yet"
        return None


def start_together(starting: Sequence[Node]) -> None:
    """Start nodes of one cluster, and wait until they serve and all its live nodes see one another."""
    site = starting[0]._site
    hosts = [node.host for node in starting]
    if not ports.is_free(hosts, site.port):
        raise LaunchError(
            f"Port {site.port} is taken, perhaps by another Cassandra. "
            "Stop that program, or choose another port (cassorm dev --port)."
        )
    if not ports.is_free(hosts, site.storage_port):
        raise LaunchError(
            f"Port {site.storage_port}, on which the nodes in {site.directory} know one another, is taken. "
            "Stop the program that listens on it."
        )
    offsets = {node: node.log_file.stat().st_size if node.log_file.exists() else 0 for node in site.nodes}

    def obstacle() -> tuple[Node, str] | None:
        live = [node for node in site.nodes if node.running and not node.paused]
        for node in live:
            log = node._log(offsets[node])
            if node in starting and "Startup complete" not in log:
                return node, "has not finished starting"
            for peer in live if node in starting else starting:
                if peer is not node and f"/{peer.host}:{site.storage_port} is now UP" not in log:
                    return node, f"does not see {peer.host}"
        # A login is read from a quorum, so it proves nothing while nodes are missing.
        if len(live) == len(site.nodes):
            for node in starting:
                if refusal := node._refusal():
                    return node, f"refuses clients ({refusal})"
        return None

    try:
        for node in starting:
            node._spawn()
        deadline = time.monotonic() + _START_SECONDS
        while True:
            waiting = obstacle()
            for node in starting:
                node.check()
            if waiting is None:
                return
            if time.monotonic() > deadline:
                raise waiting[0]._failure(f"{waiting[1]} after {_START_SECONDS} s")
            time.sleep(0.1)
    except BaseException:
        for node in starting:
            node.kill()
        raise


def stop_together(nodes: Sequence[Node]) -> None:
    """Ask nodes to end, and kill those that take too long."""
    try:
        for node in nodes:
            node._signal(signal.SIGTERM)
            node.resume()
        deadline = time.monotonic() + _STOP_SECONDS
        while any(node.running for node in nodes) and time.monotonic() < deadline:
            time.sleep(0.05)
    finally:
        for node in nodes:
            node.kill()
