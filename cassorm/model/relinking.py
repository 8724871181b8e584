"""Keep backrefs in step when references change without an assignment: on joining, reloading or leaving."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from cassorm.model import links
from cassorm.model.attributes import Relationship
from cassorm.model.collections import EntityDict, EntityList
from cassorm.model.state import STATE, Ref, State, key_of
from cassorm.store.requests import Row

if TYPE_CHECKING:
    from cassorm.model.entity import Entity


def announce(entity: Entity, state: State, stored: Row | None) -> None:
    """An entity has joined a session: follow up the references that it made or ended outside."""
    for relationship in state.mapper.relationships if not state.expired else ():
        targets = list(links.targets_in(links.forward_value(entity, relationship)))
        if stored is not None:
            before = set(relationship.keys_in(stored))
            if ended := before.difference(map(key_of, targets)):
                state.dropped = [*(state.dropped or ()), *((relationship, key) for key in ended)]
            targets = [target for target in targets if key_of(target) not in before]
        links.tell_gained(entity, state, relationship, targets)


def realign(entity: Entity, state: State, row: Row, relationships: Iterable[Relationship]) -> None:
    """Relationships are about to take their values from a row: let the loaded backrefs follow."""
    for relationship in relationships:
        if not relationship.backrefs:
            continue
        before, after = set(links.target_keys(entity, relationship)), set(relationship.keys_in(row))
        for key in before ^ after:
            if (parent := links.in_memory(state, Ref(relationship.target.cls, key))) is not None:
                values = parent.__dict__
                for backref in values[STATE].mapper.backrefs_to(relationship):
                    if key in before:
                        links.lose(parent, backref, entity)
                    elif backref.scalar:
                        values.pop(backref.name, None)
                    elif backref.name in values:
                        links.gain(parent, backref, entity)


def hold_together(leaving: Sequence[Entity]) -> None:
    """New entities leave a session. Those that a savepoint reset know each other only by key till now."""
    reset = [(entity, state) for entity in leaving if (state := entity.__dict__[STATE]).was_reset]
    for entity, state in reset:
        state.was_reset = False
        for relationship in state.mapper.relationships:
            value = links.forward_value(entity, relationship)
            known = [
                each if (own := links.in_memory(state, each)) is None else own
                for each in links.targets_in(value)
            ]
            if isinstance(value, EntityList):
                list.__setitem__(value, slice(None), known)
            elif isinstance(value, EntityDict):
                dict.update(value, zip(list(value), known, strict=True))
            elif known:
                links.keep_unloaded(entity, relationship.name, known[0])
    for entity in leaving if reset else ():
        if not entity.__dict__[STATE].deleted:
            links.rejoin_backrefs(entity)
