"""The tables' names and columns, and the CQL that reads and writes them."""

from __future__ import annotations

import re

from cassorm import exc
from cassorm.store.options import Options
from cassorm.store.requests import FIRST_WRITE, MAPS, RECORD_TTL

ADDED_COLUMNS = {"meta": "blob", "intent": "blob"}  # to those of Polygene

# By the suffix of the table's name. The first two are in the order of `Row`'s fields.
COLUMNS = {
    "": {
        "id": "text",
        "version": "text",
        "meta": "blob",
        **dict.fromkeys(["type", "appversion", "storeversion", "usecase"], "text"),
        "modified": "timestamp",
        **dict.fromkeys(MAPS, "map<text, text>"),
        "intent": "blob",
    },
    "_unique": {"digest": "blob", "version": "text", "meta": "blob", "owner": "text", "intent": "blob"},
    "_index": {"partition": "blob", "key": "blob", "state": "blob"},
    "_commits": {"id": "blob", "committed": "boolean"},
    "_catalog": {"partition": "int", "name": "text", "value": "text"},
}

WITH_TTL = ".with_ttl"  # ends the name of a statement's twin, whose first value is the time to live

# A server may forbid filtering, even to prepare. Only a check among very many tombstones needs this one.
FILTERING = "browse.span"

_LONGEST_NAME = 48
# Above every ballot. It does not keep an expired record on disk: compaction drops a tombstone of any
# timestamp once no other file holds its key.
_RETIRED = 2**62


def check_names(options: Options) -> None:
    """Cassandra allows these characters alone, even in quotes; so no name can break out of them."""
    longest_table = _LONGEST_NAME - max(map(len, COLUMNS))
    for option, name, longest in (
        ("keyspace", options.keyspace, _LONGEST_NAME),
        ("table", options.table, longest_table),
    ):
        if not re.fullmatch(rf"\w{{1,{longest}}}", name, re.ASCII):
            raise exc.InvalidValue(
                f"{name!r} cannot name a {option} on Cassandra. "
                f"Use 1 to {longest} ASCII letters, digits and underscores."
            )


def table(options: Options, suffix: str = "") -> str:
    return f'"{options.keyspace}"."{options.table}{suffix}"'


def statements(options: Options) -> dict[str, str]:
    """By name. Rows are written by UPDATE, which leaves no marker to keep a row of nulls alive."""
    entities, claims, index, commits, catalog = (table(options, suffix) for suffix in COLUMNS)
    unchanged = "IF version = ? AND meta = ? AND intent = null"
    cql: dict[str, str] = {}
    for kind, name, suffix in (("entity", entities, ""), ("claim", claims, "_unique")):
        key, *state, _ = COLUMNS[suffix]
        columns = ", ".join(COLUMNS[suffix])
        whole = ", ".join(f"{column} = ?" for column in state) + ", intent = null"
        cql |= {
            f"{kind}.read": f"SELECT {columns} FROM {name} WHERE {key} = ?",
            f"{kind}.read_many": f"SELECT {columns} FROM {name} WHERE {key} IN ?",
            # For one WRITETIME the server gathers those of all cells, which adds a sixth to its work.
            f"{kind}.read_timed": f"SELECT {columns}, WRITETIME(intent) FROM {name} WHERE {key} IN ?",
            f"{kind}.put": f"UPDATE {name} USING TIMESTAMP ? SET {whole} WHERE {key} = ?",
            f"{kind}.delete": f"DELETE FROM {name} USING TIMESTAMP ? WHERE {key} = ?",
            f"{kind}.swap": f"UPDATE {name} SET {whole} WHERE {key} = ? {unchanged}",
            f"{kind}.intend": f"UPDATE {name} SET intent = ? WHERE {key} = ? {unchanged}",
        }
    for name, partitions in (("slice", "= ?"), ("slice_many", "IN ?")):
        select = f'SELECT "partition", key, state FROM {index} WHERE "partition" {partitions}'
        # Each partition ascends as it is. ORDER BY would have the server sort them all into one.
        for direction, order in (("", ""), (".reverse", " ORDER BY key DESC")):
            cql[name + direction] = f"{select} AND key >= ? AND key < ?{order} PER PARTITION LIMIT ?"
    for kind, name, key, columns in (
        ("entities", entities, "id", ", ".join(COLUMNS[""])),
        ("claims", claims, "digest", ", ".join(COLUMNS["_unique"])),
        ("entries", index, '"partition"', '"partition", key, state'),
        ("records", commits, "id", "id, TTL(committed)"),
    ):
        cql[f"browse.{kind}"] = f"SELECT {columns} FROM {name} WHERE token({key}) > ? AND token({key}) <= ?"
    cql[FILTERING] = f"{cql['browse.entries']} AND key >= ? AND key < ? ALLOW FILTERING"
    # Setting a map first deletes it. Under a first write there is nothing to delete.
    first = re.sub(rf"\b({'|'.join(MAPS)}) = \?", r"\1 = \1 + ?", cql["entity.put"].partition(" SET ")[2])
    entry = '"partition" = ? AND key = ?'
    put_entry = f"UPDATE {index} USING TIMESTAMP ? SET state = ? WHERE"
    record = f"INSERT INTO {commits} (id, committed) VALUES (?, ?)"
    cql |= {
        "entity.put_first": f"UPDATE {entities} USING TIMESTAMP ? SET {first}",
        "entity.intend_typed": f"UPDATE {entities} SET intent = ?, type = ? WHERE id = ? {unchanged}",
        "entity.intend_first": (
            f"UPDATE {entities} USING TIMESTAMP {FIRST_WRITE} SET intent = ?, type = ? WHERE id = ?"
        ),
        "scan": (
            f"SELECT {', '.join(COLUMNS[''])} FROM {entities} "
            "WHERE type = ? AND token(id) > ? AND token(id) <= ?"
        ),
        "entry.put": f"{put_entry} {entry}",
        "entry.put_many": f'{put_entry} "partition" = ? AND key IN ?',
        "entry.delete": f"DELETE FROM {index} USING TIMESTAMP ? WHERE {entry}",
        "record.read": f"SELECT id, committed FROM {commits} WHERE id IN ?",
        "record.decide": f"{record} IF NOT EXISTS USING TTL ?",
        "record.keep": f"{record} USING TIMESTAMP {FIRST_WRITE}",
        "record.retire": f"{record} USING TTL {RECORD_TTL} AND TIMESTAMP {_RETIRED}",
        "catalog.read": f'SELECT name, value FROM {catalog} WHERE "partition" = 0',
        "catalog.swap": f'UPDATE {catalog} SET value = ? WHERE "partition" = 0 AND name = ? IF value = ?',
    }
    for name in ("entry.put", "entry.put_many", "entity.put", "entity.put_first", "claim.put"):
        cql[name + WITH_TTL] = cql[name].replace(" USING ", " USING TTL ? AND ", 1)
    for name in ("entity.swap", "claim.swap"):
        cql[name + WITH_TTL] = cql[name].replace(" SET ", " USING TTL ? SET ", 1)
    return cql
