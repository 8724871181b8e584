"""What a value object loses by being read as a base of its class, kept to be stored with it again."""

from __future__ import annotations

import weakref
from collections.abc import Container
from typing import Any

remnants: dict[int, dict[str, Any]] = {}
"""By the identity of an object that is alive: its `_type`, and the fields that its class here lacks."""


def keep_remnant(value: object, data: dict[str, Any], fields: Container[str]) -> None:
    remnant = {name: item for name, item in data.items() if name not in fields}
    if hasattr(value, "__weakref__"):
        remnants[id(value)] = remnant
        weakref.finalize(value, remnants.pop, id(value), None)
    elif len(remnant) > 1:
        raise ValueError(f"its `_type` is {data['_type']!r}, a class that is not imported")
