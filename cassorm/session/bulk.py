"""Stream any number of new entities into the store, in groups."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any, Literal, NamedTuple, get_args

from sqlalchemy import Engine
from sqlalchemy.exc import ArgumentError, InvalidRequestError

from cassorm.engine.background import regardless
from cassorm.engine.database import Database
from cassorm.engine.dialect import database_of
from cassorm.exc import CommitUnknown, Conflict, NotUnique
from cassorm.model.encoding import characters_in, check_complete, encode, for_storing
from cassorm.model.entity import Entity
from cassorm.model.ids import spend_id
from cassorm.model.links import resync
from cassorm.model.mapping.mapper import Mapper
from cassorm.model.state import state_of
from cassorm.protocol.commits.changes import EntityChange, id_taken
from cassorm.protocol.commits.commit import admit, commit, fix_deadlines
from cassorm.protocol.commits.one_row import insert_fresh
from cassorm.protocol.reader import Reader
from cassorm.protocol.steps import Steps, gather
from cassorm.session.flight import Flight, Wave
from cassorm.store.requests import Key, PutRow, Row, Write

OnDuplicate = Literal["error", "skip", "replace"]

_GROUP_ENTITIES = 700  # larger groups cost the server less, and smaller ones overlap better
_GROUP_CHARACTERS = 4_000_000


def bulk_load(engine: Engine, entities: Iterable[Entity], on_duplicate: OnDuplicate = "error") -> int:
    """Store new entities, each one atomically but not the whole, and return how many were stored.

    References are stored by id, and nothing cascades. An entity whose id or unique value is taken raises
    `NotUnique`, or is passed over with `"skip"`; `"replace"` overwrites the entity that has its id.
    After a failure, the error's `loaded` is how many of the entities are done.
    """
    database = database_of(engine)
    load = BulkLoad(database, on_duplicate)
    with load.reporting():
        try:
            for entity in entities:
                if load.add(entity):
                    load.flight.answered.result()
                    database.run(load.launch())
        finally:
            load.flight.answered.result()
            database.run(load.finish())
    return load.stored


class _Item(NamedTuple):
    entity: Entity | None
    change: EntityChange


class BulkLoad:
    def __init__(self, database: Database, on_duplicate: OnDuplicate) -> None:
        if on_duplicate not in get_args(OnDuplicate):
            raise ArgumentError(f"`on_duplicate` is {on_duplicate!r}. Choose 'error', 'skip' or 'replace'.")
        self._database, self._on_duplicate = database, on_duplicate
        # Each group's tidying travels with the next group, so that it cannot pile up behind a long load.
        self._tidying: list[Steps[Any]] = []
        self._client = copy.copy(database.client)
        self._client.defer = self._tidying.append
        self._group: list[_Item] = []
        self._characters = 0
        self._holds_nothing = False  # all that is left of the group is writes without a condition
        self.flight = Flight(database)
        self.stored = self.done = 0

    @contextlib.contextmanager
    def reporting(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            progress = f'bulk_load had done the first {self.done:,} entities; on_duplicate="skip" resumes it.'
            error.loaded = self.done  # type: ignore[attr-defined]
            if isinstance(error, CommitUnknown):
                error.resolver = None
            if error.args and isinstance(message := error.args[0], str) and "Nothing was stored." in message:
                error.args = (message.replace("Nothing was stored.", progress), *error.args[1:])
            else:
                error.add_note(progress)
            raise
        finally:
            self.close()

    def close(self) -> None:
        """Leave the tidying to the engine, with that of a wave that is still in flight."""

        def hand_over(_: object) -> None:
            for task in self._tidying:
                self._database.client.defer(task)

        self.flight.answered.add_done_callback(hand_over)

    def add(self, entity: Entity) -> bool:
        """Take an entity, and tell whether it is time to `store`."""
        state = state_of(entity)
        if state.owner is not None:
            raise InvalidRequestError(
                f"{state.mapper.name} {state.key!r} is in a session. Commit that, or expunge it."
            )
        draft = state.draft = encode(entity, state)
        check_complete(state, draft)
        return self.add_row(state.mapper, draft, spend_id(entity.id), entity=entity)

    def add_row(
        self,
        mapper: Mapper,
        draft: Row,
        fresh: bool,
        app_version: str | None = None,
        entity: Entity | None = None,
    ) -> bool:
        """As `add`, for an entity that is already encoded. `fresh` says that its id was made for it."""
        database, now = self._database, self._client.microseconds() // 1000
        draft = for_storing(mapper, draft, "Default", app_version or database.options.app_version, now)
        change = EntityChange(database.layout_for(mapper), draft.key, None, draft, fresh=fresh)
        self._group.append(_Item(entity, change))
        self._characters += characters_in(draft)
        return len(self._group) >= _GROUP_ENTITIES or self._characters >= _GROUP_CHARACTERS

    def store(self, may_leave: Callable[[Wave], bool] | None = None) -> Steps[None]:
        """Store the group, once the one before it is done. If that one fails, this one is dropped."""
        group, self._group, self._characters = self._group, [], 0
        yield from self.flight.land()
        tidying, self._tidying[:] = self._tidying[:], []
        yield from self.flight.start(
            gather([self._store_in_order(group), *map(regardless, tidying)]), may_leave
        )

    def launch(self) -> Steps[None]:
        """As `store`, but the server may be left writing the rows while the caller makes the next group.

        Wait for `flight.answered` before the next `launch` or `finish`.
        """
        return self.store(self._writes_rows)

    def finish(self) -> Steps[None]:
        """Store what is left, and then its tidying."""
        if self._group or self.flight.is_under_way:
            yield from self.store()
            yield from self.store()

    def _writes_rows(self, wave: Wave) -> bool:
        """No other wave is left in flight: a commit must not hold rows while the caller's code runs."""
        writes = [each.mutations for each in wave if isinstance(each, Write) and each.mutations]
        return self._holds_nothing and any(isinstance(mutations[0], PutRow) for mutations in writes)

    def _store_in_order(self, group: list[_Item]) -> Steps[None]:
        """A group that is refused is halved, until the entity at fault is alone and all before it done."""
        parts = [group] if group else []
        while parts:
            part = parts.pop()
            try:
                yield from self._store(part)
            except (NotUnique, Conflict) as refusal:
                if len(part) > 1:
                    parts += [part[len(part) // 2 :], part[: len(part) // 2]]
                    continue
                if isinstance(refusal, Conflict):
                    parts.append(part)
                    continue
                if self._on_duplicate != "skip":
                    raise
            self.done += len(part)

    def _store(self, items: list[_Item]) -> Steps[None]:
        client, changes = self._client, [item.change for item in items]
        yield from fix_deadlines(client, changes)
        yield from admit(client, changes)
        if self._on_duplicate != "error":
            items = yield from self._meet_duplicates(items)
            changes = [item.change for item in items]
        if len({change.key for change in changes}) < len(changes):
            raise Conflict("An id comes twice.")
        plain = [change for change in changes if change.fresh and not change.layout.constraints]
        # One record serves the whole group, so each entity costs one conditional write for each key it takes.
        yield from commit(client, [each for each in changes if each.layout.constraints or not each.fresh])
        if plain:
            yield from self._insert(plain)
            yield ()  # back to the thread that owns the entities
        for entity, change in items:
            if entity is None:
                continue
            state = state_of(entity)
            state.row = state.draft = change.new
            state.trusted, state.touched, state.dropped = change.trusted, None, None
            resync.depart(entity)
        self.stored += len(items)

    def _insert(self, changes: list[EntityChange]) -> Steps[None]:
        """The rest of their group is stored by now, so only these may be tried again."""
        self._holds_nothing = True
        try:
            while True:
                with contextlib.suppress(Conflict):  # a reshard has begun
                    return (yield from insert_fresh(self._client, changes))
                yield from admit(self._client, changes)
        finally:
            self._holds_nothing = False

    def _meet_duplicates(self, items: list[_Item]) -> Steps[list[_Item]]:
        """Read ahead, since finding many duplicates by being refused would be slow."""
        skip = self._on_duplicate == "skip"
        built = self._client.catalog.built
        keys = [_keys_taken(change, built(change.layout.type_name) if skip else ()) for _, change in items]
        found = yield from Reader(self._client).rows([key for each in keys for key in each])
        if skip:
            return [
                item for item, each in zip(items, keys, strict=True) if not any(key in found for key in each)
            ]
        for _, change in items:
            change.old = found.get(change.key)
            if change.old is not None and change.old.type not in change.layout.stored_as:
                raise id_taken(change.layout, change.old)
        return items


def _keys_taken(change: EntityChange, constraints: Container[bytes]) -> list[Key]:
    claims = [each.claim_of(change.draft) for each in change.layout.constraints if each.id in constraints]
    return [*([] if change.fresh else [change.key]), *filter(None, claims)]
