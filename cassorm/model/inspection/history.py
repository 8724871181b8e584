"""How one attribute of an entity differs from what is stored. Nothing here loads anything."""

from __future__ import annotations

from collections import Counter
from typing import Any

from sqlalchemy.orm.attributes import History

from cassorm.exc import LimitExceeded
from cassorm.model.attributes import Attribute, Backref, Property, Relationship
from cassorm.model.entity import Entity
from cassorm.model.links import contents, editing
from cassorm.model.state import Ref, State, key_of, state_of
from cassorm.values import Unfit


class AttributeState:
    def __init__(self, entity: Entity, attribute: Attribute) -> None:
        self._entity, self._attribute = entity, attribute
        self.key = attribute.name

    @property
    def value(self) -> Any:
        return getattr(self._entity, self.key)

    @property
    def history(self) -> History:
        """What is added, unchanged and deleted since the last commit. A `ref` stands for what is unloaded."""
        entity, attribute, state = self._entity, self._attribute, state_of(self._entity)
        if state.expired:
            return History((), (), ())
        if isinstance(attribute, Relationship):
            return _of_relationship(entity, state, attribute)
        if isinstance(attribute, Backref):
            return _of_backref(entity, state, attribute)
        value = self.value
        if state.row is None:
            return History([value], (), ())
        if not isinstance(attribute, Property) or _is_same(attribute, value, attribute.value_in(state.row)):
            return History((), [value], ())
        return History([value], (), [attribute.value_in(state.row)])


def _is_same(attribute: Property, value: Any, stored: Any) -> bool:
    """By their texts, as a commit judges: `1 == True`, and `nan != nan`."""
    if value is None or stored is None:
        return value is stored
    try:
        return attribute.codec.encode(value) == attribute.codec.encode(stored)
    except (Unfit, LimitExceeded):
        return False


def _of_relationship(entity: Entity, state: State, relationship: Relationship) -> History:
    def target_of(key: str) -> Any:
        known = None if state.owner is None else state.owner.states.get(key)
        found = None if known is None else known()
        return Ref(relationship.target.cls, key) if found is None else found

    unmatched = Counter(() if state.row is None else relationship.keys_in(state.row))
    added: list[Any] = []
    unchanged: list[Any] = []
    for target in contents.targets_in(editing.forward_value(entity, relationship)):
        key = key_of(target)
        (unchanged if unmatched[key] > 0 else added).append(target_of(key) if type(target) is Ref else target)
        unmatched[key] -= 1
    deleted = [target_of(key) for key in unmatched.elements()]
    if relationship.shape != "one":
        return History(added, unchanged, deleted)
    if added or deleted:
        return History(added or [None], (), deleted or ())
    return History((), unchanged or [None], ())


def _of_backref(entity: Entity, state: State, backref: Backref) -> History:
    """Only members in memory can have come or gone."""
    candidates = [
        *contents.targets_in(contents.held(entity, backref.name)),
        *contents.arrivals(entity, backref),
    ]
    candidates += [] if state.owner is None else state.owner.possibly_changed()
    parts: dict[tuple[bool, bool], list[Any]] = {(False, True): [], (True, True): [], (True, False): []}
    for member in {id(each): each for each in candidates if isinstance(each, backref.source.cls)}.values():
        other = state_of(member)
        before = other.row is not None and state.key in backref.relationship.keys_in(other.row)
        now = not other.deleted and contents.refers_to(member, backref.inverse, state.key)
        if before or now:
            parts[before, now].append(member)
    return History(*parts.values())
