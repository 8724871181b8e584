"""A process's copy of the catalog: the format version, and which indexes and constraints each type has."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal

import attrs
from msgspec import DecodeError, Struct, json

from cassorm.exc import Conflict, SchemaError
from cassorm.protocol.layout import ConstraintLayout, IndexLayout, Layout
from cassorm.protocol.steps import Steps
from cassorm.store.requests import CreateSchema, NoReply, ReadCatalog, Scan, SwapCatalog

if TYPE_CHECKING:
    from cassorm.protocol.client import Client

FORMAT = "1"

LEASE = 6.0
"""No commit point is passed, and no query planned, on a copy older than this many seconds."""

_FORMAT_ITEM = "format"
_TYPE_ITEM = "type:"


class Structure(Struct, omit_defaults=True):
    """A catalogued index or constraint. Writers must keep it unless it is `dropped`.

    One that is dropped stays listed, so that what it left behind is never taken for a new one's.
    """

    name: str
    built: bool
    shape: tuple[bytes, int, bool] | None = None  # an index's family, shards and covering
    dropped: bool = False
    past: Literal["none", "leftovers", "purged"] = "none"  # of the last time that it was in use
    spell: bytes | None = None  # random: names one unbroken time of being kept but not built
    cursor: bytes | None = None  # how far the backfill of this spell has come; empty at the end
    scanned: bool = False  # the backfill of this spell may have begun

    @staticmethod
    def of(declared: IndexLayout | ConstraintLayout, built: bool) -> Structure:
        if isinstance(declared, IndexLayout) and declared.family:
            return Structure(declared.name, built, (declared.family, declared.shards, declared.covering))
        return Structure(declared.name, built)


Structures = dict[bytes, Structure]
_decode = json.Decoder(Structures).decode


class Catalog:
    def __init__(self, client: Client, create_if_missing: bool) -> None:
        self._client = client
        self._create_if_missing = create_if_missing
        self.forget()

    def forget(self) -> None:
        self.loaded = False
        self.types: dict[str, Structures] = {}
        self._items: dict[str, str] = {}
        self._built: dict[str, frozenset[bytes]] = {}
        self._read_at = self._renewed_at = -math.inf

    def built(self, type_name: str) -> frozenset[bytes]:
        """The ids of the indexes and constraints that readers may rely on."""
        return self._built.get(type_name, frozenset())

    def renew(self) -> Steps[None]:
        """Make sure that the copy is within its lease. A busy process renews it off the caller's path."""
        now = self._client.monotonic()
        if now - self._read_at > LEASE:
            yield from self.load()
        elif now - max(self._read_at, self._renewed_at) > LEASE / 2:
            self._renewed_at = now
            self._client.defer(self.load())

    def load(self) -> Steps[None]:
        asked_at = self._client.monotonic()
        try:
            items = yield from self._client.ask(ReadCatalog())
        except SchemaError:
            if not self._create_if_missing:
                raise
            yield from self._client.ask(CreateSchema())
            items = yield from self._client.ask(ReadCatalog())
        if items.get(_FORMAT_ITEM, FORMAT) != FORMAT:
            raise SchemaError(
                f"The store has format {items[_FORMAT_ITEM]}, but this cassorm reads only format {FORMAT}. "
                "Upgrade cassorm."
            )
        types = {
            name.removeprefix(_TYPE_ITEM): _structures(name, text)
            for name, text in items.items()
            if name.startswith(_TYPE_ITEM)
        }
        if asked_at >= self._read_at:
            self._built = {
                name: frozenset(id for id, structure in known.items() if structure.built)
                for name, known in types.items()
            }
            self._items, self.types, self._read_at, self.loaded = items, types, asked_at, True

    def admit(self, layouts: Iterable[Layout]) -> Steps[None]:
        """Raise unless this process keeps every index and constraint that these types have."""
        yield from self.renew()
        for layout in layouts:
            if layout.type_name not in self.types:
                yield from self.register(layout)
            if self.unknown_to(layout):
                yield from self.load()
                if unknown := self.unknown_to(layout):
                    names = ", ".join(found.name for found in unknown.values())
                    if not self.unknown_to(self.widened(layout)):
                        raise Conflict(
                            f"{names} of {layout.type_name} began to be resharded during this commit. "
                            "Nothing was stored. Run the transaction again."
                        )
                    raise SchemaError(
                        f"The store keeps {names} for {layout.type_name}, which this program's "
                        "model does not declare and so would leave wrong. Nothing was stored. Deploy the "
                        "newer model, or run `cassorm migrate` to drop what is no longer wanted."
                    )

    def unknown_to(self, layout: Layout) -> Structures:
        declared = [structure.id for structure in layout.structures]
        known = self.types.get(layout.type_name, {})
        return {id: found for id, found in known.items() if id not in declared and not found.dropped}

    def widened(self, layout: Layout) -> Layout:
        """The layout, with the other shapes in which the store keeps its indexes while they are resharded."""
        unknown = self.unknown_to(layout)
        if not unknown:
            return layout
        families = {index.family: index for index in layout.indexes}
        others = [
            attrs.evolve(families[shape[0]], id=id, shards=shape[1], covering=shape[2])
            for id, found in unknown.items()
            if (shape := found.shape) and shape[0] in families
        ]
        return attrs.evolve(layout, indexes=(*layout.indexes, *others))

    def register(self, layout: Layout) -> Steps[None]:
        """Catalogue a type. While it has no rows, its indexes and constraints are built as they stand."""
        while True:
            seen = self._items.get(_TYPE_ITEM + layout.type_name)
            known = self.types.get(layout.type_name, {})
            missing = {new.id: Structure.of(new, True) for new in layout.structures if new.id not in known}
            if missing and not (yield from self._is_empty(layout.type_name)):
                missing = {}
            if seen is not None and not missing:
                return
            yield from self._swap(_TYPE_ITEM + layout.type_name, seen, json.encode(known | missing).decode())

    def replace(self, type_name: str, old: Structures | None, new: Structures) -> Steps[bool]:
        """Change a type's structures, if they are still `old`. Tells whether they are now `new`."""
        seen = None if old is None else json.encode(old).decode()
        yield from self._swap(_TYPE_ITEM + type_name, seen, json.encode(new).decode())
        return self.types.get(type_name) == new

    def stamp_format(self) -> Steps[None]:
        while _FORMAT_ITEM not in self._items:
            yield from self._swap(_FORMAT_ITEM, None, FORMAT)

    def _swap(self, name: str, old: str | None, new: str) -> Steps[None]:
        """Whatever the reply, the catalog read afterwards tells what stands."""
        if name != _FORMAT_ITEM:
            yield from self.stamp_format()
        backoff = self._client.backoff()
        while True:
            (reply,) = yield (SwapCatalog(name, old, new),)
            if isinstance(reply, Exception) and not isinstance(reply, NoReply):
                raise reply
            yield from self.load()
            if self._items.get(name) != old or old == new:
                return
            yield from backoff.wait(reply or "the catalog could not be changed")

    def _is_empty(self, type_name: str) -> Steps[bool]:
        cursor = None
        while True:
            rows, cursor = yield from self._client.ask(Scan(type_name, 1, cursor))
            if rows or cursor is None:
                return not rows


def _structures(name: str, text: str) -> Structures:
    try:
        return _decode(text)
    except DecodeError as error:
        raise SchemaError(
            f"The catalog's item {name!r} is damaged ({error}). Restore it from a backup."
        ) from None
