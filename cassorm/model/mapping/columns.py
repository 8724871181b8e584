"""The SQLAlchemy table and columns that stand for a model class and its attributes in statements."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from sqlalchemy import (
    BinaryExpression,
    Boolean,
    Column,
    MetaData,
    Table,
)
from sqlalchemy.sql import ColumnElement, and_, literal, operators, true
from sqlalchemy.types import NullType

from cassorm import alchemy
from cassorm.exc import ModelError, UnsupportedQuery
from cassorm.model.attributes import Link, Property
from cassorm.model.state import Ref

if TYPE_CHECKING:
    from cassorm.model.mapping.mapper import Mapper

HAS: operators.custom_op[bool] = operators.custom_op("HAS", precedence=5, is_comparison=True)
HAS_KEY: operators.custom_op[bool] = operators.custom_op("HAS KEY", precedence=5, is_comparison=True)


# More operators, and a name that loader options read.
_PASSED_ON = ("has", "any", "has_key", "and_", "of_type", "label", "cast", alchemy.CRITERIA)
_JSON_CASTS = ("astext", "as_string", "as_integer", "as_float", "as_numeric", "as_boolean", "as_json")
_INSTEAD = {
    "metadata": "cassorm.create_all(engine)",
    **dict.fromkeys(("query", "objects"), "session.scalars(select(...))"),
}


class UnsupportedAttribute(UnsupportedQuery, AttributeError):
    """A name that a SQLAlchemy user may well reach for. To `hasattr` it is simply missing."""


class ModelType(NullType):
    """The type of every column. What an operator means is settled, and checked, when a statement runs."""

    class Comparator(NullType.Comparator[Any]):
        __slots__ = ()

        def __ne__(self, other: Any) -> Any:
            if isinstance(other, Ref) or hasattr(other, "__mapper__"):
                return self.is_distinct_from(other)  # As in SQLAlchemy, this matches None too.
            return super().__ne__(other)

        def __getitem__(self, index: Any) -> ColumnElement[Any]:
            return _Member(self.expr, _bound(index), operators.getitem, type_=self.type)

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
    if isinstance(value, Compound):
        return value.__clause_element__()
    return value if isinstance(value, ColumnElement) else literal(value, _TYPE)


class _Member(BinaryExpression[Any]):
    inherit_cache = True

    def __getattr__(self, name: str) -> Any:
        if name in _JSON_CASTS:
            raise UnsupportedAttribute(f"cassorm has no {name}: a member keeps its type. Leave it out.")
        return super().__getattr__(name)


class TargetColumn(Column[Any]):
    """An attribute of whichever class the enclosing `has` or `any` leads to."""

    inherit_cache = True


class ModelColumn(alchemy.PosingColumn):
    inherit_cache = True
    owner: Mapper | None = None  # None in the copies that a subquery or an alias makes

    def __getattr__(self, name: str) -> Any:
        if name in ("overlap", "contained_by", "has_any", "has_all"):
            raise UnsupportedAttribute(
                f"cassorm has no {name}(). Combine contains() or has_key() with or_() and and_()."
            )
        return super().__getattr__(name)


class Compound(operators.ColumnOperators):
    """The column of a relationship or a value object, with its operators and none of its other attributes.

    On a bare column, `User.team.name != "x"` would compare the column's own name, and so match every row.
    """

    __slots__ = ("_column", "_members", "_remedy")

    def __init__(self, column: Column[Any], members: Callable[[str], object], remedy: str) -> None:
        self._column, self._members, self._remedy = column, members, remedy

    def __clause_element__(self) -> Column[Any]:
        return self._column

    def __hash__(self) -> int:
        return hash(self._column)

    def __repr__(self) -> str:
        return f"{self._column.table.name}.{self._column.key}"

    def operate(self, op: Any, *other: Any, **kwargs: Any) -> Any:
        return op(self._column, *other, **kwargs)

    def reverse_operate(self, op: Any, other: Any, **kwargs: Any) -> Any:
        return op(other, self._column, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name == alchemy.WITH_PARENT:
            raise UnsupportedAttribute("cassorm cannot run with_parent(). Filter with == or contains().")
        if name in _PASSED_ON or (name == "key" and not self._members(name)):
            return getattr(self._column, name)
        if name.startswith("_"):
            raise AttributeError(name)
        refusal = UnsupportedAttribute(
            f"cassorm cannot run {self!r}.{name}. {self._remedy.format(self, name)}"
        )
        if name == "parent":
            return _Parent(refusal)
        raise refusal


class _Parent(operators.ColumnOperators):
    """Loader options read `parent` to learn an attribute's class. In a filter, it is refused."""

    is_aliased_class = False

    def __init__(self, refusal: UnsupportedAttribute) -> None:
        self._refusal = refusal

    @property
    def mapper(self) -> Any:
        return alchemy.stand_in()

    def operate(self, *args: Any, **kwargs: Any) -> Any:
        raise self._refusal


alchemy.inspects(Compound)(Compound.__clause_element__)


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
        alchemy.refuse_from_statement(built)
        built.indexes, built.constraints = _Closed(mapper), _Closed(mapper)
        table = mapper.cache.setdefault("table", built)
    return table


def column_of(mapper: Mapper, name: str) -> Column[Any]:
    return table_of(mapper).c[name]


def expression_of(mapper: Mapper, name: str) -> Any:
    """What the attribute of a model class is in statements."""
    expressions = mapper.cache.setdefault("expressions", {})
    if name not in expressions:
        attribute, column = mapper.attributes[name], column_of(mapper, name)
        expression: Any = column
        if isinstance(attribute, Link):
            remedy = "Filter with {0!r}.has({1}=...) or any(), or compare {0!r} itself with an id."
            expression = Compound(column, lambda member: member in attribute.other.attributes, remedy)
        elif isinstance(attribute, Property) and attribute.codec.kind == "object":
            expression = Compound(column, attribute.codec.member, "Write {0!r}[{1!r}].")
        expressions.setdefault(name, expression)
    return expressions[name]


def missing_from(cls: type, name: str) -> AttributeError:
    """The error for a name that a model class lacks."""
    if name in _INSTEAD:
        return UnsupportedAttribute(f"{cls.__name__} has no {name}. Write `{_INSTEAD[name]}`.")
    link = name.removesuffix("_id")
    if link != name and isinstance(getattr(cls, link, None), Compound):
        return UnsupportedAttribute(
            f"{cls.__name__} has no {name}. In a statement, {cls.__name__}.{link} stands for the id."
        )
    return AttributeError(f"type object {cls.__name__!r} has no attribute {name!r}", name=name, obj=cls)
