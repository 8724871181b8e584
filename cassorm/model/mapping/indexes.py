"""A model's indexes and unique constraints, and the layouts by which the protocol keeps them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING

import attrs
import msgspec

from cassorm.model.attributes import Attribute, Property, Relationship
from cassorm.model.upgrades.lineage import Lineage, lineage_of
from cassorm.model.upgrades.old_row import STEPS_DONE
from cassorm.protocol.layout import DEFAULT_SHARDS, ID_BYTES, ConstraintLayout, IndexLayout, Layout, digest
from cassorm.protocol.upgrades import UpgradeLayout, step_id
from cassorm.store.requests import Row
from cassorm.values import NULL_KEY, order_key

if TYPE_CHECKING:
    from cassorm.model.mapping.mapper import Mapper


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
    upgrader = mapper.upgrader

    def keys(row: Row) -> Iterable[tuple[bytes, bytes]]:
        if row.props.get(STEPS_DONE) != upgrader.mark:
            row = upgrader.stepped(row)
        if not led:
            return ((b"", order_key(first.value_in(row))),)
        sort = b"".join([order_key(column.value_in(row)) for column in others])
        if elements:
            return [(lead, sort) for lead in element_keys(first, row)]
        return ((order_key(first.value_in(row)), sort),)

    id = _identify("index", mapper.lineage.first_type, mapper.lineage, columns, declared.covering, shards)
    family = _identify("index", mapper.lineage.first_type, mapper.lineage, columns)
    layout = IndexLayout(
        id, declared.name, keys, shards, declared.covering, NULL_KEY if by_reference else None, family
    )
    return IndexSpec(declared.name, declared.columns, declared.covering, led, elements, layout)


def unique_spec(mapper: Mapper, declared: DeclaredUnique) -> UniqueSpec:
    columns = [mapper.attributes[name] for name in declared.columns]
    readers: list[Callable[[Row], object]] = [column.value_in for column in columns]
    home, upgrader = mapper.home_of(declared), mapper.upgrader

    def value(row: Row) -> bytes | None:
        if row.type != mapper.type_name and row.type not in mapper.stored_as:
            row = home.forms.stepped(row)
        elif row.props.get(STEPS_DONE) != upgrader.mark:
            row = upgrader.stepped(row)
        keys = [order_key(read(row)) for read in readers]
        return None if NULL_KEY in keys else b"".join(keys)

    def sharers() -> list[Layout]:
        return [member.layout for member in home.family.values()]

    id = _identify("unique", lineage_of(home).first_type, mapper.lineage, columns)
    altered = _last_alteration(mapper, declared.columns) > 0
    return UniqueSpec(
        declared.columns, ConstraintLayout(id, declared.name, value, sharers if altered else None)
    )


def upgrade_layout(mapper: Mapper) -> UpgradeLayout | None:
    lineage = mapper.lineage
    if not lineage.steps:
        return None
    columns = {spec.name: spec.columns for spec in mapper.indexes}
    columns |= {spec.layout.name: spec.columns for spec in mapper.constraints}
    names = {each.key: each.name for each in mapper.cells}

    def supersedes(name: str, done: int) -> bool:
        """The catalog has only its name. One that was not chosen tells its field, even a renamed one."""
        if name in columns and _last_alteration(mapper, columns[name]) > done:
            return True
        field = name.removeprefix("ix_") if name.startswith("ix_") else name.rpartition(".")[2]
        successors = mapper.indexes if name.startswith("ix_") else mapper.constraints
        altered = {spec.columns for spec in successors if _last_alteration(mapper, spec.columns) > done}
        # It may have been named before any of the renames that are done.
        keys = {lineage.fate(field, since, done) for since in range(done + 1)}
        fates = [lineage.fate(key, done) for key in keys if key is not None]
        return any(key is None or (names.get(key),) in altered for key in fates)

    pasts = accumulate(each.token for each in lineage.steps)
    return UpgradeLayout(
        f"upgrade to {lineage.steps[-1].version}",
        tuple(step_id(digest(past.encode(), ID_BYTES)) for past in pasts),
        lineage.former_types,
        supersedes,
    )


def _last_alteration(mapper: Mapper, names: Sequence[str]) -> int:
    """The number of the last step that may have changed the values of these attributes; 0 if none has."""
    columns = [mapper.attributes[name] for name in names]
    stored = [each for each in columns if isinstance(each, Property | Relationship)]
    return max([mapper.lineage.origin(each.key)[1] for each in stored], default=0)


def _identify(
    kind: str, type_name: str, lineage: Lineage, columns: Sequence[Attribute], *options: object
) -> bytes:
    """An id made of all that shapes the stored entries, and of nothing else: renaming keeps an index."""
    described = [
        ["props", lineage.identity(column.key), column.codec.signature]
        if isinstance(column, Property)
        else [column.map, lineage.identity(column.key)]
        if isinstance(column, Relationship)
        else ["id"]
        for column in columns
    ]
    return digest(msgspec.json.encode([kind, type_name, described, *options]), ID_BYTES)
