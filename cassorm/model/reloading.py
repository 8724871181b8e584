"""Drop the values that an entity has in memory, and bring them back from a row."""

from __future__ import annotations

from typing import TYPE_CHECKING

from msgspec import structs
from sqlalchemy.orm.exc import DetachedInstanceError

from cassorm.model.attributes import Attribute, Id, Property, Relationship
from cassorm.model.state import State
from cassorm.store.requests import Row

if TYPE_CHECKING:
    from cassorm.model.entity import Entity


def reset(entity: Entity, state: State, draft: Row) -> None:
    """Give the entity the values of a row, and forget its changes."""
    decoded = state.mapper.decode(draft)
    _drop_values(entity, state)
    entity.__dict__.update(decoded)
    state.draft = draft
    state.expired, state.was_reset = False, True


def revert(entity: Entity, state: State, attribute: Attribute) -> None:
    """Forget the change of one attribute."""
    if isinstance(attribute, Id) or state.expired or state.draft is None or state.row is None:
        return
    entity.__dict__.pop(attribute.name, None)
    (state.links or {}).pop(attribute.name, None)
    (state.touched or set()).discard(attribute.name)
    if isinstance(attribute, Property | Relationship):
        cells, stored = dict(getattr(state.draft, attribute.map)), getattr(state.row, attribute.map)
        cells.pop(attribute.key, None)
        cells |= {attribute.key: stored[attribute.key]} if attribute.key in stored else {}
        draft = structs.replace(state.draft, **{attribute.map: cells})
        state.draft = state.row if draft == state.row else draft


def expire(entity: Entity, state: State, may_stay_stale: bool = False) -> None:
    _drop_values(entity, state)
    state.draft, state.arrivals = state.row, None
    state.may_stay_stale = may_stay_stale and (state.may_stay_stale or not state.expired)
    state.expired = True


def _drop_values(entity: Entity, state: State) -> None:
    values = entity.__dict__
    for name in state.mapper.attributes if len(values) > 2 else ():  # more than the id and the state
        if name != "id":
            values.pop(name, None)
    state.touched = state.links = state.dropped = state.hidden = None


def revive(entity: Entity, state: State, required: bool) -> None:
    """Read an expired entity again. Unless that is `required`, its last stored state may stand in."""
    required = required and not state.may_stay_stale
    if state.owner is not None:
        state.owner.reload_now(entity, required)
    elif required:
        raise detached(state, "its expired values")
    if state.expired and state.row is not None:
        reset(entity, state, state.row)


def detached(state: State, what: str) -> DetachedInstanceError:
    return DetachedInstanceError(
        f"{state.mapper.name} {state.key!r} is in no session, so {what} cannot be loaded. "
        "Load it before the session closes, or add the entity to another.",
        code=None,
    )
