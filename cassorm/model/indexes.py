"""A model's indexes and unique constraints, and the layouts by which the protocol keeps them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

import attrs
import msgspec

from cassorm.model.attributes import Attribute, Property, Relationship
from cassorm.protocol.layout import DEFAULT_SHARDS, ID_BYTES, ConstraintLayout, IndexLayout, digest
from cassorm.store.requests import Row
from cassorm.values import NULL_KEY, order_key

if TYPE_CHECKING:
    from cassorm.model.mapper import Mapper


@attrs.frozen
class DeclaredIndex:
    name: str
    columns: tuple[str, ...]
    covering: bool = False
    shards: int | None = None


@attrs.frozen
class DeclaredUnique:
    """`scope` is the type that declares it: its subclasses share the one constraint."""

    name: str
    columns: tuple[str, ...]
    scope: str


@attrs.frozen(eq=False)
class IndexSpec:
    """An index of one class.

    If `led`, the first column picks the partition and the others sort; if not, its one scalar sorts.
    If `elements`, the first column is a collection, and each distinct element has an entry.
    """

    name: str
    columns: tuple[str, ...]
    covering: bool
    led: bool
    elements: bool
    layout: IndexLayout


@attrs.frozen(eq=False)
class UniqueSpec:
    columns: tuple[str, ...]
    layout: ConstraintLayout


def has_elements(attribute: Attribute) -> bool:
    if isinstance(attribute, Relationship):
        return attribute.shape != "one"
    return isinstance(attribute, Property) and attribute.codec.kind in ("list", "set", "tuple")


def element_keys(attribute: Attribute, row: Row) -> Iterable[bytes]:
    values = attribute.keys_in(row) if isinstance(attribute, Relationship) else attribute.value_in(row)
    return dict.fromkeys(map(order_key, values or ()))


def index_spec(mapper: Mapper, declared: DeclaredIndex) -> IndexSpec:
    first, *others = columns = [mapper.attributes[name] for name in declared.columns]
    by_reference, elements = isinstance(first, Relationship), has_elements(first)
    led = bool(others) or by_reference or elements
    shards = declared.shards or (1 if by_reference else DEFAULT_SHARDS)

    def keys(row: Row) -> Iterable[tuple[bytes, bytes]]:
        if not led:
            return ((b"", order_key(first.value_in(row))),)
        sort = b"".join([order_key(column.value_in(row)) for column in others])
        if elements:
            return [(lead, sort) for lead in element_keys(first, row)]
        return ((order_key(first.value_in(row)), sort),)

    id = _identify("index", mapper.type_name, columns, declared.covering, shards)
    family = _identify("index", mapper.type_name, columns)
    layout = IndexLayout(
        id, declared.name, keys, shards, declared.covering, NULL_KEY if by_reference else None, family
    )
    return IndexSpec(declared.name, declared.columns, declared.covering, led, elements, layout)


def unique_spec(mapper: Mapper, declared: DeclaredUnique) -> UniqueSpec:
    columns = [mapper.attributes[name] for name in declared.columns]
    readers: list[Callable[[Row], object]] = [column.value_in for column in columns]

    def value(row: Row) -> bytes | None:
        keys = [order_key(read(row)) for read in readers]
        return None if NULL_KEY in keys else b"".join(keys)

    id = _identify("unique", declared.scope, columns)
    return UniqueSpec(declared.columns, ConstraintLayout(id, declared.name, value))


def _identify(kind: str, type_name: str, columns: Sequence[Attribute], *options: object) -> bytes:
    """An id made of all that shapes the stored entries, and of nothing else: renaming keeps an index."""
    described = [
        ["props", column.key, column.codec.signature]
        if isinstance(column, Property)
        else [column.map, column.key]
        if isinstance(column, Relationship)
        else ["id"]
        for column in columns
    ]
    return digest(msgspec.json.encode([kind, type_name, described, *options]), ID_BYTES)
