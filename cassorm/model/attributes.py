"""The four kinds of attribute that a mapper has, and how each reads its value from a row."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, cast

import attrs

from cassorm.exc import CorruptData
from cassorm.model.declaring.fields import UNSET, FieldDeclaration
from cassorm.store.requests import Row
from cassorm.values import Codec
from cassorm.values.references import decode_many, decode_named

if TYPE_CHECKING:
    from cassorm.model.mapping.mapper import Mapper

Shape = Literal["one", "many", "named"]
MAP_OF_SHAPE: dict[Shape, str] = {"one": "assocs", "many": "manyassocs", "named": "namedassocs"}


class Attribute:
    def __init__(self, mapper: Mapper, field: attrs.Attribute[Any]) -> None:
        self.mapper, self.field = mapper, field
        self.name = field.name
        self.label = f"{mapper.name}.{field.name}"

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.label}>"

    def value_in(self, row: Row) -> Any:
        raise NotImplementedError

    def corrupt(self, row: Row, problem: object) -> CorruptData:
        return CorruptData(
            f"{self.label} of the entity {row.key!r} cannot be read: {problem}. The row is left as it is. "
            "If the field is new, give it a default; if it has changed, add a step to `__upgrades__`. "
            "Otherwise correct the cell."
        )


class Id(Attribute):
    def value_in(self, row: Row) -> str:
        mapper = self.mapper.family.get(row.type or "", self.mapper)
        return cast(str, row.key).removeprefix(mapper.id_prefix)


class Property(Attribute):
    map = "props"

    def __init__(
        self, mapper: Mapper, field: attrs.Attribute[Any], said: FieldDeclaration, codec: Codec
    ) -> None:
        super().__init__(mapper, field)
        self.said, self.codec = said, codec
        self.key = said.name or field.name

    def value_in(self, row: Row) -> Any:
        text = row.props.get(self.key)
        if text is None:
            return None if self.codec.optional else self.default_for(row)
        try:
            return self.codec.decode(text)
        except ValueError as error:
            raise self.corrupt(row, error) from None

    def default_for(self, row: Row) -> Any:
        """A row may be older than the field."""
        value: Any = self.field.default
        if value is UNSET or getattr(value, "takes_self", False):
            raise self.corrupt(row, "it is missing, and the field has no default and is not optional")
        if isinstance(value, cast(Any, attrs.Factory)):
            value = value.factory()
        return attrs.setters.convert(None, self.field, value)


class Link(Attribute):
    """An attribute whose values are entities of the class `other`."""

    def __init__(
        self, mapper: Mapper, field: attrs.Attribute[Any], cascades: frozenset[str], other: Mapper
    ) -> None:
        super().__init__(mapper, field)
        self.cascades, self.other = cascades, other


class Relationship(Link):
    def __init__(
        self,
        mapper: Mapper,
        field: attrs.Attribute[Any],
        cascades: frozenset[str],
        *,
        target: Mapper,
        shape: Shape,
        optional: bool,
        key: str,
        indexed: bool,
    ) -> None:
        super().__init__(mapper, field, cascades, target)
        self.target, self.shape, self.key, self.indexed = target, shape, key, indexed
        self.required = shape == "one" and not optional
        self.map = MAP_OF_SHAPE[shape]

    @property
    def backrefs(self) -> list[Backref]:
        """Its other sides, in every class that it may refer to."""
        return self.mapper.other_sides[self.name]

    def value_in(self, row: Row) -> Any:
        if self.shape == "one":
            return row.assocs.get(self.key) or None
        try:
            if self.shape == "many":
                return decode_many(row.manyassocs.get(self.key, ""))
            return decode_named(row.namedassocs.get(self.key, ""))
        except ValueError as error:
            raise self.corrupt(row, error) from None

    def keys_in(self, row: Row) -> Sequence[str]:
        value = self.value_in(row)
        if self.shape == "one":
            return () if value is None else (value,)
        return list(value.values()) if self.shape == "named" else cast(list[str], value)


class Backref(Link):
    def __init__(
        self,
        mapper: Mapper,
        field: attrs.Attribute[Any],
        cascades: frozenset[str],
        *,
        source: Mapper,
        inverse: str,
        scalar: bool,
        order: Sequence[tuple[str, bool]],
    ) -> None:
        super().__init__(mapper, field, cascades, source)
        self.source, self.inverse, self.scalar = source, inverse, scalar
        self.order = order  # attribute names, and whether each descends

    @property
    def relationship(self) -> Relationship:
        return cast(Relationship, self.source.attributes[self.inverse])
