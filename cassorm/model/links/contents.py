"""What an entity's links hold in memory. Nothing here loads anything, or tells the other side.

A relationship's value is in the entity's `__dict__` once loaded. Before that it is in `State.links` if it
was changed, where it may hold Refs, and else only in the draft row. A backref is in `__dict__` or nowhere:
loading it is a query, which sees pending changes.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, cast

from cassorm.model.attributes import Backref, Link, Relationship
from cassorm.model.links.collections import EntityDict, EntityList
from cassorm.model.state import STATE, Ref, State, key_of, keys_of

if TYPE_CHECKING:
    from cassorm.model.entity import Entity

ABSENT: Any = object()


class _Counting(Protocol):
    """The listener of a relationship's collection."""

    def counts(self, collection: Any) -> Mapping[str, int]: ...


def held(entity: Entity, name: str, default: Any = None) -> Any:
    """A link's value if it is in memory, loaded or not."""
    values = entity.__dict__
    if name in values:
        return values[name]
    links = values[STATE].links
    return links.get(name, default) if links else default


def targets_in(value: Any) -> Iterable[Any]:
    if isinstance(value, EntityList | EntityDict):
        return value.targets()
    return () if value is None else (value,)


def neighbours(entity: Entity, cascade: str) -> list[Entity]:
    """The entities in memory to which a cascade leads."""
    links = entity.__dict__[STATE].mapper.links
    return [target for link in links if cascade in link.cascades for target in linked_by(entity, link)]


def linked_by(entity: Entity, link: Link) -> list[Entity]:
    found = [target for target in targets_in(held(entity, link.name)) if type(target) is not Ref]
    if entity.__dict__[STATE].arrivals and isinstance(link, Backref):
        found += arrivals(entity, link)
    return found


def arrivals(entity: Entity, backref: Backref) -> list[Entity]:
    """The members of an unloaded backref that no query of the entity's session would find."""
    state: State = entity.__dict__[STATE]
    return [
        member
        for member in (state.arrivals or {}).values()
        if isinstance(member, backref.source.cls)
        and (state.owner is None or member.__dict__[STATE].owner is not state.owner)
        and refers_to(member, backref.inverse, state.key)
    ]


def refers_to(entity: Entity, name: str, key: str) -> bool:
    if isinstance(value := held(entity, name), EntityList | EntityDict):
        return cast(_Counting, value.listener).counts(value)[key] > 0
    return key in target_keys(entity, cast(Relationship, entity.__dict__[STATE].mapper.attributes[name]))


def target_keys(entity: Entity, relationship: Relationship) -> Sequence[str]:
    value = held(entity, relationship.name, ABSENT)
    if value is not ABSENT:
        return list(keys_of(targets_in(value)))
    draft = entity.__dict__[STATE].draft
    return relationship.keys_in(draft) if draft else ()


def in_memory(state: State, target: Any) -> Entity | None:
    if type(target) is not Ref and not target.__dict__[STATE].deleted:  # else another may have its id
        return cast("Entity", target)
    known = state.owner.states.get(key_of(target)) if state.owner is not None else None
    return None if known is None else known()


def keep_unloaded(entity: Entity, name: str, value: Any) -> None:
    state: State = entity.__dict__[STATE]
    entity.__dict__.pop(name, None)
    if state.links is None:
        state.links = {}
    state.links[name] = value


def keep_loaded(entity: Entity, name: str, value: Any) -> None:
    values = entity.__dict__
    values[name] = value
    if links := values[STATE].links:
        links.pop(name, None)


def hidden_keys(state: State, name: str) -> set[str]:
    """The references of a collection to rows that exist, but whose class this process has not imported."""
    return (state.hidden or {}).get(name, set())


def hide(state: State, name: str, keys: set[str]) -> None:
    state.hidden = (state.hidden or {}) | {name: keys}  # a new dict: a copy of the entity may share the old
