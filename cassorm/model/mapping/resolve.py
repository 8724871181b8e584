"""Turn a class's attrs fields into attributes, noting every fault on the way."""

from __future__ import annotations

import inspect
import re
from collections.abc import Mapping, Sequence
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Any, Union, get_args, get_origin

import attrs
from sqlalchemy import ClauseElement

from cassorm.model.attributes import Attribute, Backref, Id, Property, Relationship, Shape
from cassorm.model.declaring.fields import (
    DECLARATION,
    BackrefDeclaration,
    FieldDeclaration,
    RelationshipDeclaration,
)
from cassorm.model.declaring.habits import suggestion
from cassorm.model.declaring.names import evaluate
from cassorm.model.upgrades.old_row import STEPS_DONE
from cassorm.values import codec_for

if TYPE_CHECKING:
    from cassorm.model.mapping.mapper import Mapper

IDENTITY = "identity"
"""The key in `props` under which Polygene looks for the id."""

_ALL_CASCADES = ("save-update", "merge", "expunge", "delete", "refresh-expire")
_ORDER = re.compile(r"(?:(desc|asc)\()?(?:\w+\.)??(\w+)(?:\)|\.(desc|asc)\(\))?")


def resolve_attributes(mapper: Mapper, faults: list[str]) -> dict[str, Attribute]:
    if not isinstance(mapper.type_name, str) or not mapper.type_name:
        faults.append(f"{mapper.name}: its `type_name` is {mapper.type_name!r}. Give some text.")
    if not isinstance(mapper.id_prefix, str):
        faults.append(f"{mapper.name}: its `id_prefix` is {mapper.id_prefix!r}. Give some text.")
    namespaces: dict[Mapper, Mapping[str, Any]] = {}
    attributes: dict[str, Attribute] = {}
    taken = {("props", IDENTITY): "the id", ("props", STEPS_DONE): "the list of upgrade steps"}
    for field in sorted(attrs.fields(mapper.cls), key=lambda field: field.name != "id"):
        home = declarer_of(mapper, field.name)
        if home not in namespaces:
            namespaces[home] = home.scope.namespace(home.cls)
        try:
            attribute = attributes[field.name] = _attribute(mapper, field, namespaces[home])
            if isinstance(attribute, Property | Relationship):
                place = (attribute.map, attribute.key)
                if not isinstance(attribute.key, str):
                    raise TypeError(f"its `name` is {attribute.key!r}. Give some text.")
                if taken.setdefault(place, field.name) != field.name:
                    raise ValueError(
                        f"its stored key {attribute.key!r} is that of {taken[place]}. Set `name=`."
                    )
        except NameError as error:
            faults.append(f"{home.name}.{field.name}: {error}. Define or import it before the model is used.")
        except (AttributeError, SyntaxError, TypeError, ValueError) as error:
            faults.append(f"{home.name}.{field.name}: {error}")
    return attributes


def declarer_of(mapper: Mapper, name: str) -> Mapper:
    """The nearest class that declares the field itself."""
    for each in [mapper, *mapper.ancestors]:
        field = attrs.fields_dict(each.cls).get(name)
        if field is not None and not field.inherited:  # type: ignore[attr-defined]
            return each
    # It comes from an attrs class that is no entity, and belongs to the first entity class to mix that in.
    return next(each for each in [*reversed(mapper.ancestors), mapper] if name in attrs.fields_dict(each.cls))


def _attribute(mapper: Mapper, field: attrs.Attribute[Any], namespace: Mapping[str, Any]) -> Attribute:
    if field.type is None:
        raise TypeError(f"it has no annotation. Write `{field.name}: Mapped[...] = ...`.")
    annotation = evaluate(field.type, namespace)
    said = field.metadata.get(DECLARATION, FieldDeclaration())
    if field.name == "id":
        if annotation is not str or not isinstance(said, FieldDeclaration):
            raise TypeError("an id is text, and Entity supplies it. Remove this field, or rename it.")
        return Id(mapper, field)
    if isinstance(said, FieldDeclaration):
        codec = codec_for(annotation, namespace)
        if field.default is None and not codec.optional and not field.converter:
            raise TypeError("its default is None, but it is not optional. Add `| None` to its annotation.")
        if isinstance(field.default, list | dict | set) and not field.converter:
            raise TypeError("all entities would share its mutable default. Use `factory=`.")
        if isinstance(field.default, ClauseElement) or isinstance(said.onupdate, ClauseElement):
            raise TypeError("the store runs no SQL. Give `factory=` or `onupdate=` a Python function.")
        if (inspect.isroutine(field.default) or inspect.isclass(field.default)) and not field.converter:
            raise TypeError(f"its default is {field.default.__name__} itself. Call it, or use `factory=`.")
        return Property(mapper, field, said, codec)
    shape, other, optional = _linked_class(annotation)
    cascade = _cascades(said.cascade)
    if isinstance(said, RelationshipDeclaration):
        key = said.name or field.name
        return Relationship(
            mapper, field, cascade, target=other, shape=shape, optional=optional, key=key, indexed=said.index
        )
    assert isinstance(said, BackrefDeclaration)
    if shape == "named":
        raise TypeError(f"a backref has no names. Annotate it as `list[{other.name}]`.")
    order = _order(said.order_by)
    return Backref(
        mapper, field, cascade, source=other, inverse=said.attribute, scalar=shape == "one", order=order
    )


def _linked_class(annotation: Any) -> tuple[Shape, Mapper, bool]:
    origin, args = get_origin(annotation), get_args(annotation)
    shape: Shape = "one"
    optional = origin in (Union, UnionType) and len(args) == 2 and NoneType in args
    if optional:
        annotation = next(arg for arg in args if arg is not NoneType)
    elif origin is list and len(args) == 1:
        shape, annotation = "many", args[0]
    elif origin is dict and len(args) == 2 and args[0] is str:
        shape, annotation = "named", args[1]
    if not isinstance(annotation, type) or not hasattr(annotation, "__mapper__"):
        raise TypeError(
            f"{getattr(annotation, '__name__', annotation)} is not an entity class. Annotate it as `E`, "
            "`E | None`, `list[E]` or `dict[str, E]` for an entity class E, or use field()."
        )
    return shape, annotation.__mapper__, optional


def _cascades(text: str) -> frozenset[str]:
    names = {name.strip() for name in text.split(",") if name.strip()}
    known = (*_ALL_CASCADES, "delete-orphan", "all", "none")
    if unknown := names.difference(known):
        raise ValueError(f"the cascade {min(unknown)!r} is unknown. Choose from {', '.join(known)}.")
    if "all" in names:
        names.update(_ALL_CASCADES)
    if "delete-orphan" in names:
        names.add("delete")
    return frozenset(() if "none" in names else names)


def _order(order_by: str | Sequence[str] | None) -> list[tuple[str, bool]]:
    terms = order_by.split(",") if isinstance(order_by, str) else order_by or ()
    order = []
    for term in terms:
        if not isinstance(term, str) or not (match := _ORDER.fullmatch(term.strip())):
            raise ValueError(f"it cannot be ordered by {term!r}. Write 'User.email' or 'User.email.desc()'.")
        order.append((match[2], "desc" in (match[1], match[3])))
    return order


def check_links(mapper: Mapper, faults: list[str]) -> None:
    """The checks that need the attributes of other classes."""
    for backref in mapper.attributes.values():
        if not isinstance(backref, Backref):
            continue
        home, source = declarer_of(mapper, backref.name), backref.source
        label, fields = f"{home.name}.{backref.name}", attrs.fields_dict(source.cls)
        inverse = source.attributes.get(backref.inverse)
        if isinstance(inverse, Relationship):
            if not issubclass(mapper.cls, inverse.target.cls) and not issubclass(
                inverse.target.cls, mapper.cls
            ):
                faults.append(
                    f"{label}: {inverse.label} refers to {inverse.target.name}, not to {home.name}."
                )
        elif inverse is not None or backref.inverse not in fields:  # else it has a fault of its own
            known = [name for name, other in source.attributes.items() if isinstance(other, Relationship)]
            faults.append(
                f"{label}: {source.name} has no relationship {backref.inverse!r}."
                + (suggestion(backref.inverse, known) or " Declare it with relationship().")
            )
        for name, _ in backref.order:
            if name not in fields or isinstance(source.attributes.get(name), Backref):
                faults.append(
                    f"{label}: {source.name} has no field {name!r} to order by.{suggestion(name, fields)}"
                )
