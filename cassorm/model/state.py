"""What cassorm keeps beside each entity: its key, its rows, and its standing in a session."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Coroutine, Iterable, Iterator
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Protocol

from sqlalchemy import Row as ResultRow
from sqlalchemy.orm.exc import UnmappedInstanceError

from cassorm.model.attributes import Backref, Relationship
from cassorm.store.requests import Row

if TYPE_CHECKING:
    from cassorm.model.entity import Entity
    from cassorm.model.mapping.mapper import Mapper

STATE = "_cassorm"


class Tracker(Protocol):
    """A session, as its entities see it."""

    states: dict[str, State]
    watched: dict[str, Entity]
    strays: dict[int, tuple[Entity, Backref, Entity]]
    cascaded: set[State]
    session: Callable[[], Any]  # a weak reference

    def note(self, entity: Entity) -> None: ...
    def touch(self, entity: Entity) -> None: ...
    def add(self, entity: Entity) -> None: ...
    def linked(self, entity: Entity, relationship: Relationship, key: str, in_memory: bool) -> None: ...
    def load_now(self, entity: Entity, name: str) -> None: ...
    def reload_now(self, entity: Entity, required: bool) -> None: ...
    async def load_awaited(self, entity: Entity, name: str) -> None: ...
    def possibly_changed(self) -> list[Entity]: ...


class State(weakref.ref["Entity"]):
    """A weak reference to the entity, so that a session's identity map keeps no clean entity alive.

    `row` is the stored state that the entity is based on, and `draft` its state when last encoded: the same
    object while nothing has changed. A value that the entity's `__dict__` lacks is decoded from `draft`.
    """

    __slots__ = ("__dict__", "draft", "epoch", "key", "mapper", "owner", "row", "siblings")

    key: str
    mapper: Mapper
    row: Row | None
    draft: Row | None
    owner: Tracker | None
    epoch: int  # the transaction of its session in which `row` was read
    siblings: list[State] | None  # those loaded with it, whose relationships load with its own

    # The rest is rare, and so takes no room until it is set.
    touched: set[str] | None = None  # attributes assigned since `draft`
    links: dict[str, Any] | None = None  # relationship values that are not loaded: they may hold Refs
    arrivals: dict[int, Entity] | None = None  # entities outside its session that began to refer to it
    dropped: list[tuple[Relationship, str]] | None = None  # references ended, which may have left orphans
    hidden: dict[str, set[str]] | None = None  # by collection: keys left out, whose rows are of unknown types
    unloadable: frozenset[str] = frozenset()
    deadline: int | None = None  # what `set_ttl` asked for while there was no draft
    deleted = False
    expired = False
    may_stay_stale = False  # expired only by a rollback: if it cannot be read again, `row` will do
    was_reset = False  # its backrefs were dropped, so even while it is new they must be looked up
    trusted = True  # `row` is known to be on a quorum

    __hash__ = object.__hash__
    __eq__ = object.__eq__


def _forget(state: Any) -> None:
    owner = state.owner
    if owner is not None and owner.states.get(state.key) is state:
        del owner.states[state.key]
    state.row = state.draft = state.siblings = state.owner = None


def attach_state(
    entity: Entity,
    mapper: Mapper,
    key: str,
    row: Row | None,
    owner: Tracker | None = None,
    epoch: int = -1,
    siblings: list[State] | None = None,
    kind: type[State] = State,
) -> State:
    state = entity.__dict__[STATE] = kind(entity, _forget)
    state.key = key
    state.mapper = mapper
    state.row = state.draft = row
    state.owner = owner
    state.epoch = epoch
    state.siblings = siblings
    return state


def state_of(entity: object) -> State:
    try:
        state: State = entity.__dict__[STATE]
    except (AttributeError, KeyError):
        raise UnmappedInstanceError(entity, _why_no_entity(entity)) from None
    return state


def _why_no_entity(thing: object) -> str:
    name, remedy = type(thing).__name__, "Give an instance of a subclass of cassorm.Entity."
    if isinstance(thing, type):
        return f"The class {thing.__name__} was given in place of an entity. {remedy}"
    if hasattr(type(thing), "__attrs_init__") and hasattr(thing, "awaitable_attrs"):
        return f"{name}.__init__ did not set the entity up. Remove it, or call self.__attrs_init__() in it."
    if isinstance(thing, Coroutine):
        remedy = "Await it."
    elif isinstance(thing, list):
        remedy = "Give one at a time, or use add_all() or delete_all()."
    elif isinstance(thing, ResultRow):
        remedy = "Select with session.scalars(), not execute()."
    return f"An object of type {name} is not an entity. {remedy}"


def touch(entity: Entity, state: State, name: str) -> None:
    if state.touched is None:
        state.touched = {name}
        if state.owner is not None:
            state.owner.touch(entity)
    else:
        state.touched.add(name)


class Ref:
    """Stands for an entity that has not been loaded. It equals that entity."""

    __slots__ = ("cls", "key")

    def __init__(self, cls: type[Entity], key: str) -> None:
        self.cls, self.key = cls, key

    @property
    def _cassorm(self) -> Ref:
        """In place of a state, so that `keys_of` need not tell a Ref from an entity."""
        return self

    @property
    def id(self) -> str:
        return self.cls.__mapper__.id_in(self.key)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Ref) or STATE in getattr(other, "__dict__", ()):
            return self.key == key_of(other)
        return NotImplemented

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return f"ref({self.cls.__name__}, {self.id!r})"


def key_of(target: object) -> str:
    return target.key if isinstance(target, Ref) else state_of(target).key


_known_key = attrgetter(f"{STATE}.key")


def keys_of(targets: Iterable[object]) -> Iterator[str]:
    """For what a link holds already, and so needs no checking."""
    return map(_known_key, targets)
