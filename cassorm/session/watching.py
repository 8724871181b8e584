"""Stop watching the mutable values that nobody else holds, so that a flush costs what changed."""

from __future__ import annotations

import gc
import sys
from enum import Enum
from typing import Any

from cassorm.model.entity import Entity
from cassorm.model.state import State


def _most_references(values: dict[str, Any], name: str) -> int:
    """The greatest reference count among a value and its parts that could change."""
    most, waiting = 0, [values[name]]
    while waiting:
        part = waiting.pop()
        most = max(most, sys.getrefcount(part))
        waiting += [
            inner
            for inner in gc.get_referents(part)
            if (gc.is_tracked(inner) or type(inner) is dict) and not isinstance(inner, type | Enum)
        ]
    return most


_UNSHARED = _most_references({"probe": []}, "probe")  # how a call counts differs between Pythons


def release_values(entity: Entity, state: State) -> bool:
    """Drop the mutable values that only the entity holds, and tell whether that was all of them.

    The entity has just been encoded, so its next read decodes an equal value, and is watched again.
    """
    values, released = entity.__dict__, True
    for attribute in state.mapper.mutables:
        if values.get(attribute.name) is not None:
            if _most_references(values, attribute.name) <= _UNSHARED:
                del values[attribute.name]
            else:
                released = False
    return released
