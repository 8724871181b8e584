"""The registry of entity classes, and what the names in a class's annotations mean."""

from __future__ import annotations

import itertools
import sys
import typing
import weakref
from collections import ChainMap
from collections.abc import Mapping
from types import FrameType, SimpleNamespace
from typing import TYPE_CHECKING, Any

from cassorm.model.declaring.fields import Mapped

if TYPE_CHECKING:
    from cassorm.model.entity import Entity

_serials = itertools.count()
_classes: weakref.WeakValueDictionary[int, type[Entity]] = weakref.WeakValueDictionary()


def declared_classes() -> list[type[Entity]]:
    return [cls for reference in _classes.valuerefs() if (cls := reference()) is not None]


class Scope:
    """Where a class was defined. One defined in a function also sees the types that the function had."""

    def __init__(self, cls: type[Entity], frame: FrameType) -> None:
        self.serial = next(_serials)
        self._place = (cls.__module__, cls.__qualname__.rpartition(".")[0])
        self._globals = frame.f_globals
        self._locals = {}
        if frame.f_locals is not frame.f_globals:
            self._locals = {name: value for name, value in frame.f_locals.items() if _may_be_type(value)}
        _classes[self.serial] = cls

    def namespace(self, cls: type[Entity]) -> Mapping[str, Any]:
        """Nearer names win. Any entity class may be named, as one imported only for type checking is."""
        everywhere = declared_classes()
        beside = [other for other in everywhere if other.__mapper__.scope._place == self._place]
        later = [other for other in reversed(beside) if other.__mapper__.scope.serial > self.serial]
        module = sys.modules.get(cls.__module__)
        mixins = [sys.modules.get(base.__module__) for base in cls.__mro__ if not hasattr(base, "__mapper__")]
        names = {
            "Mapped": Mapped,
            **{other.__name__: other for other in everywhere},
            **{
                name: value
                for home in mixins
                for name, value in getattr(home, "__dict__", {}).items()
                if _may_be_type(value)
            },
            **self._globals,
            **(vars(module) if module else {}),
            **({other.__name__: other for other in later} if self._place[1] else {}),
            **self._locals,
            **{name: value for name, value in vars(cls).items() if isinstance(value, type)},
            cls.__name__: cls,
        }
        # A codec keeps the namespace, and must not thereby keep a discarded class declared.
        declared = set(map(id, everywhere))
        classes = {name: names.pop(name) for name, value in list(names.items()) if id(value) in declared}
        return ChainMap(names, weakref.WeakValueDictionary(classes))


def _may_be_type(value: object) -> bool:
    return isinstance(value, type | type(sys)) or type(value).__module__ in ("typing", "types")


def evaluate(annotation: Any, namespace: Mapping[str, Any]) -> Any:
    """The type that an annotation names, without SQLAlchemy's own `Mapped` around it."""
    holder = SimpleNamespace(__annotations__={"it": annotation})
    # With two namespaces, typing does not remember what a quoted name meant for another class.
    resolved = typing.get_type_hints(holder, {}, namespace)["it"]
    if getattr(typing.get_origin(resolved), "__name__", "") == "Mapped":
        return typing.get_args(resolved)[0]
    return resolved
