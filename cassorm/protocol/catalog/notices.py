"""What a writer tells other programs through the catalog, before it stores rows that they could miss."""

from __future__ import annotations

from typing import Protocol

from msgspec import json

from cassorm.protocol.catalog.structures import Structures
from cassorm.protocol.catalog.succession import steps_done
from cassorm.protocol.layout import Layout
from cassorm.protocol.steps import Pause, Steps
from cassorm.protocol.upgrades import SUPERSEDED

BASES_ITEM = "bases:"
_HEEDED_ITEM = "heeded:"


class Noticeboard(Protocol):
    types: dict[str, Structures]

    def item(self, name: str) -> str | None: ...
    def put_item(self, name: str, text: str) -> Steps[None]: ...


def note_bases(catalog: Noticeboard, layout: Layout, *, correct: bool) -> Steps[None]:
    """Only `correct` changes a note, so that two releases which disagree do not keep rewriting it."""
    noted = catalog.item(name := BASES_ITEM + layout.type_name)
    if layout.bases if noted is None else correct:
        yield from catalog.put_item(name, json.encode(layout.bases).decode())


def subtypes_in(items: dict[str, str]) -> dict[str, list[str]]:
    """The types that derive from each class, at any depth."""
    subtypes: dict[str, list[str]] = {}
    for name, text in items.items():
        for base in json.decode(text) if name.startswith(BASES_ITEM) else ():
            subtypes.setdefault(base, []).append(name.removeprefix(BASES_ITEM))
    return subtypes


def outwait_older_code(catalog: Noticeboard, layout: Layout, lease: float) -> Steps[None]:
    """Store no upgraded row while anyone's copy of the catalog can still trust what the steps make wrong."""
    upgrades, known = layout.upgrades, catalog.types[layout.type_name]
    if upgrades is None or steps_done(layout, known) == len(upgrades.ids):
        return
    declared = {each.id for each in layout.structures}
    superseded = [id for id, found in known.items() if found.spell == SUPERSEDED and not found.dropped]
    if upgrades.former_types or not declared.issuperset(superseded):
        name = f"{_HEEDED_ITEM}{upgrades.ids[-1].hex()}:{layout.type_name}"
        if catalog.item(name) is None:
            yield Pause(lease)
            yield from catalog.put_item(name, "yes")
