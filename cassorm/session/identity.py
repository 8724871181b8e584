"""The identity map: which entities a session has, what has changed in them, and how to undo that."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from sqlalchemy.exc import InvalidRequestError

from cassorm.model import expiry, links, relinking
from cassorm.model.attributes import Backref, Relationship
from cassorm.model.encoding import encode
from cassorm.model.entity import Entity
from cassorm.model.mapper import Mapper
from cassorm.model.state import STATE, State, attach_state, state_of
from cassorm.protocol.cells import edition_of
from cassorm.session import events
from cassorm.session.drafts import Drafts
from cassorm.session.watching import release_values
from cassorm.store.requests import Row

MAX_SIBLINGS = 1000
_FEW_WATCHED = 8


class _Before(NamedTuple):
    entity: Entity
    attached: bool
    row: Row | None
    draft: Row | None
    deleted: bool


class IdentityMap:
    """Holds what a transaction has read or changed strongly, and all else weakly.

    Forgetting an entity that was read would let a second read hide someone else's change from the commit.
    """

    session: Callable[[], Any]  # a weak reference to the session whose map this is

    def __init__(self) -> None:
        self.states: dict[str, State] = {}
        self.watched: dict[str, Entity] = {}  # they have handed out values that can change in place
        self.epoch = 0
        self._start_transaction()

    def _start_transaction(self) -> None:
        self.epoch += 1
        self.changed: dict[str, Entity] = {}
        self.pending_rows = Drafts()
        self.guarded: dict[str, Entity] = {}
        self.twins: list[Entity] = []  # new, with the id of another entity of this session
        self.strays: dict[int, tuple[Entity, Backref, Entity]] = {}  # owner, backref, member outside
        self.dropped: list[tuple[Entity, Relationship, str]] = []
        self.orphans: dict[str, Entity] = {}  # deleted, but until an explicit flush a parent brings them back
        self.adoptions: list[tuple[Entity, Relationship, str]] = []  # references made while there are orphans
        self.takeovers: dict[tuple[str, str], Entity] = {}  # by one-to-one relationship and target: the last
        self._awaited: dict[
            str, list[Entity]
        ] = {}  # by a key that is not in memory: who began to refer to it
        self._missed: dict[str, list[tuple[State, str]]] = {}  # by key: the links in which it read as missing
        self._misses_until_sweep = MAX_SIBLINGS
        self.unsettled: dict[str, Entity] = {}  # changed since the last autoflush
        self.unchecked: dict[str, Entity] = {}  # changed since the last explicit flush
        self.announced: dict[State, Row | None] = {}  # the drafts that listeners know; None: deleted
        self.lost_new = False  # a new entity was expunged, so what was checked may refer to nothing
        self.undo: list[dict[State, _Before]] = [{}]  # one level for each savepoint
        self._touched: dict[str, Entity] = {}
        self._held: dict[str, Entity] = {}

    def load_now(self, entity: Entity, name: str) -> None:
        raise NotImplementedError

    def reload_now(self, entity: Entity, required: bool) -> None:
        raise NotImplementedError

    async def load_awaited(self, entity: Entity, name: str) -> None:
        """A session that may block loads as the attribute is read."""

    # Entities come in.

    def entities(
        self,
        mapper: Mapper,
        rows: Sequence[Row],
        *,
        hold: bool = True,
        refresh: bool = False,
        guard: bool = False,
    ) -> list[Any]:
        """The session's entities for rows of a mapper's family."""
        if len(self.watched) > MAX_SIBLINGS and not hold:
            self.encode_changes()
        states, family, epoch, found = self.states, mapper.family, self.epoch, []
        unseen = {row.key for row in rows if row.key not in states} if "load" in events.in_use else None
        siblings: list[State] = []
        for row in rows:
            key = row.key
            if len(siblings) >= MAX_SIBLINGS:
                siblings = []
            state = states.get(key)
            entity = None if state is None else state()
            if entity is not None and state is not None:
                state.siblings = siblings
                if refresh or state.expired or state.epoch != epoch or (guard and key not in self.guarded):
                    entity = self._renewed(entity, state, row, refresh)
            if entity is None or state is None:
                member = family[row.type or ""]
                entity = object.__new__(member.cls)
                _set_values(entity, member.decode(row))
                state = states[key] = attach_state(entity, member, key, row, self, epoch, siblings)
            siblings.append(state)
            found.append(entity)
        if hold or guard:
            holder = self.guarded if guard else self._held
            for row, entity in zip(rows, found, strict=True):
                holder[row.key] = entity
        if unseen:
            events.loaded(
                {row.key: each for row, each in zip(rows, found, strict=True) if row.key in unseen}.values()
            )
        return found

    def _renewed(self, entity: Entity, state: State, row: Row, overwrite: bool) -> Entity | None:
        """Bring an entity up to a row just read, unless it has changes. None if another class has its id."""
        if row is state.draft and row is not state.row:
            return entity
        if not overwrite and self.has_changes(entity, state):
            return entity
        if row.type != state.mapper.type_name:
            self.detach(entity, state)
            return None
        if overwrite or state.expired or state.row is None or edition_of(row) != edition_of(state.row):
            self.before_revert(entity, state, row, state.mapper.relationships)
            expiry.reset(entity, state, row)
        else:
            links.unload_all(entity, state)
        state.row = state.draft = row
        state.epoch, state.trusted, state.unloadable = self.epoch, True, frozenset()
        self._file(entity, state)
        for level in self.undo:
            if state in level:
                level[state] = _Before(entity, True, row, row, False)
        return entity

    def add(self, entity: Entity) -> None:
        state = state_of(entity)
        if state.deleted and state.owner is None:
            raise InvalidRequestError(f"{_name(state)} has been deleted. Use merge() to store it anew.")
        if state.owner is self and state.deleted:
            self.undelete(entity)
        waiting, seen = [entity], {state}
        for each in waiting:
            self.attach(each)
            for neighbour in links.neighbours(each, "save-update"):
                other = neighbour.__dict__[STATE]
                if other.owner is not self and not other.deleted and other not in seen:
                    seen.add(other)
                    waiting.append(neighbour)

    def attach(self, entity: Entity) -> None:
        state: State = entity.__dict__[STATE]
        if state.owner is self:
            return
        if state.owner is not None:
            raise InvalidRequestError(
                f"{_name(state)} is in another session. Close that one, or use merge() or ref() here."
            )
        rival_state = self.states.get(state.key)
        rival = None if rival_state is None else rival_state()
        stored = state.row
        self.note(entity)
        if (
            rival is not None
            and rival_state is not None
            and not self._make_way(rival, rival_state, entity, state)
        ):
            self.twins.append(entity)
            return
        state.owner, state.epoch, state.siblings = self, -1, None
        self.states[state.key] = state
        self._touched[state.key] = entity
        self.strays.pop(id(entity), None)
        self._reappear(state.key)
        relinking.announce(entity, state, stored)
        for member in self._awaited.pop(state.key, ()):
            if (other := state_of(member)).owner is self and not other.deleted:
                links.rejoin_backrefs(member)

    def _make_way(self, rival: Entity, rival_state: State, entity: Entity, state: State) -> bool:
        """Let a new entity take the id of one that is deleted, or that may be by now."""
        if state.row is not None:
            raise InvalidRequestError(f"This session has another object for {_name(state)}. Use merge().")
        if rival_state.deleted:
            if rival_state.row is not None and rival_state.mapper.type_name != state.mapper.type_name:
                raise InvalidRequestError(
                    f"{_name(state)} takes the id of a deleted {rival_state.mapper.name}. Commit the "
                    "delete first."
                )
            links.withdraw_from_backrefs([rival])
            self.orphans.pop(state.key, None)
            links.drop_draft(entity, state)
            state.row, state.trusted = rival_state.row, rival_state.trusted  # the two become one change
        elif rival_state.epoch == self.epoch or self.has_changes(rival, rival_state):
            return False
        self.note(rival)
        self.detach(rival, rival_state)
        return True

    # Entities change.

    def note(self, entity: Entity) -> None:
        """Call before anything changes that a rollback must put back."""
        state: State = entity.__dict__[STATE]
        if state not in self.undo[-1]:
            self.undo[-1][state] = _Before(entity, state.owner is self, state.row, state.draft, state.deleted)

    def touch(self, entity: Entity) -> None:
        self.note(entity)
        self._touched[entity.__dict__[STATE].key] = entity

    def set_deleted(self, entity: Entity, deleted: bool) -> None:
        state = state_of(entity)
        self.note(entity)
        state.deleted = deleted
        self._touched[state.key] = entity
        self._file(entity, state)

    def undelete(self, entity: Entity) -> None:
        """Take back a delete, and those that it cascaded to."""
        waiting = [entity]
        for each in waiting:
            if (state := state_of(each)).owner is self and state.deleted:
                self.orphans.pop(state.key, None)
                self.set_deleted(each, False)
                self._reappear(state.key)
                links.rejoin_backrefs(each)
                waiting += links.neighbours(each, "delete")

    def linked(self, entity: Entity, relationship: Relationship, key: str, in_memory: bool) -> None:
        """Hear that one of the session's entities has begun to refer to a key."""
        if self.orphans:
            self.adoptions.append((entity, relationship, key))
        if backrefs := relationship.backrefs:
            if not in_memory:
                self._awaited.setdefault(key, []).append(entity)
            if any(backref.scalar for backref in backrefs):
                self.takeovers[relationship.name, key] = entity

    def miss(self, entity: Entity, name: str, keys: Sequence[str]) -> None:
        """Call before a relationship shows keys as missing. The draft keeps them: reading changes nothing."""
        state = state_of(entity)
        self.has_changes(entity, state)
        for key in keys:
            self._missed.setdefault(key, []).append((state, name))
        self._misses_until_sweep -= len(keys)
        if self._misses_until_sweep < 0:  # so that a stream does not keep a trace of each entity
            alive = {
                key: [link for link in each if link[0].owner is self] for key, each in self._missed.items()
            }
            self._missed = {key: each for key, each in alive.items() if each}
            self._misses_until_sweep = MAX_SIBLINGS + sum(map(len, self._missed.values()))

    def _reappear(self, key: str) -> None:
        for state, name in self._missed.pop(key, ()):
            if (entity := state()) is not None and state.owner is self and name not in (state.touched or ()):
                entity.__dict__.pop(name, None)

    def before_revert(
        self, entity: Entity, state: State, row: Row, relationships: Sequence[Relationship]
    ) -> None:
        """Call before relationships take their values from a row, and not by assignment."""
        relinking.realign(entity, state, row, relationships)
        if self.orphans:
            self.adoptions += [(entity, each, key) for each in relationships for key in each.keys_in(row)]

    def has_changes(self, entity: Entity, state: State) -> bool:
        if state.key in self._touched or state.key in self.watched:
            self._encode(entity, state)
        return state.key in self.changed

    def encode_changes(self) -> None:
        """Bring every draft up to date."""
        watched = self.watched
        for entity in [
            *self._touched.values(),
            *(each for key, each in watched.items() if key not in self._touched),
        ]:
            self._encode(entity, entity.__dict__[STATE])
        if len(watched) > _FEW_WATCHED:
            for key, entity in list(watched.items()):
                state = entity.__dict__[STATE]
                if state.deleted or state.expired or release_values(entity, state):
                    del watched[key]

    def _encode(self, entity: Entity, state: State) -> None:
        key = state.key
        if not state.expired:
            try:
                draft = encode(entity, state)
            except Exception:
                if not state.deleted:
                    raise
            else:
                if draft is not state.draft or key in self._touched:
                    self.note(entity)
                    state.draft, state.touched = draft, None
                    self._file(entity, state)
            if state.dropped:
                self.dropped += [(entity, *reference) for reference in state.dropped]
                state.dropped = None
            if any(each.name in entity.__dict__ for each in state.mapper.mutables):
                self.watched[key] = entity
        self._touched.pop(key, None)

    def _file(self, entity: Entity, state: State) -> None:
        key = state.key
        if state.deleted or state.draft is not state.row:
            self.changed[key] = self.unsettled[key] = self.unchecked[key] = entity
            self.pending_rows.put(state.mapper.type_name, key, None if state.deleted else state.draft)
        else:
            self._unfile(state)

    def _unfile(self, state: State) -> None:
        if self.changed.pop(state.key, None) is not None:
            self.pending_rows.discard(state.mapper.type_name, state.key)
            self.unsettled.pop(state.key, None)
            self.unchecked.pop(state.key, None)

    def expire(self, entity: Entity, state: State) -> None:
        self.note(entity)
        assert state.row is not None
        self.before_revert(entity, state, state.row, state.mapper.relationships)
        expiry.expire(entity, state)
        self._file(entity, state)

    # Entities go.

    def detach(self, entity: Entity, state: State) -> None:
        self._unfile(state)
        for holder in (self.states, self.watched, self.guarded, self._touched, self._held):
            holder.pop(state.key, None)
        state.owner = state.siblings = None

    def detach_all(self) -> None:
        """Entities keep their values and their changes, but for a delete that was never stored."""
        relinking.hold_together([each for each in self.possibly_changed() if state_of(each).row is None])
        for entity in self.changed.values():
            entity.__dict__[STATE].deleted = False
        for state in list(self.states.values()):
            state.owner = state.siblings = None
        self.states.clear()
        self.watched.clear()
        self._start_transaction()

    def expunge(self, entity: Entity, state: State) -> None:
        """Unlike an entity that made way for a new one, this does not come back with a rollback."""
        self.detach(entity, state)
        state.deleted = False
        self.lost_new |= state.row is None
        for level in self.undo:
            level.pop(state, None)

    def all_entities(self) -> list[Entity]:
        return [entity for state in list(self.states.values()) if (entity := state()) is not None]

    def possibly_changed(self) -> list[Entity]:
        return list((self.changed | self._touched | self.watched).values())

    @staticmethod
    def differs(entity: Entity, row: Row | None) -> bool:
        """Whether the entity's values are not those of its row or draft. A value that is unfit differs."""
        state = state_of(entity)
        try:
            return not state.expired and encode(entity, state) is not row
        except Exception:
            return True

    # Savepoints and transactions end.

    def release_savepoint(self) -> None:
        for state, before in self.undo.pop().items():
            self.undo[-1].setdefault(state, before)

    def undo_level(self) -> None:
        """Put back all that has changed since the last savepoint, or in the transaction."""
        for entity in list(self.watched.values()):
            state = entity.__dict__[STATE]
            if state not in self.undo[-1] and self.differs(entity, state.draft):
                self.note(entity)
        leaving = {
            state: before.entity
            for state, before in self.undo[-1].items()
            if not before.attached and before.row is None
        }
        relinking.hold_together([entity for state, entity in leaving.items() if state.owner is self])
        level, self.undo[-1] = self.undo[-1], {}
        self.twins = [twin for twin in self.twins if twin.__dict__[STATE] not in level]
        self.dropped = [reference for reference in self.dropped if reference[0].__dict__[STATE] not in level]
        for state, entity in leaving.items():
            if state.owner is self:
                self.detach(entity, state)
            if state.owner is None:
                state.row, state.deleted = None, False
        for state, before in level.items():
            if (before.attached or before.row is not None) and self._may_restore(state):
                state.owner, state.row, state.deleted = self, before.row, before.deleted
                self.states[state.key] = state
                self._touched.pop(state.key, None)
                draft = before.draft if before.attached and len(self.undo) > 1 else before.row
                assert draft is not None
                expiry.reset(before.entity, state, draft)
                state.arrivals = None
                self._file(before.entity, state)

    def _may_restore(self, state: State) -> bool:
        return state.owner is self or (state.owner is None and state.key not in self.states)


def _name(state: State) -> str:
    return f"{state.mapper.name} {state.key!r}"


_set_values = vars(Entity.__mro__[1])["__dict__"].__set__  # quicker than going through __setattr__
