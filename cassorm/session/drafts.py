"""A session's pending rows, by key, by type and by value, so that a query need not look at them all."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from cassorm.model.attributes import Attribute
from cassorm.model.indexes import element_keys, has_elements
from cassorm.model.mapper import Mapper
from cassorm.store.requests import Row
from cassorm.values import order_key


class Drafts:
    def __init__(self) -> None:
        self.rows: dict[str, Row | None] = {}  # None: deleted
        self._by_type: dict[str, dict[str, Row]] = {}
        self._lookups: dict[str, dict[str, _Lookup]] = {}  # by type and attribute, made when first needed

    def put(self, type_name: str, key: str, row: Row | None) -> None:
        self.discard(type_name, key)
        self.rows[key] = row
        if row is not None:
            self._by_type.setdefault(type_name, {})[key] = row

    def discard(self, type_name: str, key: str) -> None:
        if self.rows.pop(key, None) is not None:
            del self._by_type[type_name][key]
        if type_name in self._lookups:
            for lookup in self._lookups[type_name].values():
                lookup.stale.add(key)

    def of(self, mapper: Mapper) -> Iterator[Row]:
        return (row for name in mapper.family for row in self._by_type.get(name, {}).values())

    def having(self, mapper: Mapper, name: str, order_keys: Iterable[bytes]) -> Iterator[Row]:
        """The drafts, once for each of these order keys that an attribute, or an element of it, has."""
        wanted = list(order_keys)
        for type_name, member in mapper.family.items():
            if rows := self._by_type.get(type_name):
                lookups = self._lookups.setdefault(type_name, {})
                if name not in lookups:
                    lookups[name] = _Lookup(member.attributes[name], rows)
                yield from lookups[name].find(wanted)


class _Lookup:
    def __init__(self, attribute: Attribute, rows: dict[str, Row]) -> None:
        self._attribute, self._rows = attribute, rows
        self.stale = set(rows)
        self._values: dict[str, list[bytes]] = {}
        self._holders: dict[bytes, dict[str, Row]] = {}

    def find(self, order_keys: Iterable[bytes]) -> Iterator[Row]:
        while self.stale:
            self._renew(self.stale.pop())
        return (row for value in order_keys for row in self._holders.get(value, {}).values())

    def _renew(self, key: str) -> None:
        for value in self._values.pop(key, ()):
            del self._holders[value][key]
        if (row := self._rows.get(key)) is not None:
            values = {order_key(self._attribute.value_in(row))}
            if has_elements(self._attribute):
                values.update(element_keys(self._attribute, row))
            self._values[key] = list(values)
            for value in values:
                self._holders.setdefault(value, {})[key] = row
