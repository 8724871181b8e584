"""A process's copy of the catalog: the format version, and which indexes and constraints each type has."""

from __future__ import annotations

import math
from collections.abc import Iterable

import attrs
from msgspec import DecodeError, json

from cassorm.exc import Conflict, SchemaError
from cassorm.protocol.catalog.notices import note_bases, outwait_older_code, subtypes_in
from cassorm.protocol.catalog.structures import Structure, Structures
from cassorm.protocol.catalog.succession import inherited, succeeded, unknown_steps
from cassorm.protocol.layout import Layout
from cassorm.protocol.requester import Requester
from cassorm.protocol.steps import Steps
from cassorm.protocol.upgrades import RENAMED, SUPERSEDED
from cassorm.store.requests import CreateSchema, NoReply, ReadCatalog, Scan, SwapCatalog

FORMAT = "2"
_READABLE_FORMATS = ("1", FORMAT)

LEASE = 6.0
"""No commit point is passed, and no query planned, on a copy older than this many seconds."""

_FORMAT_ITEM = "format"
_TYPE_ITEM = "type:"
_DEADLINES_ITEM = "deadlines:"

_decode = json.Decoder(Structures).decode


class Catalog:
    def __init__(self, client: Requester, create_if_missing: bool) -> None:
        self._client = client
        self._create_if_missing = create_if_missing
        self.forget()

    def forget(self) -> None:
        self.loaded = False
        self.types: dict[str, Structures] = {}
        self.subtypes: dict[str, list[str]] = {}
        self._vacant_at: dict[str, float] = {}
        self._items: dict[str, str] = {}
        self._built: dict[str, frozenset[bytes]] = {}
        self._read_at = self._renewed_at = -math.inf

    def built(self, type_name: str) -> frozenset[bytes]:
        """The ids of the indexes and constraints that readers may rely on."""
        built = self._built.get(type_name, frozenset())
        if RENAMED in built:
            self.refuse_renamed(type_name)
        return built

    def refuse_renamed(self, type_name: str) -> None:
        if renamed := self.types.get(type_name, {}).get(RENAMED):
            raise SchemaError(
                f"The type {type_name} has been renamed {renamed.name}, so this program's model would miss "
                "entities. Nothing was stored. Deploy the newer model, or give this one another `type_name`."
            )

    def refuse_older(self, layout: Layout) -> None:
        """Raise if the store has gone on to upgrade steps that this model lacks."""
        self.refuse_renamed(layout.type_name)
        if steps := unknown_steps(layout, self.types.get(layout.type_name, {})):
            raise SchemaError(
                f"{layout.type_name} has had the {' and the '.join(steps)}, whose steps this program's model "
                "does not declare. Nothing was stored. Deploy the newer model; or, if steps were edited or "
                "removed, put them back."
            )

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
        if items.get(_FORMAT_ITEM, FORMAT) not in _READABLE_FORMATS:
            raise SchemaError(
                f"The store has format {items[_FORMAT_ITEM]}, but this cassorm reads only up to "
                f"format {FORMAT}. Upgrade cassorm."
            )
        types = {
            name.removeprefix(_TYPE_ITEM): _structures(name, text)
            for name, text in items.items()
            if name.startswith(_TYPE_ITEM)
        }
        if asked_at >= self._read_at:
            self._built = {
                name: frozenset(id for id, structure in known.items() if structure.built or id == RENAMED)
                for name, known in types.items()
            }
            self.subtypes = subtypes_in(items)
            self._items, self.types, self._read_at, self.loaded = items, types, asked_at, True

    def admit(self, layouts: Iterable[Layout]) -> Steps[None]:
        """Raise unless this process keeps every index and constraint that these types have."""
        yield from self.renew()
        if self._items.get(_FORMAT_ITEM) != FORMAT:
            yield from self.stamp_format()
        for layout in layouts:
            if layout.type_name not in self.types:
                yield from self.register(layout)
            if layout.bases:
                yield from note_bases(self, layout, correct=False)
            if layout.upgrades:
                yield from self.announce(layout)
                yield from outwait_older_code(self, layout, LEASE)
            if self.unknown_to(layout):
                yield from self.load()
                if unknown := self.unknown_to(layout):
                    self.refuse_older(layout)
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

    def announce(self, layout: Layout, *, regardless: bool = False) -> Steps[None]:
        """Prepare a type for rows in the model's form: if it may then write them, or `regardless`."""
        while (new := succeeded(layout, old := self.types[layout.type_name])) != old:
            families = {index.family for index in layout.indexes}
            if not regardless and any(
                not (found.shape and found.shape[0] in families) for found in _unknown(layout, new).values()
            ):
                yield from self.load()
                if self.types[layout.type_name] == old:
                    return
            else:
                yield from self.replace(layout.type_name, old, new)

    def unknown_to(self, layout: Layout) -> Structures:
        return _unknown(layout, self.types.get(layout.type_name, {}))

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
        name, upgrades = layout.type_name, layout.upgrades
        yield from note_bases(self, layout, correct=True)
        former_types = upgrades.former_types if upgrades else ()
        for former in former_types:
            while RENAMED not in (old := self.types.get(former, {})):
                closed = old | {RENAMED: Structure(name, True)}
                yield from self.replace(former, old if former in self.types else None, closed)
        while True:
            self.refuse_renamed(name)
            seen = self._items.get(_TYPE_ITEM + name)
            known = inherited(layout, self.types)
            missing = {new.id: Structure.of(new, True) for new in layout.structures if new.id not in known}
            if upgrades and upgrades.ids[-1] not in known:
                missing[upgrades.ids[-1]] = Structure(upgrades.name, True)
            for stored_as in (*former_types, name):
                if missing and not (yield from self._is_empty(stored_as)):
                    missing = {}
            if seen is not None and not missing:
                return
            new = succeeded(layout, known) | missing if missing else known
            yield from self._swap(_TYPE_ITEM + name, seen, json.encode(new).decode())

    def replace(self, type_name: str, old: Structures | None, new: Structures) -> Steps[bool]:
        """Change a type's structures, if they are still `old`. Tells whether they are now `new`."""
        seen = None if old is None else json.encode(old).decode()
        yield from self._swap(_TYPE_ITEM + type_name, seen, json.encode(new).decode())
        return self.types.get(type_name) == new

    def stamp_format(self) -> Steps[None]:
        """Before anything is written, so that programs which know only an earlier format stop."""
        while (found := self._items.get(_FORMAT_ITEM)) != FORMAT:
            yield from self._swap(_FORMAT_ITEM, found, FORMAT)

    def has_deadlines(self, type_name: str) -> bool:
        """Whether any row of the type was ever to have one."""
        return _DEADLINES_ITEM + type_name in self._items

    def note_deadlines(self, type_names: Iterable[str]) -> Steps[None]:
        yield from self.renew()
        for name in sorted(type_names):
            if not self.has_deadlines(name):
                yield from self._swap(_DEADLINES_ITEM + name, None, "yes")

    def item(self, name: str) -> str | None:
        return self._items.get(name)

    def put_item(self, name: str, text: str) -> Steps[None]:
        while (found := self._items.get(name)) != text:
            yield from self._swap(name, found, text)

    def is_vacant(self, type_name: str) -> Steps[bool]:
        """Whether the type had no rows at some time within the lease."""
        now = self._client.monotonic()
        if now - self._vacant_at.get(type_name, -math.inf) > LEASE:
            if not (yield from self._is_empty(type_name)):
                return False
            self._vacant_at[type_name] = now
        return True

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


def _unknown(layout: Layout, known: Structures) -> Structures:
    declared = [structure.id for structure in layout.structures]
    if layout.upgrades:
        declared += layout.upgrades.ids
    return {
        id: found
        for id, found in known.items()
        if id not in declared and not found.dropped and found.spell != SUPERSEDED
    }


def _structures(name: str, text: str) -> Structures:
    try:
        return _decode(text)
    except DecodeError as error:
        raise SchemaError(
            f"The catalog's item {name!r} is damaged ({error}). Restore it from a backup."
        ) from None
