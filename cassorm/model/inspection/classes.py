"""What SQLAlchemy's `inspect()` tells of an entity class."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import attrs
from sqlalchemy import Column
from sqlalchemy.util import ReadOnlyProperties

from cassorm import alchemy
from cassorm.model.attributes import Attribute, Backref, Link, Relationship
from cassorm.model.entity import Entity, EntityType
from cassorm.model.mapping.columns import UnsupportedAttribute, column_of
from cassorm.model.mapping.mapper import Mapper, mapper_of


@attrs.frozen
class AttributeInfo:
    """`mapper` and `uselist` describe the other end of a relationship or backref."""

    key: str
    mapper: ModelInfo | None = None
    uselist: bool = False


class ModelInfo:
    """A model, under the names of SQLAlchemy's `Mapper`. It may be made before the model is complete."""

    dispatch: Any

    def __init__(self, cls: type[Entity]) -> None:
        self.class_ = self.entity = cls
        self.type_name = cls.__mapper__.type_name

    def __repr__(self) -> str:
        return f"<ModelInfo of {self.class_.__name__}>"

    def __getattr__(self, name: str) -> Any:
        """Those of SQLAlchemy's constructs that need a real `Mapper` start by asking for one of these."""
        if name in alchemy.MAPPER_PROBES:
            raise UnsupportedAttribute(
                "cassorm cannot run aliased(), with_polymorphic(), join(), Load() or selectin_polymorphic(). "
                "Select the class itself, which includes its subclasses; filter with has() or any(); and "
                "load with selectinload() or raiseload()."
            )
        if name == "is_mapper":
            raise UnsupportedAttribute("SQLAlchemy's own Session cannot load an entity. Use cassorm.Session.")
        return object.__getattribute__(self, name)

    def _attributes(self) -> Iterable[Attribute]:
        return mapper_of(self.class_).attributes.values()

    @property
    def attrs(self) -> ReadOnlyProperties[AttributeInfo]:
        return ReadOnlyProperties({each.name: _info(each) for each in self._attributes()})

    @property
    def column_attrs(self) -> ReadOnlyProperties[AttributeInfo]:
        return ReadOnlyProperties({each.key: each for each in self.attrs if each.mapper is None})

    @property
    def relationships(self) -> ReadOnlyProperties[AttributeInfo]:
        return ReadOnlyProperties({each.key: each for each in self.attrs if each.mapper is not None})

    @property
    def columns(self) -> ReadOnlyProperties[Column[Any]]:
        mapper = mapper_of(self.class_)
        return ReadOnlyProperties({each.key: column_of(mapper, each.key) for each in self.column_attrs})

    c = columns

    @property
    def primary_key(self) -> tuple[Column[Any]]:
        return (column_of(mapper_of(self.class_), "id"),)


def _info(attribute: Attribute) -> AttributeInfo:
    if not isinstance(attribute, Link):
        return AttributeInfo(attribute.name)
    single = (isinstance(attribute, Backref) and attribute.scalar) or (
        isinstance(attribute, Relationship) and attribute.shape == "one"
    )
    return AttributeInfo(attribute.name, info_of(attribute.other), not single)


def info_of(mapper: Mapper) -> ModelInfo:
    info: ModelInfo = mapper.cache.get("info") or mapper.cache.setdefault("info", ModelInfo(mapper.cls))
    return info


@alchemy.inspects(EntityType)
def _inspect_class(cls: type[Entity]) -> ModelInfo:
    return info_of(cls.__mapper__)
