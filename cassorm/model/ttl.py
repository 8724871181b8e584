"""An entity's time to live. The draft's `meta` carries it, so savepoints and copies need nothing more."""

from __future__ import annotations

from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, TypeVar

from cassorm.exc import InvalidValue, ModelError
from cassorm.model.reloading import revive
from cassorm.model.state import State, state_of
from cassorm.protocol.deadlines import deadline_of, with_deadline

if TYPE_CHECKING:
    from cassorm.model.entity import Entity

E = TypeVar("E", bound="Entity")

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LATEST = datetime.max.replace(tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_LONGEST = timedelta(days=36_525)
_LENGTHS = "a positive number of seconds or a timedelta, of 100 years at most"


def set_ttl(entity: E, ttl: float | timedelta | datetime | None) -> E:
    """Give an entity a life of so many seconds from its next commit, or until a moment, or (None) for ever.

    This is a change like any other, which a commit stores. Returns the entity.
    """
    state = state_of(entity)
    if ttl is None:
        deadline = 0
    elif isinstance(ttl, datetime) and ttl.utcoffset() is not None:
        deadline = deadline_at(ttl)
    elif life := _microseconds_in(ttl):
        deadline = -life
    else:
        raise InvalidValue(
            f"{state.mapper.name} {state.key!r} cannot have the ttl {ttl!r}. Give {_LENGTHS}; "
            "a datetime with a time zone; or None."
        )
    set_deadline(entity, state, deadline)
    return entity


def set_deadline(entity: Entity, state: State, deadline: int) -> None:
    if state.expired:
        revive(entity, state, required=False)
    if state.owner is not None:
        state.owner.touch(entity)
    if state.draft is None:
        state.deadline = deadline
    else:
        draft = with_deadline(state.draft, deadline)
        state.draft = state.row if draft == state.row else draft


def present_deadline(state: State) -> int:
    """What the entity's next commit would store; negative if that is a length of life."""
    if state.draft is not None:
        return deadline_of(state.draft)
    return -state.mapper.ttl if state.deadline is None else state.deadline


def copy_change(source: State, target: Entity) -> None:
    """Give the target the source's ttl, if that was set and is not stored yet."""
    deadline, unset = present_deadline(source), deadline_of(source.row) if source.row else -source.mapper.ttl
    if deadline != unset or (source.row is None and deadline == source.deadline):
        set_deadline(target, state_of(target), deadline)


def class_ttl(name: str, ttl: object) -> int:
    """In microseconds; 0 is for ever."""
    if ttl is None:
        return 0
    if life := _microseconds_in(ttl):
        return life
    raise ModelError([f"{name}: its `ttl` is {ttl!r}. Give {_LENGTHS}; or None."])


def _microseconds_in(length: object) -> int | None:
    if isinstance(length, timedelta):
        length = length.total_seconds()
    if type(length) is bool or not isinstance(length, int | float):
        return None
    return max(round(length * 1_000_000), 1) if 0 < length <= _LONGEST.total_seconds() else None


def deadline_at(moment: datetime) -> int:
    return max(min(moment - _EPOCH, _LATEST - _EPOCH) // _MICROSECOND, 1)


def moment_of(deadline: int) -> datetime | None:
    """A length of life is counted from now."""
    if not deadline:
        return None
    return _EPOCH + deadline * _MICROSECOND if deadline > 0 else datetime.now(UTC) - deadline * _MICROSECOND
