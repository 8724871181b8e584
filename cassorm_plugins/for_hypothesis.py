"""Teach `st.from_type` about entities. Hypothesis runs this as it is imported, so it loads little."""

from __future__ import annotations

from typing import Any


def register() -> None:
    from hypothesis.strategies._internal import types

    # `register_type_strategy` takes one existing class, and keeps it alive. This table, by which Hypothesis
    # serves NumPy, is asked about every unregistered type once the named module is imported. It is private,
    # and its loss must not break `import hypothesis`.
    getattr(types, "_global_extra_lookup", {})["cassorm.model.entity"] = _strategy_for


def _strategy_for(thing: object) -> Any:
    from cassorm.model.entity import Entity, EntityType

    if not (isinstance(thing, EntityType) and issubclass(thing, Entity)):
        return None
    from cassorm.testing import entities

    return entities(thing)
