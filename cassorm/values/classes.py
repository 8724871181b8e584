"""What an attrs class says about itself: its stored name, its subclasses, its annotations and defaults."""

from __future__ import annotations

import sys
import typing
from collections import ChainMap
from collections.abc import Mapping
from typing import Any

import attrs

from cassorm.values.errors import UnsupportedType


@attrs.frozen
class _Frozen:
    """All frozen classes share one `__setattr__`."""


def is_frozen(cls: Any) -> bool:
    return cls.__setattr__ is _Frozen.__setattr__


def is_entity(cls: type[Any]) -> bool:
    return hasattr(cls, "__mapper__")


def type_name(cls: type[Any]) -> str:
    """The `_type` under which instances are stored. A subclass does not inherit it."""
    name: str = vars(cls).get("__type_name__", cls.__name__)
    return name


def subclasses(cls: type[Any]) -> list[type[Any]]:
    """The subclasses at any depth. Of those with one qualified name, the latest stands for all.

    That leaves out the class that attrs replaces in order to add slots, which lingers until it is collected.
    """
    found = {}
    for child in cls.__subclasses__():
        for each in (child, *subclasses(child)):
            found[each.__module__, each.__qualname__, type_name(each)] = each
    return list(found.values())


def class_named(name: str, declared: type[Any]) -> type[Any] | None:
    """The class that a stored `_type` selects: by its full name, or else by its last segment."""
    family = [declared, *subclasses(declared)]
    for spelling in (str, _last_segment):
        matches = [cls for cls in family if spelling(type_name(cls)) == spelling(name)]
        if len(matches) > 1 and matches[0] is not declared:
            rivals = " and ".join(f"{cls.__module__}.{cls.__qualname__}" for cls in matches)
            raise UnsupportedType(f"{rivals} share the name {name!r}. Give each its own __type_name__.")
        if matches:
            return matches[0]
    return None


def _last_segment(name: str) -> str:
    return name.replace("$", ".").rpartition(".")[2]


def annotation_of(cls: type[Any], field: attrs.Attribute[Any], namespace: Mapping[str, Any]) -> Any:
    """A field's annotation, with its names looked up where the field was declared."""
    if field.type is None:
        raise UnsupportedType("It has no annotation. Give it one.")
    owner = next(
        base
        for base in cls.__mro__
        if any(own.name == field.name and not own.inherited for own in vars(base).get("__attrs_attrs__", ()))
    )
    own_names = {base.__name__: base for base in reversed(owner.__mro__) if attrs.has(base)}
    own_names |= {name: inner for name, inner in vars(owner).items() if isinstance(inner, type)}
    # One field at a time, since the class's other annotations may be for type checkers alone.
    holder = type("Holder", (), {"__annotations__": {"field": field.type}})
    module_names = getattr(sys.modules.get(owner.__module__), "__dict__", {})
    try:
        local_names = ChainMap(own_names, typing.cast("dict[str, Any]", namespace))
        return typing.get_type_hints(holder, module_names, local_names)["field"]
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        raise UnsupportedType(
            f"Its annotation cannot be resolved ({error}). Define or import the type in {owner.__module__}."
        ) from None


def default_of(field: attrs.Attribute[Any], instance: Any) -> Any:
    """What `__init__` would give a field that is left out."""
    value: Any = field.default
    if isinstance(value, typing.cast(Any, attrs.Factory)):
        value = value.factory(instance) if value.takes_self else value.factory()
    converter: Any = field.converter
    if isinstance(converter, attrs.Converter):
        wrapper: Any = converter
        return wrapper.converter(value, *[instance] * wrapper.takes_self, *[field] * wrapper.takes_field)
    return value if converter is None else converter(value)
