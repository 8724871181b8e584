"""Draw entities and link them, so that together they break no constraint."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import attrs
from hypothesis import reject
from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

from cassorm.model.attributes import Attribute, Backref, Link, Property, Relationship
from cassorm.model.encoding import encode
from cassorm.model.entity import Entity
from cassorm.model.ids import generate_id
from cassorm.model.mapping.mapper import Mapper
from cassorm.model.state import Ref, key_of, state_of
from cassorm.testing.values import TRIES, Judge, Strategy, field_values
from cassorm.values import NULL_KEY, codec_for, order_key

Claim = tuple[bytes, ...]

_NEW: Any = object()
_MOST_TARGETS = 3
_MOST_REQUIRED = 100  # entities beyond those asked for; more is a chain that never closes


def claims_of(mapper: Mapper, values: Mapping[str, Any]) -> Iterator[Claim]:
    """What an entity with these values takes for itself. A relationship's value is given as stored keys."""
    for constraint in mapper.constraints:
        keys = [order_key(values.get(name)) for name in constraint.columns]
        if NULL_KEY not in keys:
            yield (constraint.layout.id, *keys)


def keys_in(relationship: Relationship, value: Any) -> Any:
    if relationship.shape == "named":
        return {name: key_of(target) for name, target in value.items()}
    if relationship.shape == "many":
        return [key_of(target) for target in value]
    return None if value is None else key_of(value)


def is_exclusive(relationship: Relationship, target: Mapper) -> bool:
    """Whether only one entity may refer to a target."""
    scalar = any(backref.scalar for backref in target.backrefs_to(relationship))
    return scalar or "delete-orphan" in relationship.cascades


def stored_classes(mapper: Mapper) -> list[Mapper]:
    if not mapper.family:
        raise InvalidArgument(f"{mapper.name} is abstract and has no stored subclass. Define or import one.")
    return list(mapper.family.values())


@attrs.define
class Ledger:
    """What the entities of one example have taken."""

    numbers: Iterator[int] = attrs.Factory(lambda: itertools.count(1))
    holders: dict[object, str] = attrs.Factory(dict)  # keys of entities, by claim
    values: dict[str, dict[str, Any]] = attrs.Factory(dict)  # by key; a relationship's once it is set

    def is_free(self, mapper: Mapper, key: str, values: Mapping[str, Any]) -> bool:
        return all(self.holders.get(claim, key) == key for claim in claims_of(mapper, values))

    def take(self, mapper: Mapper, key: str, values: dict[str, Any]) -> bool:
        if free := self.is_free(mapper, key, values):
            self.values[key] = values
            self.holders |= dict.fromkeys(claims_of(mapper, values), key)
        return free


class Recipe:
    """The strategies for one class's fields. `overrides` replace them by name."""

    def __init__(self, mapper: Mapper, overrides: Mapping[str, Strategy]) -> None:
        self.mapper, self.overrides = mapper, overrides
        self.judge = Judge(mapper.name)
        self.fields = {each.name: self._values(each) for each in mapper.properties if each.field.init}
        id = mapper.attributes["id"]
        plain = getattr(id.field.default, "factory", None) is generate_id or id.field.default is attrs.NOTHING
        self.numbered = plain and id.field.validator is None
        if "id" in overrides or (plain and not self.numbered):
            self.fields["id"] = self._values(id)

    def _values(self, attribute: Attribute) -> Strategy:
        codec = attribute.codec if isinstance(attribute, Property) else codec_for(str)
        return field_values(attribute.label, attribute.field, codec, self.overrides.get(attribute.name))


class Drawing:
    """One draw. If `rooted`, only the first entity will be added to a session, and the rest must cascade."""

    def __init__(
        self, draw: st.DrawFn, ledger: Ledger, recipes: Callable[[Mapper], Recipe], size: int, rooted: bool
    ) -> None:
        self._draw, self._ledger, self._recipes = draw, ledger, recipes
        self._size, self._rooted = size, rooted
        self.made: list[Entity] = []
        self._unlinked: collections.deque[tuple[Entity, Recipe]] = collections.deque()
        self._wishes: dict[tuple[str, str], Entity] = {}  # for a key and its relationship, a target
        self._held: dict[tuple[str, str], Entity] = {}  # for a relationship and a target's key, a referrer

    def make(self, recipe: Recipe) -> Entity:
        """An entity with its values. `link` gives it its relationships."""
        mapper, ledger = recipe.mapper, self._ledger
        if len(self.made) >= self._size + _MOST_REQUIRED:
            reject()
        values: dict[str, Any] = {}
        if recipe.numbered:
            values["id"] = f"{mapper.name.lower()}-{next(ledger.numbers)}"
        built: list[Entity] = []

        def build() -> None:
            built.append(mapper.cls(**{mapper.attributes[n].field.alias: v for n, v in values.items()}))
            encode(built[-1], state_of(built[-1]))

        unique = {"id", *(name for constraint in mapper.constraints for name in constraint.columns)}
        wanted: Iterable[str] = recipe.fields
        for _ in range(TRIES):
            values |= {name: self._draw(recipe.fields[name]) for name in wanted}
            wanted = recipe.fields
            if recipe.judge.accepts(build):
                entity, key = built[-1], key_of(built[-1])
                held = {name: getattr(entity, name) for name in ["id", *(p.name for p in mapper.properties)]}
                if key not in ledger.values and ledger.take(mapper, key, held):
                    self.made.append(entity)
                    self._unlinked.append((entity, recipe))
                    return entity
                wanted = [name for name in recipe.fields if name in unique]
        reject()

    def make_one_of(self, mapper: Mapper) -> Entity:
        return self.make(self._recipes(self._draw(st.sampled_from(stored_classes(mapper)))))

    def link(self) -> None:
        """Give all that was made its relationships, making more entities as they call for."""
        while self._unlinked:
            entity, recipe = self._unlinked.popleft()
            for relationship in recipe.mapper.relationships:
                self._relate(entity, relationship, recipe.overrides.get(relationship.name))
            for backref in recipe.mapper.backrefs:
                if backref.name in recipe.overrides:
                    self._adopt(entity, backref, self._draw(recipe.overrides[backref.name]))
                elif self._may_follow(backref) and backref.source.family:
                    for _ in range(self._draw(st.integers(0, 1 if backref.scalar else _MOST_TARGETS))):
                        if len(self.made) < self._size:
                            self._wishes[key_of(self.make_one_of(backref.source)), backref.inverse] = entity

    def _may_follow(self, link: Link) -> bool:
        return not self._rooted or "save-update" in link.cascades

    def _relate(self, entity: Entity, relationship: Relationship, given: Strategy | None) -> None:
        key = key_of(entity)
        for _ in range(TRIES):
            value = self._value(entity, relationship) if given is None else self._draw(given)
            targets = _targets(value)
            if value is None and relationship.required:
                continue
            values = self._ledger.values[key] | {relationship.name: keys_in(relationship, value)}
            if all(self._is_open(relationship, each) for each in targets) and self._ledger.take(
                relationship.mapper, key, values
            ):
                self._held |= {(relationship.name, key_of(each)): entity for each in targets}
                return setattr(entity, relationship.name, value)
        reject()

    def _value(self, entity: Entity, relationship: Relationship) -> Any:
        if relationship.required and not self._may_follow(relationship):
            raise InvalidArgument(
                f"{relationship.label} is required but does not cascade, so adding the entity would not "
                f"store its target. Draw both with graphs(), or give {relationship.name}=ref(...)."
            )
        if relationship.shape == "one":
            return self._target(entity, relationship)
        wished = (key_of(entity), relationship.name) in self._wishes
        drawn = [
            self._target(entity, relationship)
            for _ in range(self._draw(st.integers(int(wished), _MOST_TARGETS)))
        ]
        targets = [each for each in drawn if each is not None]
        if relationship.shape == "many":
            return targets
        return {self._draw(st.text()): target for target in targets}

    def _target(self, entity: Entity, relationship: Relationship) -> Any:
        key, name = key_of(entity), relationship.name
        if not self._may_follow(relationship):
            return None
        options: list[Any] = [
            other
            for other in self.made
            if isinstance(other, relationship.target.cls)
            and self._is_open(relationship, other)
            and self._ledger.is_free(
                relationship.mapper, key, self._ledger.values[key] | {name: key_of(other)}
            )
        ]
        if (wish := self._wishes.pop((key, name), None)) is not None and wish in options:
            return wish
        if relationship.required:
            if not options or len(self.made) < self._size:
                options.append(_NEW)
        else:
            may_make = len(self.made) < self._size and relationship.target.family
            options = [None, *options, *[_NEW] * bool(may_make)]
        target = options[self._draw(st.integers(0, len(options) - 1))]
        return self.make_one_of(relationship.target) if target is _NEW else target

    def _is_open(self, relationship: Relationship, target: Any) -> bool:
        if type(target) is Ref:
            return True
        mapper = state_of(target).mapper
        if is_exclusive(relationship, mapper) and (relationship.name, key_of(target)) in self._held:
            return False
        scalars = [backref.name for backref in mapper.backrefs_to(relationship) if backref.scalar]
        return all(vars(target).get(name) is None for name in scalars)

    def _adopt(self, entity: Entity, backref: Backref, value: Any) -> None:
        """Joining a backref changes the members, and so may change what they claim."""
        setattr(entity, backref.name, value)
        for member in _targets(value):
            key, mapper = key_of(member), state_of(member).mapper
            keys = keys_in(backref.relationship, getattr(member, backref.inverse))
            if not self._ledger.take(mapper, key, self._ledger.values.get(key, {}) | {backref.inverse: keys}):
                reject()


def _targets(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return list(value.values())
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]
