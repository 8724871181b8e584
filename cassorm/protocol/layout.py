"""What the protocol knows of a stored type: which index entries and claims a row of it has."""

from __future__ import annotations

import hashlib
import zlib
from collections.abc import Callable, Iterable

import attrs

from cassorm.protocol.cells import birth_of
from cassorm.protocol.upgrades import UpgradeLayout
from cassorm.store.requests import Row

SORT_CUT = 256
"""Sort keys are cut to this length. Entries whose keys were cut are in order only up to the cut."""

KEYS_END = b"\xff" * (SORT_CUT + 1)
"""Above every entry key."""

DEFAULT_SHARDS = 8

ID_BYTES = 8
"""The length of a structure's id, with which an index's partitions start."""

_CLAIM_DIGEST = 24

Place = tuple[bytes, bytes]
"""An entry's partition and key."""


def digest(data: bytes, size: int = 16) -> bytes:
    return hashlib.blake2b(data, digest_size=size).digest()


def position(sort: bytes, id: str) -> bytes:
    """The start of an entity's entry key. Sort keys are prefix-free, so this orders by sort key, then id."""
    return b"%b%b\0\0" % (sort[:SORT_CUT], id.encode().replace(b"\0", b"\0\1"))


def entry_key(sort: bytes, id: str, birth: bytes) -> bytes:
    return position(sort, id) + birth + min(len(sort), SORT_CUT).to_bytes(2)


def sort_in(key: bytes) -> bytes:
    return key[: key[-2] << 8 | key[-1]]


def id_in(key: bytes) -> str:
    return key[key[-2] << 8 | key[-1] : -12].replace(b"\0\1", b"\0").decode()


def birth_in(key: bytes) -> bytes:
    return key[-10:-2]


def constraint_in(claim: bytes) -> bytes:
    """The id of a claim's constraint; empty if it belongs to no model."""
    return claim[_CLAIM_DIGEST:]


def successor(prefix: bytes) -> bytes:
    """The least key above all that start with `prefix`."""
    stem = prefix.rstrip(b"\xff")
    return stem[:-1] + bytes([stem[-1] + 1]) if stem else KEYS_END


@attrs.frozen(eq=False)
class IndexLayout:
    """One index of one stored type.

    `keys` gives a row's (lead, sort) pairs. The lead picks the partition; an index on one scalar has the
    empty lead. A lead in `crowded` is one that most rows may share, and is always spread over shards.
    Indexes that have one `family` differ only in `shards` and `covering`.
    """

    id: bytes
    name: str
    keys: Callable[[Row], Iterable[tuple[bytes, bytes]]]
    shards: int = DEFAULT_SHARDS
    covering: bool = False
    crowded: bytes | None = None
    family: bytes | None = None

    def _spread(self, lead: bytes) -> tuple[bytes, int]:
        shards = max(self.shards, DEFAULT_SHARDS) if lead == self.crowded else self.shards
        return self.id + digest(lead) if lead else self.id, shards

    def partitions(self, lead: bytes) -> list[bytes]:
        stem, shards = self._spread(lead)
        return [stem + shard.to_bytes(1) for shard in range(shards)]

    def places(self, row: Row) -> list[Place]:
        spot, birth = zlib.crc32(row.key.encode()), birth_of(row)
        places = []
        for lead, sort in self.keys(row):
            stem, shards = self._spread(lead)
            places.append((stem + (spot % shards).to_bytes(1), entry_key(sort, row.key, birth)))
        return places


@attrs.frozen(eq=False)
class ConstraintLayout:
    """A unique constraint, which several stored types may share. `value` is None where a part is None."""

    id: bytes
    name: str
    value: Callable[[Row], bytes | None]
    sharers: Callable[[], list[Layout]] | None = None  # the types that have it, if a step alters its values

    def claim_key(self, value: bytes) -> bytes:
        return digest(self.id + value, _CLAIM_DIGEST) + self.id

    def claim_of(self, row: Row | None) -> bytes | None:
        value = None if row is None else self.value(row)
        return None if value is None else self.claim_key(value)


@attrs.frozen(eq=False)
class Layout:
    type_name: str
    indexes: tuple[IndexLayout, ...] = ()
    constraints: tuple[ConstraintLayout, ...] = ()
    upgrades: UpgradeLayout | None = attrs.field(default=None, kw_only=True)
    bases: tuple[str, ...] = attrs.field(default=(), kw_only=True)  # the type names of its base classes

    @property
    def stored_as(self) -> tuple[str, ...]:
        """The type names that its rows may have, the present one last."""
        return *(self.upgrades.former_types if self.upgrades else ()), self.type_name

    @property
    def structures(self) -> tuple[IndexLayout | ConstraintLayout, ...]:
        return self.indexes + self.constraints
