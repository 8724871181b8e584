"""What a store should hold, kept in plain dicts, with the rules of constraints and cascades spelt out."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from typing import Any

import attrs

from cassorm.exc import IntegrityError, NotUnique
from cassorm.model.attributes import Backref, Relationship
from cassorm.model.entity import Entity
from cassorm.model.mapping.mapper import Mapper
from cassorm.model.state import key_of, state_of
from cassorm.testing.drawing import claims_of, keys_in


@attrs.frozen
class Record:
    """`values` has the id, the fields, and for each relationship the keys that it holds."""

    mapper: Mapper
    values: dict[str, Any]

    def targets(self, relationship: Relationship) -> list[str]:
        value = self.values[relationship.name]
        if relationship.shape == "one":
            return [] if value is None else [value]
        return list(value.values() if relationship.shape == "named" else value)


def values_of(entity: Entity) -> dict[str, Any]:
    names = ["id", *(each.name for each in state_of(entity).mapper.properties)]
    return {name: copy.deepcopy(getattr(entity, name)) for name in names}


def without(relationship: Relationship, value: Any, gone: Iterable[str]) -> Any:
    gone = set(gone)
    if relationship.shape == "named":
        return {name: key for name, key in value.items() if key not in gone}
    if relationship.shape == "many":
        return [key for key in value if key not in gone]
    return None if value in gone else value


@attrs.define
class Oracle:
    """Changes are made to a `copy`, whose `refusals` are then the errors that the commit may choose from."""

    records: dict[str, Record] = attrs.Factory(dict)
    _broken: set[type[Exception]] = attrs.Factory(set)

    def copy(self) -> Oracle:
        return Oracle(dict(self.records))

    def refusals(self) -> set[type[Exception]]:
        claims = [claim for each in self.records.values() for claim in claims_of(each.mapper, each.values)]
        return self._broken | ({NotUnique} if len(set(claims)) < len(claims) else set())

    def of(self, mapper: Mapper) -> dict[str, Record]:
        return {key: each for key, each in self.records.items() if issubclass(each.mapper.cls, mapper.cls)}

    def referrers(self, mapper: Mapper, name: str, key: str) -> list[str]:
        relationship = mapper.attributes[name]
        assert isinstance(relationship, Relationship)
        return [other for other, record in self.of(mapper).items() if key in record.targets(relationship)]

    def insert(self, entity: Entity) -> None:
        key, mapper = key_of(entity), state_of(entity).mapper
        if key in self.records:
            self._broken.add(NotUnique)
        links = {each.name: keys_in(each, getattr(entity, each.name)) for each in mapper.relationships}
        self.records[key] = Record(mapper, values_of(entity) | links)

    def update(self, key: str, values: dict[str, Any]) -> None:
        record = self.records[key]
        self.records[key] = Record(record.mapper, record.values | values)

    def relink(self, key: str, relationship: Relationship, keys: Any) -> None:
        before = self.records[key].targets(relationship)
        self.update(key, {relationship.name: keys})
        after = self.records[key].targets(relationship)
        orphans = []
        if "delete-orphan" in relationship.cascades:
            orphans += [target for target in before if target not in after]
        if before and not after:
            family = relationship.target.family.values()
            if any("delete-orphan" in b.cascades for each in family for b in each.backrefs_to(relationship)):
                orphans.append(key)
        self.delete(orphans)

    def delete(self, keys: list[str]) -> None:
        doomed: dict[str, Record] = {}
        waiting = list(keys)
        while waiting:
            if (key := waiting.pop()) in self.records and key not in doomed:
                record = doomed[key] = self.records[key]
                for link in record.mapper.links:
                    if "delete" in link.cascades and isinstance(link, Relationship):
                        waiting += record.targets(link)
                    elif "delete" in link.cascades and isinstance(link, Backref):
                        waiting += self.referrers(link.source, link.inverse, key)
        for key in doomed:
            del self.records[key]
        for key, record in doomed.items():
            for backref in record.mapper.backrefs:
                for other in self.referrers(backref.source, backref.inverse, key):
                    if backref.relationship.required:
                        self._broken.add(IntegrityError)
                    value = self.records[other].values[backref.inverse]
                    self.update(other, {backref.inverse: without(backref.relationship, value, [key])})
