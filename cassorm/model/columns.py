"""The SQLAlchemy table and columns that stand for a model class and its attributes in statements."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from sqlalchemy import BinaryExpression, Boolean, Column, ForeignKey, Integer, MetaData, Table, orm
from sqlalchemy.sql import ColumnElement, and_, literal, operators, roles, true
from sqlalchemy.types import NullType

from cassorm.exc import ModelError, UnsupportedQuery
from cassorm.model.state import Ref

if TYPE_CHECKING:
    from cassorm.model.mapper import Mapper

HAS: operators.custom_op[bool] = operators.custom_op("HAS", precedence=5, is_comparison=True)
HAS_KEY: operators.custom_op[bool] = operators.custom_op("HAS KEY", precedence=5, is_comparison=True)


class ModelType(NullType):
    """The type of every column. What an operator means is settled, and checked, when a statement runs."""

    class Comparator(NullType.Comparator[Any]):
        __slots__ = ()

        def __ne__(self, other: Any) -> Any:
            if isinstance(other, Ref) or hasattr(other, "__mapper__"):
                return self.is_distinct_from(other)  # As in SQLAlchemy, this matches None too.
            return super().__ne__(other)

        def __getitem__(self, index: Any) -> ColumnElement[Any]:
            return BinaryExpression(self.expr, _bound(index), operators.getitem, type_=self.type)

        def contains(self, other: Any, **kwargs: Any) -> Any:
            return super().contains(_bound(other) if isinstance(other, bool | None) else other, **kwargs)

        def has_key(self, key: Any) -> ColumnElement[bool]:
            return BinaryExpression(self.expr, _bound(key), HAS_KEY, type_=Boolean())

        def has(self, criterion: Any = None, **values: Any) -> ColumnElement[bool]:
            """Whether an entity that this refers to meets the criterion, and has these values."""
            criteria = [] if criterion is None else [criterion]
            criteria += [TargetColumn(name, self.type) == value for name, value in values.items()]
            return BinaryExpression(self.expr, and_(true(), *criteria), HAS, type_=Boolean())

        any = has

        def _refuse(self, *args: Any) -> None:
            raise UnsupportedQuery(
                f"{self.expr} cannot be narrowed with and_() or of_type(). "
                "Select the related class, with a filter."
            )

        and_ = of_type = _refuse

    comparator_factory = Comparator

    def coerce_compared_value(self, op: Any, value: Any) -> ModelType:
        return self


_TYPE = ModelType()


def _bound(value: Any) -> ColumnElement[Any]:
    return value if isinstance(value, ColumnElement) else literal(value, _TYPE)


class TargetColumn(Column[Any]):
    """An attribute of whichever class the enclosing `has` or `any` leads to."""

    inherit_cache = True


class ModelColumn(Column[Any], roles.JoinTargetRole):
    """To SQLAlchemy's loader options, every column poses as the one relationship of a stand-in class.

    An option keeps a relationship's extra criteria, so that is where the column itself travels.
    It is a join target only so that `join(User.team)` gets as far as the refusal that has the remedy.
    """

    inherit_cache = True
    owner: Mapper | None = None  # None in the copies that a subquery or an alias makes

    is_attribute = True
    is_property = False
    _of_type = None

    @property
    def parent(self) -> Any:
        return _stand_in()

    @property
    def prop(self) -> Any:
        return _stand_in().attrs["link"]

    @property
    def _extra_criteria(self) -> tuple[ModelColumn]:
        return (self,)


@functools.cache
def _stand_in() -> orm.Mapper[Any]:
    cls = type("Entity", (), {})
    columns = Column("id", Integer, primary_key=True), Column("link_id", Integer, ForeignKey("entity.id"))
    table = Table("entity", MetaData(), *columns)
    return orm.registry().map_imperatively(cls, table, properties={"link": orm.relationship(cls)})


class _Closed(set[Any]):
    """`Index("name", User.age)` adds itself to the column's table, where it would have no effect."""

    def __init__(self, mapper: Mapper) -> None:
        self._name = mapper.name

    def add(self, item: Any) -> None:
        where = f"Put it in {self._name}.__table_args__, with the attributes' names as text."
        raise ModelError([f"{self._name}: this {type(item).__name__} is declared outside the class. {where}"])


def table_of(mapper: Mapper) -> Table:
    table: Table | None = mapper.cache.get("table")
    if table is None:
        columns = {name: ModelColumn(name, _TYPE, primary_key=name == "id") for name in mapper.attributes}
        for column in columns.values():
            column.owner = mapper
        built = Table(mapper.name, MetaData(), *columns.values(), info={"mapper": mapper})
        built.indexes, built.constraints = _Closed(mapper), _Closed(mapper)
        table = mapper.cache.setdefault("table", built)
    return table


def column_of(mapper: Mapper, name: str) -> Column[Any]:
    return table_of(mapper).c[name]
