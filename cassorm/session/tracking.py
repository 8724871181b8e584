"""What has changed in a session's entities, and how to undo that."""

from __future__ import annotations

from typing import NamedTuple

from cassorm.model import expiry, relinking
from cassorm.model.attributes import Relationship
from cassorm.model.encoding import encode
from cassorm.model.entity import Entity
from cassorm.model.state import STATE, State, Tracker, state_of
from cassorm.session.drafts import Drafts
from cassorm.session.watching import release_values
from cassorm.store.requests import Row

_FEW_WATCHED = 8


class Before(NamedTuple):
    entity: Entity
    attached: bool
    row: Row | None
    draft: Row | None
    deleted: bool


class ChangeTracker(Tracker):
    """Keeps a draft row for each changed entity, and for each savepoint what the entity was before."""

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
        self.dropped: list[tuple[Entity, Relationship, str]] = []
        self.unsettled: dict[str, Entity] = {}  # changed since the last autoflush
        self.unchecked: dict[str, Entity] = {}  # changed since the last explicit flush
        self.announced: dict[State, Row | None] = {}  # the drafts that listeners know; None: deleted
        self.lost_new = False  # a new entity was expunged, so what was checked may refer to nothing
        self.undo: list[dict[State, Before]] = [{}]  # one level for each savepoint
        self._touched: dict[str, Entity] = {}
        self._held: dict[str, Entity] = {}

    # Entities change.

    def note(self, entity: Entity) -> None:
        """Call before anything changes that a rollback must put back."""
        state: State = entity.__dict__[STATE]
        if state not in self.undo[-1]:
            self.undo[-1][state] = Before(entity, state.owner is self, state.row, state.draft, state.deleted)

    def touch(self, entity: Entity) -> None:
        self.note(entity)
        self._touched[entity.__dict__[STATE].key] = entity

    def set_deleted(self, entity: Entity, deleted: bool) -> None:
        state = state_of(entity)
        self.note(entity)
        state.deleted = deleted
        self._touched[state.key] = entity
        self._file(entity, state)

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

    def detach(self, entity: Entity, state: State) -> None:
        self._unfile(state)
        for holder in (self.states, self.watched, self.guarded, self._touched, self._held):
            holder.pop(state.key, None)
        state.owner = state.siblings = None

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
