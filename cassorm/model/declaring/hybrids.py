"""SQLAlchemy's `hybrid_property` on a model. On a class, the original needs a mapper of SQLAlchemy's own."""

from __future__ import annotations

from typing import Any

from sqlalchemy.ext.hybrid import hybrid_property


class _Hybrid(property):
    def __init__(self, hybrid: hybrid_property[Any]) -> None:
        super().__init__(hybrid.fget, hybrid.fset, hybrid.fdel)
        self._on_class: Any = hybrid.custom_comparator or hybrid.expr or hybrid.fget

    def __get__(self, entity: Any, cls: type | None = None, /) -> Any:
        return self._on_class(cls) if entity is None else super().__get__(entity, cls)


def adopt_hybrids(cls: type) -> None:
    """Replace those of the class and its mixins, on the class alone."""
    visible = {name: value for base in reversed(cls.__mro__) for name, value in vars(base).items()}
    for name, value in visible.items():
        if isinstance(value, hybrid_property):
            setattr(cls, name, _Hybrid(value))
