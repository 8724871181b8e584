"""The embedded store's tables and SQL. `{t}` is the table option, and `{values}` a list of parameters.

Cassandra stamps every cell. The protocol writes rows whole, so three stamps to a row say as much:
`written` for its state, `intent_time` for its intent, and `typed` for a type that came with an intent.
A standing intent is always later than `written`.
"""

from __future__ import annotations

from functools import lru_cache

# When the entry of each timestamp runs out. An older store gets the table at its first such write.
CREATE_TTLS = (
    """CREATE TABLE IF NOT EXISTS "{t}_ttls" (
        part BLOB, key BLOB, written INTEGER, expires INTEGER, PRIMARY KEY (part, key)) WITHOUT ROWID""",
    'CREATE INDEX IF NOT EXISTS "{t}_ttls.expires" ON "{t}_ttls" (expires)',
)

CREATE = (
    # Entities (text ids) and claims (blob ids). A deleted row stays until it `expires`, without `content`:
    # it shuts out late writes, and keeps its `position`, so that no scan meets an id twice.
    # A row with `content` is deleted when it `expires`.
    """CREATE TABLE IF NOT EXISTS "{t}_rows" (
        position INTEGER PRIMARY KEY, id BLOB NOT NULL UNIQUE, type TEXT, version TEXT, meta BLOB,
        written INTEGER NOT NULL DEFAULT 0, typed INTEGER, intent_time INTEGER, expires INTEGER,
        content BLOB, intent BLOB)""",
    'CREATE INDEX IF NOT EXISTS "{t}_rows.type" ON "{t}_rows" (type) WHERE type IS NOT NULL',
    'CREATE INDEX IF NOT EXISTS "{t}_rows.expires" ON "{t}_rows" (expires) WHERE expires IS NOT NULL',
    """CREATE TABLE IF NOT EXISTS "{t}_index" (
        part BLOB, key BLOB, written INTEGER, state BLOB, PRIMARY KEY (part, key)) WITHOUT ROWID""",
    *CREATE_TTLS,
    # Deleted entries are kept apart, where no slice steps over them.
    """CREATE TABLE IF NOT EXISTS "{t}_tombstones" (
        part BLOB, key BLOB, written INTEGER, expires INTEGER, PRIMARY KEY (part, key)) WITHOUT ROWID""",
    'CREATE INDEX IF NOT EXISTS "{t}_tombstones.expires" ON "{t}_tombstones" (expires)',
    """CREATE TRIGGER IF NOT EXISTS "{t}_tombstones.delete" BEFORE INSERT ON "{t}_tombstones" BEGIN
        DELETE FROM "{t}_index" WHERE part = new.part AND key = new.key AND written <= new.written; END""",
    """CREATE TABLE IF NOT EXISTS "{t}_commits" (
        id BLOB PRIMARY KEY, committed INTEGER, expires INTEGER) WITHOUT ROWID""",
    'CREATE INDEX IF NOT EXISTS "{t}_commits.expires" ON "{t}_commits" (expires) WHERE expires IS NOT NULL',
    'CREATE TABLE IF NOT EXISTS "{t}_catalog" (name TEXT PRIMARY KEY, value TEXT) WITHOUT ROWID',
    # For people and raw statements: the entity table as it is on Cassandra, with JSON for maps.
    """CREATE VIEW IF NOT EXISTS "{t}" AS SELECT id, version, type,
        json_extract(cells, '$[0]') AS appversion, json_extract(cells, '$[1]') AS storeversion,
        json_extract(cells, '$[2]') AS usecase, json_extract(cells, '$[3]') AS modified,
        json_extract(cells, '$[4]') AS props, json_extract(cells, '$[5]') AS assocs,
        json_extract(cells, '$[6]') AS manyassocs, json_extract(cells, '$[7]') AS namedassocs, meta, intent
        FROM (SELECT *, CAST(content AS TEXT) AS cells FROM "{t}_rows")
        WHERE typeof(id) = 'text' AND (content IS NOT NULL OR intent IS NOT NULL)""",
)

DROP = (
    'DROP VIEW IF EXISTS "{t}"',
    'DROP TABLE IF EXISTS "{t}_rows"',
    'DROP TABLE IF EXISTS "{t}_tombstones"',
    'DROP TABLE IF EXISTS "{t}_index"',
    'DROP TABLE IF EXISTS "{t}_ttls"',
    'DROP TABLE IF EXISTS "{t}_commits"',
    'DROP TABLE IF EXISTS "{t}_catalog"',
)

PURGE = (
    """DELETE FROM "{t}_rows" WHERE position IN (
        SELECT position FROM "{t}_rows"
        WHERE expires <= ? AND intent_time IS NULL AND content IS NULL LIMIT ?)""",
    """DELETE FROM "{t}_tombstones" WHERE (part, key) IN (
        SELECT part, key FROM "{t}_tombstones" WHERE expires <= ? LIMIT ?)""",
    'DELETE FROM "{t}_commits" WHERE id IN (SELECT id FROM "{t}_commits" WHERE expires <= ? LIMIT ?)',
)

# What has run out becomes a deletion. In these, ?1 is the time, ?2 a limit, and ?3 the deletion's own end.
BURY_ROWS = """UPDATE "{t}_rows"
    SET version = NULL, meta = NULL, content = NULL, type = iif(typed > written, type, NULL), expires = ?3
    WHERE position IN (
        SELECT position FROM "{t}_rows" WHERE expires <= ?1 AND content IS NOT NULL LIMIT ?2)"""

_RUN_OUT = 'FROM "{t}_ttls" WHERE expires <= ?1 ORDER BY expires, part, key LIMIT ?2'
BURY_ENTRIES = f"""INSERT INTO "{{t}}_tombstones" SELECT part, key, written, ?3 {_RUN_OUT}
    ON CONFLICT (part, key) DO UPDATE SET written = excluded.written, expires = excluded.expires
    WHERE excluded.written > written"""
FORGET_TTLS = f'DELETE FROM "{{t}}_ttls" WHERE (part, key) IN (SELECT part, key {_RUN_OUT})'

ANY_RUN_OUT = 'SELECT 1 FROM "{t}_ttls" WHERE expires <= ? LIMIT 1'

READ_ROWS = """SELECT id, version, meta, type, content, intent, intent_time, position FROM "{t}_rows"
    WHERE id IN ({values}) AND (content IS NOT NULL OR intent IS NOT NULL)"""

SCAN = """SELECT id, version, meta, type, content, intent, intent_time, position FROM "{t}_rows"
    WHERE type = ? AND position > ? AND position <= ? AND position % ? = ? ORDER BY position LIMIT ?"""

BROWSE_ROWS = """SELECT id, version, meta, type, content, intent, intent_time, position FROM "{t}_rows"
    WHERE position > ? AND typeof(id) = ? AND (content IS NOT NULL OR intent IS NOT NULL)
    ORDER BY position LIMIT ?"""

BROWSE_ENTRIES = """SELECT part, key, state FROM "{t}_index" WHERE (part, key) > (?, ?)
    ORDER BY part, key LIMIT ?"""

BROWSE_RECORDS = """SELECT id, expires FROM "{t}_commits" WHERE id > ? AND (expires IS NULL OR expires > ?)
    ORDER BY id LIMIT ?"""

COUNT_FIRST_INTENTS = 'SELECT count(*) FROM "{t}_rows" WHERE id IN ({values}) AND intent_time = 1'

# OR FAIL spares SQLite a journal for the statement: a wave that fails is rolled back whole.
PUT_ROWS = """INSERT OR FAIL INTO "{t}_rows" (id, written, type, version, meta, content, expires)
    VALUES {values} ON CONFLICT (id) DO UPDATE SET
        written = excluded.written, version = excluded.version, meta = excluded.meta,
        content = excluded.content, expires = excluded.expires,
        type = iif(typed > excluded.written, type, excluded.type),
        intent = iif(intent_time > excluded.written, intent, NULL),
        intent_time = iif(intent_time > excluded.written, intent_time, NULL)
    WHERE excluded.written > written OR (excluded.written = written AND excluded.content IS NULL)"""

PUT_INTENTS = 'INSERT OR IGNORE INTO "{t}_rows" (id, type, intent, intent_time) VALUES {values}'

ADD_BLANK_ROW = 'INSERT OR IGNORE INTO "{t}_rows" (id) VALUES (?)'

# In both, ?1 to ?3 are the condition, and max(?4, written + 1) is the ballot.
SWAP_ROW = """UPDATE "{t}_rows"
    SET written = max(?4, written + 1), type = ?5, version = ?6, meta = ?7, content = ?8, expires = ?9
    WHERE id = ?1 AND version IS ?2 AND meta IS ?3 AND intent_time IS NULL"""

SET_INTENT = """UPDATE "{t}_rows"
    SET intent_time = max(?4, written + 1), intent = ?5,
        type = coalesce(?6, type), typed = iif(?6 IS NULL, NULL, max(?4, written + 1))
    WHERE id = ?1 AND version IS ?2 AND meta IS ?3 AND intent_time IS NULL"""

PUT_ENTRIES = """INSERT OR FAIL INTO "{t}_index" SELECT * FROM (VALUES {values}) WHERE NOT EXISTS (
        SELECT 1 FROM "{t}_tombstones" WHERE part = column1 AND key = column2 AND written >= column3)
    ON CONFLICT (part, key) DO UPDATE SET written = excluded.written, state = excluded.state
    WHERE (excluded.written, excluded.state) > (written, state)"""

PUT_TTLS = """INSERT OR FAIL INTO "{t}_ttls" VALUES {values}
    ON CONFLICT (part, key) DO UPDATE SET written = excluded.written, expires = excluded.expires
    WHERE (excluded.written, excluded.expires) > (written, expires)"""

DELETE_ENTRIES = """INSERT OR FAIL INTO "{t}_tombstones" VALUES {values}
    ON CONFLICT (part, key) DO UPDATE SET written = excluded.written, expires = excluded.expires
    WHERE excluded.written > written"""

SLICE = 'SELECT key, state FROM "{t}_index" WHERE part = ? AND key >= ? AND key < ? ORDER BY key LIMIT ?'
SLICE_BACKWARDS = SLICE.replace("ORDER BY key", "ORDER BY key DESC")

DECIDE = """INSERT INTO "{t}_commits" VALUES (?, ?, ?)
    ON CONFLICT (id) DO UPDATE SET committed = excluded.committed, expires = excluded.expires
    WHERE expires <= ?"""

KEEP_RECORDS = 'INSERT OR IGNORE INTO "{t}_commits" VALUES {values}'
RETIRE_RECORDS = 'INSERT OR REPLACE INTO "{t}_commits" VALUES {values}'
READ_RECORDS = 'SELECT id, committed, expires FROM "{t}_commits" WHERE id IN ({values})'

READ_CATALOG = 'SELECT name, value FROM "{t}_catalog"'
ADD_TO_CATALOG = 'INSERT OR IGNORE INTO "{t}_catalog" VALUES (?, ?)'
SWAP_CATALOG = 'UPDATE "{t}_catalog" SET value = ? WHERE name = ? AND value = ?'


@lru_cache
def without_run_out(select: str) -> str:
    """A statement that reads entries, made to skip those that have run out. The time is a new first value."""
    return select.replace(
        '"{t}_index" WHERE',
        '"{t}_index" AS e WHERE NOT EXISTS (SELECT 1 FROM "{t}_ttls" '
        "WHERE part = e.part AND key = e.key AND written = e.written AND expires <= ?) AND",
    )


@lru_cache(maxsize=1024)
def render(template: str, table: str, count: int = 0, width: int = 1) -> str:
    """The statement for a table, with markers for `count` values, or for `count` rows of `width`."""
    item = "?" if width == 1 else f"({','.join('?' * width)})"
    return template.format(t=table.replace('"', '""'), values=",".join([item] * count))
