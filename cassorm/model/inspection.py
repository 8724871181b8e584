"""What SQLAlchemy's `inspect()` tells of an entity."""

from __future__ import annotations

from typing import Any

from sqlalchemy import inspection

from cassorm.model.entity import Entity
from cassorm.model.links import forward_value
from cassorm.model.state import key_of, state_of


class EntityState:
    """An entity's standing, under SQLAlchemy's names, and its stored version and references."""

    def __init__(self, entity: Entity) -> None:
        self.object = entity
        self._state = state_of(entity)
        self.mapper = self._state.mapper

    @property
    def version(self) -> str | None:
        """The stored version that the entity is based on; None if it is new."""
        return None if self._state.row is None else self._state.row.version

    @property
    def ids(self) -> dict[str, Any]:
        """The ids in each relationship, shaped as it is, with nothing loaded."""
        ids: dict[str, Any] = {}
        for relationship in self.mapper.relationships:
            value, id_in = forward_value(self.object, relationship), relationship.target.id_in
            if relationship.shape == "one":
                draft = None if relationship.name in (self._state.touched or ()) else self._state.draft
                key = relationship.value_in(draft) if draft else value and key_of(value)
                ids[relationship.name] = key and id_in(key)
            else:
                found = [id_in(key_of(target)) for target in value.targets()]
                ids[relationship.name] = (
                    found if isinstance(value, list) else dict(zip(value, found, strict=True))
                )
        return ids

    @property
    def transient(self) -> bool:
        return self._state.row is None and self._state.owner is None

    @property
    def pending(self) -> bool:
        return self._state.row is None and self._state.owner is not None

    @property
    def persistent(self) -> bool:
        return self._state.row is not None and self._state.owner is not None and not self._state.deleted

    @property
    def deleted(self) -> bool:
        return self._state.deleted and self._state.owner is not None

    @property
    def detached(self) -> bool:
        return self._state.row is not None and self._state.owner is None


inspection._inspects(Entity)(EntityState)
