"""Choose the codec for an annotation."""

from __future__ import annotations

import threading
import typing
from collections import abc
from enum import Enum
from types import MappingProxyType, NoneType, UnionType
from typing import Annotated, Any, Final, Literal, Union, get_args, get_origin

import attrs

from cassorm.values import classes
from cassorm.values.choices import enum_codec, literal_codec
from cassorm.values.codec import Codec, OptionalCodec
from cassorm.values.containers import ANY, CollectionCodec, DictCodec, FixedTupleCodec
from cassorm.values.errors import UnsupportedType
from cassorm.values.objects import ObjectCodec
from cassorm.values.scalars import SCALARS

# The first base that an unsupported class has gives the type to suggest.
_INSTEAD: dict[Any, str] = {
    **{cls: cls.__name__ for cls in reversed(SCALARS)},
    bytearray: "bytes",
    memoryview: "bytes",
    tuple: "a plain tuple, or an attrs class",
    abc.Mapping: "a plain dict, or an attrs class",
    abc.Set: "set or frozenset",
    abc.Iterable: "list or tuple",
    object: "an attrs class, Any for JSON-like data, or a type such as str that holds it",
}


def codec_for(annotation: Any, namespace: abc.Mapping[str, Any] = MappingProxyType({})) -> Codec:
    """The codec of a resolved annotation. Raises `UnsupportedType`.

    `namespace` has further names for the string annotations of value objects.
    """
    return _Resolver(namespace).resolve(annotation)


class _Resolver:
    def __init__(self, namespace: abc.Mapping[str, Any]) -> None:
        self._namespace = namespace
        self._objects: dict[type[Any], ObjectCodec] = {}
        self._open_aliases: list[Any] = []
        self._lock = threading.RLock()  # Subclasses are resolved later, by whichever thread meets them.

    def resolve(self, annotation: Any) -> Codec:
        origin, args = get_origin(annotation) or annotation, get_args(annotation)
        if annotation is Any:
            return ANY
        if origin in (Annotated, Final) and args:
            return self.resolve(args[0])
        if isinstance(annotation, typing.NewType):
            return self.resolve(annotation.__supertype__)
        if type(origin).__name__ == "TypeAliasType":  # Of typing, or of typing_extensions.
            return self._alias(origin, args)
        if origin in (Union, UnionType, Literal):
            return self._union(annotation)
        if origin is tuple and annotation not in (tuple, typing.Tuple) and args[1:] != (...,):  # noqa: UP006
            return FixedTupleCodec([self.resolve(arg) for arg in args])
        if origin is tuple or (origin is list and len(args) < 2):
            return CollectionCodec(origin, self.resolve(args[0]) if args else ANY)
        if origin in (set, frozenset) and len(args) < 2:
            return CollectionCodec(origin, self._hashable(args[0]) if args else ANY)
        if origin is dict and len(args) in (0, 2):
            key, element = args or (str, Any)
            return DictCodec(self._hashable(key), self.resolve(element))
        if isinstance(origin, type) and origin not in (list, set, frozenset, dict):
            return self._class(origin)
        raise UnsupportedType(f"{annotation!r} is not a type that can be stored. Name one, or use Any.")

    def _alias(self, alias: Any, args: tuple[Any, ...]) -> Codec:
        if (alias, args) in self._open_aliases:
            raise UnsupportedType(f"The alias {alias} contains itself. Use Any, or an attrs class.")
        target = alias.__value__
        if args:
            bound = dict(zip(alias.__type_params__, args, strict=False))
            free = getattr(target, "__parameters__", ())
            target = target[tuple(bound.get(p, p) for p in free)] if free else bound.get(target, target)
        self._open_aliases.append((alias, args))
        try:
            return self.resolve(target)
        finally:
            self._open_aliases.pop()

    def _union(self, annotation: Any) -> Codec:
        choices = (annotation,) if get_origin(annotation) is Literal else get_args(annotation)
        values = [value for each in choices if get_origin(each) is Literal for value in get_args(each)]
        codecs = [self.resolve(c) for c in choices if c is not NoneType and get_origin(c) is not Literal]
        if present := [value for value in values if value is not None]:
            codecs.append(literal_codec(present, self._class))
        if len(codecs) != 1:
            raise UnsupportedType(
                f"{annotation} is not one type, with or without None. "
                "Use one type, Any for JSON-like data, or attrs classes with a common base."
            )
        optional = NoneType in choices or len(present) < len(values)
        return OptionalCodec(codecs[0]) if optional and not codecs[0].optional else codecs[0]

    def _hashable(self, annotation: Any) -> Codec:
        codec = self.resolve(annotation)
        if codec.python_type.__hash__ is None:
            raise UnsupportedType(
                f"{codec.python_type.__name__} cannot be hashed, so it cannot be a key or in a set. "
                "Use a tuple, a frozenset or a frozen attrs class."
            )
        return codec

    def _class(self, cls: type[Any]) -> Codec:
        if cls in SCALARS:
            return SCALARS[cls]
        if issubclass(cls, Enum):
            return enum_codec(cls)
        if not attrs.has(cls) and not classes.is_entity(cls):
            instead = next(advice for base, advice in _INSTEAD.items() if issubclass(cls, base))
            raise UnsupportedType(f"{cls.__name__} cannot be stored. Use {instead}.")
        if cls not in self._objects:
            codec = self._objects[cls] = ObjectCodec(cls, self._fields)
            codec.lay_out()
        return self._objects[cls]

    def _fields(self, cls: Any) -> dict[str, Codec]:
        if classes.is_entity(cls):
            raise UnsupportedType(
                f"{cls.__name__} is an entity, and cannot be stored inside a value. "
                "Use relationship(), or hold its id as a str."
            )
        if cls.__new__ is not object.__new__:
            raise UnsupportedType(
                f"{cls.__name__} has a __new__, which loading would skip. Use a plain class."
            )
        with self._lock:
            finished, aliases = dict(self._objects), self._open_aliases
            self._open_aliases = []  # An alias may recur by way of a class.
            try:
                return {field.name: self._field(cls, field) for field in attrs.fields(cls)}
            except UnsupportedType:
                self._objects = finished
                raise
            finally:
                self._open_aliases = aliases

    def _field(self, cls: type[Any], field: attrs.Attribute[Any]) -> Codec:
        try:
            if field.name == "_type":
                raise UnsupportedType("That key holds the name of the class. Rename the field.")
            return self.resolve(classes.annotation_of(cls, field, self._namespace))
        except UnsupportedType as error:
            raise UnsupportedType(f"{cls.__name__}.{field.name}: {error}") from None
