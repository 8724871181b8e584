"""What SQLAlchemy's `inspect()` tells of an entity."""

from __future__ import annotations

from datetime import datetime
from typing import Any

from sqlalchemy.util import ReadOnlyProperties

from cassorm import alchemy
from cassorm.model.entity import Entity
from cassorm.model.inspection.classes import info_of
from cassorm.model.inspection.history import AttributeState
from cassorm.model.links.editing import forward_value
from cassorm.model.reloading import revive
from cassorm.model.state import key_of, state_of
from cassorm.model.ttl import moment_of, present_deadline


class EntityState:
    """An entity's standing, under SQLAlchemy's names, and its stored version and references."""

    def __init__(self, entity: Entity) -> None:
        self.object = entity
        self._state = state_of(entity)
        self.mapper = info_of(self._state.mapper)
        self.class_ = type(entity)

    @property
    def attrs(self) -> ReadOnlyProperties[AttributeState]:
        """The `key`, `value` and `history` of each attribute."""
        attributes = self._state.mapper.attributes
        return ReadOnlyProperties(
            {name: AttributeState(self.object, attributes[name]) for name in attributes}
        )

    @property
    def session(self) -> Any:
        """Its `Session`, which for an `AsyncSession` is the `sync_session`; or None."""
        session = self._owning_session()
        return None if session is None else session.sync_session

    @property
    def async_session(self) -> Any:
        """Its `AsyncSession`, or None."""
        session = self._owning_session()
        return None if session is None or session.sync_session is session else session

    def _owning_session(self) -> Any:
        return None if self._state.owner is None else self._state.owner.session()

    @property
    def identity(self) -> tuple[str] | None:
        """`(id,)` once it is stored."""
        return (self.object.id,) if self.has_identity else None

    @property
    def has_identity(self) -> bool:
        """Whether it has been stored."""
        return self._state.row is not None

    @property
    def expired(self) -> bool:
        """Whether its values will be read again at their next use."""
        return self._state.expired

    @property
    def unloaded(self) -> set[str]:
        """The attributes that may have to be read from the store."""
        mapper = self._state.mapper
        lazy = mapper.attributes.values() if self.expired else mapper.links
        return {each.name for each in lazy if each.name not in vars(self.object)}

    @property
    def version(self) -> str | None:
        """The stored version that the entity is based on; None if it is new."""
        return None if self._state.row is None else self._state.row.version

    @property
    def deadline(self) -> datetime | None:
        """When its ttl ends, in UTC; None if it has none. One that is not stored yet is counted from now."""
        if self._state.expired:
            revive(self.object, self._state, required=True)
        return moment_of(present_deadline(self._state))

    @property
    def ids(self) -> dict[str, Any]:
        """The ids in each relationship, shaped as it is, with nothing loaded."""
        ids: dict[str, Any] = {}
        for relationship in self._state.mapper.relationships:
            value, id_in = forward_value(self.object, relationship), relationship.target.id_in
            if relationship.shape == "one":
                draft = None if relationship.name in (self._state.touched or ()) else self._state.draft
                key = relationship.value_in(draft) if draft else None if value is None else key_of(value)
                ids[relationship.name] = key and id_in(key)
            else:
                found = [id_in(key_of(target)) for target in value.targets()]
                ids[relationship.name] = (
                    found if isinstance(value, list) else dict(zip(value, found, strict=True))
                )
        return ids

    @property
    def transient(self) -> bool:
        """New, and in no session."""
        return self._state.row is None and self._state.owner is None

    @property
    def pending(self) -> bool:
        """New, and in a session."""
        return self._state.row is None and self._state.owner is not None

    @property
    def persistent(self) -> bool:
        """Stored, and in a session."""
        return self._state.row is not None and self._state.owner is not None and not self._state.deleted

    @property
    def deleted(self) -> bool:
        """In a session whose commit will delete it."""
        return self._state.deleted and self._state.owner is not None

    @property
    def detached(self) -> bool:
        """Stored, and in no session."""
        return self._state.row is not None and self._state.owner is None


alchemy.inspects(Entity)(EntityState)
