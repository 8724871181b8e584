"""Check, create and drop the keyspace and the tables. All of it blocks."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from typing import Any

from cassandra import ReadFailure
from cassandra.encoder import cql_quote
from cassandra.query import SimpleStatement

from cassorm import exc
from cassorm.store.cassandra import driver, errors
from cassorm.store.cassandra.errors import CREATE_ALL, Kind
from cassorm.store.cassandra.statements import ADDED_COLUMNS, COLUMNS, table
from cassorm.store.options import Options
from cassorm.store.requests import NoReply

_KEYS = {
    "": ["id"],
    "_unique": ["digest"],
    "_index": ["partition", "key"],
    "_commits": ["id"],
    "_catalog": ["partition", "name"],
}
# Rows that are rewritten and then read by key gain from being in few files. Commit records are seldom read.
_LEVELED = {"", "_unique", "_index"}
_LEAST_PATIENCE = 60  # a change of schema flushes tables on every node


class Schema:
    def __init__(self, session: Any, options: Options, on_sent: Callable[[], None]) -> None:
        self._session, self._options, self._on_sent = session, options, on_sent
        self._where = errors.address(options)
        self._patience = max(options.timeout, _LEAST_PATIENCE)
        self._host: Any = None

    def check(self) -> None:
        """Raise `SchemaError` unless everything is there."""
        if changes := self._changes():
            raise exc.SchemaError(f"{self._where} has no {changes[0][0]}. {CREATE_ALL}")

    def create(self) -> None:
        self._choose_host()
        for _, statement in self._changes():
            self._change(statement())
        self._agree()
        if changes := self._changes():
            raise exc.SchemaError(
                f"{self._where} still has no {changes[0][0]}. "
                "Someone is dropping it, or another table's index has its name."
            )
        self._await_index()

    def drop(self) -> None:
        self._choose_host()
        self._changes()  # refuses a table that is someone else's
        found = self._columns()
        for suffix in reversed(COLUMNS):
            if suffix in found:
                self._change(f"DROP TABLE IF EXISTS {table(self._options, suffix)}")
        self._agree()

    def _choose_host(self) -> None:
        # Two nodes that create one table at the same time give it two ids, and never agree. One node
        # takes its changes one by one, so every process asks the same.
        hosts = driver.connected_hosts(self._session)
        self._host = min(hosts, key=lambda host: str(host.host_id), default=None)

    def _changes(self) -> list[tuple[str, Callable[[], str]]]:
        """Each thing that is missing, and the statement that makes it."""
        keyspace, name = self._options.keyspace, self._options.table
        found = self._columns()
        changes: list[tuple[str, Callable[[], str]]] = []

        def add(subject: str, statement: str) -> None:
            changes.append((subject, lambda: statement))

        if not found and not self._system("keyspace_name", "keyspaces"):
            changes.append((f"keyspace {keyspace!r}", self._create_keyspace))
        for suffix, columns in COLUMNS.items():
            subject, target = f"table {keyspace}.{name}{suffix}", table(self._options, suffix)
            if suffix not in found:
                add(subject, self._create_table(suffix))
                continue
            for column, type_ in columns.items():
                role = "key" if column in _KEYS[suffix] else "regular"
                if not suffix and column in ADDED_COLUMNS and column not in found[suffix]:
                    add(
                        f"column {column} in the {subject}",
                        f"ALTER TABLE {target} ADD IF NOT EXISTS {column} {type_}",
                    )
                elif found[suffix].get(column) != (type_, role):
                    raise exc.SchemaError(
                        f"The {subject} of {self._where} is not cassorm's: it lacks the {role} column "
                        f"`{column} {type_}`. Choose another name with the `table` option."
                    )
        indexes = self._system("table_name, options", "indexes") if found else []
        if not any(on == name and index.get("target") == "type" for on, index in indexes):
            changes.append((f"index on the column `type` of {keyspace}.{name}", self._create_index))
        return changes

    def _columns(self) -> dict[str, dict[str, tuple[str, str]]]:
        suffixes = {self._options.table + suffix: suffix for suffix in COLUMNS}
        names = ", ".join(map(cql_quote, suffixes))
        found: dict[str, dict[str, tuple[str, str]]] = {}
        rows = self._system("table_name, column_name, type, kind", "columns", f" AND table_name IN ({names})")
        for name, column, type_, kind in rows:
            role = "key" if kind in ("partition_key", "clustering") else kind
            found.setdefault(suffixes[name], {})[column] = type_, role
        return found

    def _create_keyspace(self) -> str:
        factor = self._options.replication_factor
        nodes = [host.datacenter for host in self._session.cluster.metadata.all_hosts()]
        factors = factor if isinstance(factor, Mapping) else dict.fromkeys(nodes, factor)
        for datacenter, copies in factors.items():
            if datacenter not in nodes:
                raise exc.StoreError(
                    f"{self._where} has no datacenter {datacenter!r}. "
                    f"In replication_factor, name some of: {', '.join(sorted(set(nodes)))}."
                )
            if copies and (count := nodes.count(datacenter)) <= copies // 2:
                raise exc.StoreError(
                    f"{self._where} has too few nodes in {datacenter!r} for a quorum of {copies} replicas, "
                    f"so the keyspace {self._options.keyspace!r} was not created. "
                    f"Set replication_factor={count}."
                )
        replication = "".join(f", {cql_quote(name)}: {copies:d}" for name, copies in factors.items())
        return (
            f'CREATE KEYSPACE IF NOT EXISTS "{self._options.keyspace}" '
            f"WITH replication = {{'class': 'NetworkTopologyStrategy'{replication}}}"
        )

    def _create_table(self, suffix: str) -> str:
        columns = ", ".join(f'"{column}" {type_}' for column, type_ in COLUMNS[suffix].items())
        key = ", ".join(f'"{column}"' for column in _KEYS[suffix])
        leveled = " WITH compaction = {'class': 'LeveledCompactionStrategy'}" if suffix in _LEVELED else ""
        name = table(self._options, suffix)
        return f"CREATE TABLE IF NOT EXISTS {name} ({columns}, PRIMARY KEY ({key})){leveled}"

    def _create_index(self) -> str:
        versions = [host.release_version for host in self._session.cluster.metadata.all_hosts()]
        sai = all(int(version.partition(".")[0]) >= 5 for version in versions if version)
        index = f'INDEX IF NOT EXISTS "{self._options.table}_type" ON {table(self._options)} (type)'
        return f"CREATE CUSTOM {index} USING 'StorageAttachedIndex'" if sai else f"CREATE {index}"

    def _agree(self) -> None:
        try:
            agreed = driver.schemas_agree(self._session.cluster, self._patience)
        except Exception as error:
            raise errors.classify(error, Kind.STATEMENT, self._options) from None
        if not agreed:
            raise NoReply(
                f"The nodes of {self._where} do not agree on the schema. See `nodetool describecluster`."
            )

    def _await_index(self) -> None:
        """An index on a table that has rows is built in the background, and refuses queries until then."""
        deadline = time.monotonic() + self._patience
        while time.monotonic() < deadline:
            try:
                self._session.execute(f"SELECT id FROM {table(self._options)} WHERE type = ' ' LIMIT 1")
                return
            except ReadFailure:
                time.sleep(0.05)
            except Exception as error:
                raise errors.classify(error, Kind.READ, self._options) from None
        raise NoReply(
            f"{self._where} is still building the index on {self._options.keyspace}.{self._options.table}. "
            "Call create_all again later."
        )

    def _system(self, columns: str, name: str, condition: str = "") -> list[Any]:
        keyspace = cql_quote(self._options.keyspace)
        select = f"SELECT {columns} FROM system_schema.{name} WHERE keyspace_name = {keyspace}{condition}"
        return self._run(select, Kind.READ)

    def _change(self, statement: str) -> None:
        self._on_sent()
        self._run(statement, Kind.STATEMENT, self._patience)

    def _run(self, cql: str, kind: Kind, timeout: float | None = None) -> list[Any]:
        statement = SimpleStatement(cql, fetch_size=None)
        try:
            return list(
                self._session.execute(statement, timeout=timeout or self._options.timeout, host=self._host)
            )
        except Exception as error:
            raise errors.classify(error, kind, self._options) from None
