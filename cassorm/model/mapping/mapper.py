"""The mapper: all that is known of one entity class."""

from __future__ import annotations

import gc
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from sqlalchemy.orm.exc import UnmappedClassError

from cassorm.exc import InvalidValue, LimitExceeded, ModelError
from cassorm.limits import MAX_ID_BYTES
from cassorm.model.attributes import Attribute, Backref, Link, Property, Relationship
from cassorm.model.declaring.fields import UNSET
from cassorm.model.declaring.names import Scope, declared_classes
from cassorm.model.ids import checked_key
from cassorm.model.mapping.decoding import compile_decoder
from cassorm.model.mapping.indexes import (
    DeclaredIndex,
    DeclaredUnique,
    IndexSpec,
    UniqueSpec,
    index_spec,
    unique_spec,
    upgrade_layout,
)
from cassorm.model.mapping.resolve import check_links, resolve_attributes
from cassorm.model.mapping.table_args import resolve_table_args
from cassorm.model.upgrades.lineage import Lineage, check_shared_constraints, resolve_lineage
from cassorm.model.upgrades.upgrader import Forms, Upgrader
from cassorm.protocol.layout import Layout
from cassorm.store.requests import Row

if TYPE_CHECKING:
    from cassorm.model.entity import Entity

_configuring = threading.RLock()


class Mapper:
    """Annotations may name classes defined later, so a mapper is configured when it is first used."""

    own_ttl: int | None = None
    attributes: dict[str, Attribute]
    declared_indexes: list[DeclaredIndex]
    declared_uniques: list[DeclaredUnique]
    lineage: Lineage

    def __init__(
        self, cls: type[Entity], scope: Scope, type_name: str | None, abstract: bool, id_prefix: str | None
    ) -> None:
        self.cls, self.scope, self.abstract = cls, scope, abstract
        self.name = cls.__name__
        self.type_name = cls.__name__ if type_name is None else type_name
        self.named_by_default = type_name is None
        self.ancestors: list[Mapper] = [
            vars(base)["__mapper__"] for base in cls.__mro__[1:] if "__mapper__" in vars(base)
        ]
        inherited = next((base.id_prefix for base in self.ancestors if base.id_prefix), "")
        self.id_prefix: str = inherited if id_prefix is None else id_prefix
        self.configured = False
        self.cache: dict[Any, Any] = {}
        for ancestor in self.ancestors:
            ancestor._forget("family", "forms", "id_prefixes")

    def __repr__(self) -> str:
        return f"<Mapper of {self.name}>"

    def _forget(self, *names: str) -> None:
        for name in names:
            self.__dict__.pop(name, None)

    def descendants(self) -> Iterator[Mapper]:
        """Itself and its subclasses; of two with one class name, the later comes last."""
        yield self
        for subclass in self.cls.__subclasses__():
            if "__mapper__" in vars(subclass):
                yield from subclass.__mapper__.descendants()

    @cached_property
    def family(self) -> dict[str, Mapper]:
        """The stored classes among itself and its subclasses, by type name."""
        configure([self])
        return {mapper.type_name: mapper for mapper in self.descendants() if not mapper.abstract}

    @cached_property
    def id_prefixes(self) -> list[str]:
        """Those of its family, the longest first."""
        prefixes = dict.fromkeys(mapper.id_prefix for mapper in self.family.values()) or [self.id_prefix]
        return sorted(prefixes, key=len, reverse=True)

    def keys_for(self, id: object) -> list[str]:
        """The stored keys that an entity of the family with this id may have."""
        return [checked_key(self.name, prefix, id) for prefix in self.id_prefixes]

    def keys_to_look_up(self, id: object) -> list[str]:
        """As `keys_for`, but None, or text that no entity can have as its id, has no keys."""
        keys = []
        for prefix in self.id_prefixes if id is not None else ():
            try:
                keys.append(checked_key(self.name, prefix, id))
            except (InvalidValue, LimitExceeded):
                if type(id) is not str:
                    raise
        return keys

    def plain_keys(self, ids: Sequence[Any]) -> list[str] | None:
        """One key for each id, if a glance shows that this is all there is to it."""
        prefix, *others = self.id_prefixes
        if others or set(map(type, ids)) != {str} or not all(ids):
            return None
        keys = [prefix + id for id in ids] if prefix else list(ids)
        return keys if all(map(str.isascii, keys)) and max(map(len, keys)) <= MAX_ID_BYTES else None

    def id_in(self, key: str) -> str:
        return key.removeprefix(next((prefix for prefix in self.id_prefixes if key.startswith(prefix)), ""))

    @cached_property
    def ttl(self) -> int:
        """The microseconds for which a new entity lives; 0 is for ever."""
        return next((each.own_ttl for each in (self, *self.ancestors) if each.own_ttl is not None), 0)

    @cached_property
    def properties(self) -> list[Property]:
        return [attribute for attribute in self.attributes.values() if isinstance(attribute, Property)]

    @cached_property
    def mutables(self) -> list[Property]:
        return [attribute for attribute in self.properties if attribute.codec.mutable]

    @cached_property
    def onupdates(self) -> list[Property]:
        return [attribute for attribute in self.properties if attribute.said.onupdate is not UNSET]

    @cached_property
    def required_keys(self) -> frozenset[str]:
        return frozenset(attribute.key for attribute in self.properties if not attribute.codec.optional)

    @cached_property
    def links(self) -> list[Link]:
        return [attribute for attribute in self.attributes.values() if isinstance(attribute, Link)]

    @cached_property
    def relationships(self) -> list[Relationship]:
        return [link for link in self.links if isinstance(link, Relationship)]

    @cached_property
    def cells(self) -> list[Property | Relationship]:
        """The attributes that are stored in a row's maps."""
        return [*self.properties, *self.relationships]

    @cached_property
    def backrefs(self) -> list[Backref]:
        return [link for link in self.links if isinstance(link, Backref)]

    @cached_property
    def decode(self) -> Callable[[Row], dict[str, Any]]:
        return compile_decoder(self)

    @cached_property
    def upgrader(self) -> Upgrader:
        return Upgrader(self)

    @cached_property
    def forms(self) -> Forms:
        return Forms(self)

    @property
    def stored_as(self) -> tuple[str, ...]:
        """The type names that its rows may have, the present one last."""
        return *self.lineage.former_types, self.type_name

    def home_of(self, unique: DeclaredUnique) -> Mapper:
        return next(each for each in (*reversed(self.ancestors), self) if each.type_name == unique.scope)

    def backrefs_to(self, relationship: Relationship) -> list[Backref]:
        """This class's backrefs that are the other side of a relationship."""
        return [
            backref
            for backref in self.backrefs
            if backref.inverse == relationship.name
            and issubclass(relationship.mapper.cls, backref.source.cls)
        ]

    @cached_property
    def other_sides(self) -> dict[str, list[Backref]]:
        return {
            link.name: [each for target in link.target.family.values() for each in target.backrefs_to(link)]
            for link in self.relationships
        }

    @cached_property
    def indexes(self) -> list[IndexSpec]:
        declared = list(self.declared_indexes)
        for relationship in self.relationships:
            column = (relationship.name,)
            if any(
                all(index.columns[:1] != column for index in backref.source.declared_indexes)
                for backref in relationship.backrefs
            ):
                declared.append(DeclaredIndex(f"ix_{relationship.name}", column))
        return list({index.name: index_spec(self, index) for index in declared}.values())

    @cached_property
    def constraints(self) -> list[UniqueSpec]:
        return [unique_spec(self, unique) for unique in self.declared_uniques]

    @cached_property
    def layout(self) -> Layout:
        indexes = {index.layout.id: index.layout for index in self.indexes}
        constraints = {unique.layout.id: unique.layout for unique in self.constraints}
        return Layout(
            self.type_name,
            tuple(indexes.values()),
            tuple(constraints.values()),
            upgrades=upgrade_layout(self),
            bases=tuple(base.type_name for base in self.ancestors if base.ancestors),
        )


def mapper_of(cls: object) -> Mapper:
    """The configured mapper of an entity class."""
    if not isinstance(cls, type) or not isinstance(mapper := getattr(cls, "__mapper__", None), Mapper):
        raise UnmappedClassError(
            type(cls), f"{cls!r} is not an entity class. Give a subclass of cassorm.Entity."
        )
    if not mapper.configured:
        configure([mapper])
    return mapper


def declared_mappers() -> list[Mapper]:
    """The configured mappers of all the entity classes that are alive."""
    with _configuring:
        if not all(cls.__mapper__.configured or cls.__mapper__.abstract for cls in declared_classes()):
            gc.collect()  # a class that nothing refers to any more is not declared
        mappers = [cls.__mapper__ for cls in declared_classes()]
        if unconfigured := [mapper for mapper in mappers if not mapper.configured and mapper.ancestors]:
            configure(unconfigured)
        return mappers


def configure(mappers: list[Mapper]) -> None:
    """Configure these mappers and all that they lead to, or raise every fault among them."""
    with _configuring:
        if _try_configuring(mappers):
            gc.collect()  # a faulty subclass that nothing refers to any more is no fault
            if faults := _try_configuring(mappers):
                raise ModelError(faults)


def _try_configuring(roots: list[Mapper]) -> list[str]:
    faults: list[str] = []
    reached: dict[Mapper, None] = {}
    waiting = list(roots)
    while waiting:
        for mapper in waiting.pop(0).descendants():
            if mapper not in reached:
                reached[mapper] = None
                if not mapper.configured:
                    mapper.attributes = resolve_attributes(mapper, faults)
                    resolve_table_args(mapper, faults)
                    mapper.lineage = resolve_lineage(mapper, faults)
                waiting += [link.other for link in mapper.attributes.values() if isinstance(link, Link)]
    new = [mapper for mapper in reached if not mapper.configured]
    for mapper in new:
        check_links(mapper, faults)
        check_shared_constraints(mapper, faults)
    for mapper in reached:
        faults += type_name_clashes(mapper.descendants())
    if not faults:
        for mapper in new:
            mapper.configured = True
            for backref in mapper.backrefs:  # it may call for one more index
                for source in backref.source.descendants():
                    source._forget("other_sides", "indexes", "layout")
    return list(dict.fromkeys(faults))


def type_name_clashes(mappers: Iterable[Mapper]) -> Iterator[str]:
    """A class defined again under its own name replaces the old one; two different classes clash."""
    named: dict[str, Mapper] = {}
    for mapper in mappers:
        for name in () if mapper.abstract else mapper.stored_as:
            if (other := named.setdefault(name, mapper)).name != mapper.name:
                which = "type name" if name == mapper.type_name else "former type name"
                yield (
                    f"{mapper.name}: its {which} {name!r} is also that of {other.name}. "
                    "Give one of them another `type_name`."
                )
