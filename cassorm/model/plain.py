"""An entity as a plain dict, and as the pattern for a new one."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from typing import Any, TypeAlias, TypeVar

import attr
import attrs
from sqlalchemy.exc import ArgumentError

from cassorm.model.attributes import Link
from cassorm.model.entity import Entity
from cassorm.model.ids import spend_id
from cassorm.model.inspection.entities import EntityState
from cassorm.model.links.editing import forward_value
from cassorm.model.mapping.mapper import Mapper
from cassorm.model.state import state_of

E = TypeVar("E", bound=Entity)
_Paths: TypeAlias = "dict[str, _Paths]"


@attrs.frozen
class _Box:
    values: dict[str, Any]


def asdict(entity: Entity, *, include: Iterable[str] = ()) -> dict[str, Any]:
    """An entity's fields, with value objects as dicts, tuples and sets as lists, and relationships as ids.

    `include` names the relationships and backrefs to load and give as dicts: `["team", "team.members"]`.
    Only those are followed, so a cycle is harmless.
    """
    paths: _Paths = {}
    for path in [include] if isinstance(include, str) else include:
        mapper, branch = state_of(entity).mapper, paths
        for name in path.split("."):
            mapper, branch = _link(mapper, name).other, branch.setdefault(name, {})
    return _as_dict(entity, paths)


def _link(mapper: Mapper, name: str) -> Link:
    link = mapper.attributes.get(name)
    if not isinstance(link, Link):
        raise ArgumentError(f"{mapper.name} has no relationship {name!r} to include. Check the spelling.")
    return link


def _as_dict(entity: Entity, paths: _Paths) -> dict[str, Any]:
    fields = {each.name: getattr(entity, each.name) for each in state_of(entity).mapper.properties}
    spend_id(entity.id)  # the dict may become an entity anywhere
    plain = {"id": entity.id, **attr.asdict(_Box(fields))["values"], **EntityState(entity).ids}
    for name, further in paths.items():
        value = getattr(entity, name)
        if isinstance(value, list):
            plain[name] = [_as_dict(each, further) for each in value]
        elif isinstance(value, dict):
            plain[name] = {label: _as_dict(each, further) for label, each in value.items()}
        else:
            plain[name] = None if value is None else _as_dict(value, further)
    return plain


def evolve(entity: E, /, **changes: Any) -> E:
    """A new entity like this one but for `changes`, with an id of its own unless they give one.

    Unlike `attrs.evolve`, it shares no mutable value, loads nothing, and leaves backrefs with the original.
    """
    mapper = state_of(entity).mapper
    values = {each.field.alias: copy.deepcopy(getattr(entity, each.name)) for each in mapper.properties}
    for each in mapper.relationships:
        value = forward_value(entity, each)
        if each.shape == "many":
            value = list(value.targets())
        elif each.shape == "named":
            value = dict(zip(value, value.targets(), strict=True))
        if value is not None or not each.required:
            values[each.field.alias] = value
    return type(entity)(**{str(name): value for name, value in values.items()} | changes)
