"""Everything that can be asked of a store. The layers above do no I/O: they yield these.

Each request's docstring starts with its reply. Reads are at quorum and conditions are linearizable.
Plain writes carry their own timestamp: the greater one wins, and a deletion wins a tie.

A write with a `ttl` is deleted, at its own timestamp, that many seconds after it arrives; 0 is for ever.
In a tie it beats a write without one. An entry is not read after its time, but a row may linger. A store that
cannot count so far ahead keeps the write for ever.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol, TypeAlias

from msgspec import Struct

Key: TypeAlias = str | bytes
"""Text names a row of the entity table; bytes name a claim, a row of the unique table."""

Entry: TypeAlias = tuple[bytes, bytes]
"""An index entry's key within its partition, and its state."""

FIRST_WRITE = 1
"""The timestamp of a row's unconditional first write: below every ballot."""

FIRST_POSITION, LAST_POSITION = 1 - 2**63, 2**63 - 1

RECORD_TTL = 7 * 24 * 3600


class Row(Struct, gc=False):
    """A whole row. Rows and their maps are shared freely, so nobody changes one in place.

    A claim has only `version`, `meta`, `owner` and `intent`. A null map is an empty dict.
    """

    key: Any
    version: str | None = None
    meta: bytes | None = None
    type: str | None = None
    appversion: str | None = None
    storeversion: str | None = None
    usecase: str | None = None
    modified: int | None = None  # milliseconds since the epoch
    props: dict[str, str] = {}
    assocs: dict[str, str] = {}
    manyassocs: dict[str, str] = {}
    namedassocs: dict[str, str] = {}
    owner: str | None = None
    intent: bytes | None = None
    intent_time: int | None = None  # WRITETIME(intent); only `ReadRows(intent_times=True)` promises it


MAPS = ("props", "assocs", "manyassocs", "namedassocs")
"""The fields of a `Row` that hold an entity's values."""


class PutRow(Struct, gc=False):
    """Write every column of the row, and a null intent."""

    row: Row
    timestamp: int
    ttl: int = 0


class DeleteRow(Struct, gc=False):
    key: Key
    timestamp: int


class PutIntent(Struct, gc=False):
    """Write an entity row's `intent` and `type` alone, at `FIRST_WRITE`."""

    key: str
    intent: bytes
    type: str | None


class PutEntry(Struct, gc=False):
    partition: bytes
    key: bytes
    state: bytes
    timestamp: int
    ttl: int = 0


class DeleteEntry(Struct, gc=False):
    partition: bytes
    key: bytes
    timestamp: int


class KeepRecord(Struct, gc=False):
    """Write a lasting record of a commit, at `FIRST_WRITE`."""

    transaction: bytes


class RetireRecord(Struct, gc=False):
    """Write a commit record that expires after `RECORD_TTL`, at a timestamp above every ballot."""

    transaction: bytes
    committed: bool


Mutation: TypeAlias = PutRow | DeleteRow | PutIntent | PutEntry | DeleteEntry | KeepRecord | RetireRecord


class Write(Struct):
    """None, once every mutation is on a quorum. Each is atomic; the whole is not. Safe to repeat."""

    mutations: Sequence[Mutation]


class ReadRows(Struct):
    """`dict[Key, Row]` of the rows that have any live column."""

    keys: Sequence[Key]
    intent_times: bool = False


class SwapRow(Struct):
    """Whether it applied: write the whole row, if it has this version and meta, and no intent."""

    row: Row
    version: str | None
    meta: bytes | None
    ttl: int = 0


class SetIntent(Struct):
    """Whether it applied: set `intent`, and `type` if given, under the condition of `SwapRow`.

    A missing row has a null version and meta. The intent's write time is above that of all earlier
    conditional writes to the row. One that `decides` is part of a commit point.
    """

    key: Key
    version: str | None
    meta: bytes | None
    intent: bytes
    type: str | None = None
    decides: bool = False


class Decide(Struct):
    """Whether it applied: insert a commit record if there is none. An abort expires after `RECORD_TTL`."""

    transaction: bytes
    committed: bool


class ReadRecords(Struct):
    """`dict[bytes, bool]`: for each transaction that has a record, whether it committed."""

    transactions: Sequence[bytes]


class Slice(Struct):
    """`dict[bytes, list[Entry]]`: each partition's first `limit` entries with `start <= key < end`.

    They are in key order, or from the far end backwards if `reverse`. Partitions without any are left out.
    Fails with `TooManyTombstones` if the server gives up on the range.
    """

    partitions: Sequence[bytes]
    start: bytes
    end: bytes
    limit: int
    reverse: bool = False


class Scan(Struct):
    """`tuple[list[Row], bytes | None]`: up to `limit` entity rows of a type, and the cursor to go on from.

    The type is cut into `parts` disjoint parts, of which this reads one. Only a None cursor ends it.

    Each key has a position, which lasts as long as its row; a few keys may share one. Given a `span`, the
    first and last position to read, the items are `(position, row)` in that order, and there is one part.

    An `eager` caller goes on to the end without delay, so the next page may be read before it is asked for.
    """

    type: str
    limit: int
    cursor: bytes | None = None
    part: int = 0
    parts: int = 1
    span: tuple[int, int] | None = None
    eager: bool = False


class Browse(Struct):
    """`tuple[list[Any], bytes | None]`: up to `limit` items of a whole table, and the cursor to go on from.

    Entities and claims are `Row`s. Entries are (partition, key, state), those of a partition together.
    Records are (transaction, whether it will expire). Only a None cursor ends the table.
    Fails with `TooManyTombstones` if the server gives up. Part p of n is then read as the parts from
    p * k up to (p + 1) * k of n * k; a store that never gives up has all its items in part 0.
    One that does give up keeps its parts in order, and can narrow them further: to the partitions that come
    `beyond` that of a key, and to the entries whose keys are in a `span` (start, end).
    """

    table: Literal["entities", "claims", "entries", "records"]
    limit: int
    cursor: bytes | None = None
    part: int = 0
    parts: int = 1
    beyond: Key | None = None
    span: tuple[bytes, bytes] | None = None


class ReadCatalog(Struct):
    """`dict[str, str]`: the whole catalog."""


class SwapCatalog(Struct):
    """Whether it applied: set a catalog item, if it now has the value `old` (None: no such item)."""

    name: str
    old: str | None
    new: str


class CreateSchema(Struct):
    """None, once the keyspace and all tables exist. Safe to repeat, and to run from many processes."""


class DropSchema(Struct):
    """None, once the tables are gone. The keyspace and other tables in it stay."""


Request: TypeAlias = (
    Write
    | ReadRows
    | SwapRow
    | SetIntent
    | Decide
    | ReadRecords
    | Slice
    | Scan
    | Browse
    | ReadCatalog
    | SwapCatalog
    | CreateSchema
    | DropSchema
)


class NoReply(Exception):
    """A passing failure. A write may take effect all the same, even later, unless `refused`.

    The message names the store and the cause, and ends up in users' errors.
    """

    def __init__(self, message: str, *, refused: bool = False) -> None:
        super().__init__(message)
        self.refused = refused


class TooManyTombstones(Exception):
    """The server gave up on a slice; narrower ones will pass."""


class Store(Protocol):
    """Runs a wave of requests side by side, and never sends any of them twice. Thread-safe.

    The replies are in the wave's order. A request that failed has its exception for a reply: `NoReply`,
    `TooManyTombstones`, or an error of `cassorm.exc` if it would fail again.
    """

    def execute(self, wave: Sequence[Request]) -> list[Any]:
        """Block until every request has a reply."""

    def submit(self, wave: Sequence[Request], done: Callable[[list[Any]], None]) -> None:
        """Return at once, even when not yet connected; `done` is called later, on any thread."""

    def with_consistency(self, level: str) -> Store:
        """The same store and connections, reading and writing at a stronger level such as "ALL"."""

    def close(self) -> None:
        """Release connections and threads. A later request opens them again."""
