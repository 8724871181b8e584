"""How a type's catalog item changes when a model with further upgrade steps begins to write."""

from __future__ import annotations

from collections.abc import Mapping

from msgspec import structs

from cassorm.protocol.catalog.structures import Structure, Structures
from cassorm.protocol.layout import Layout
from cassorm.protocol.upgrades import RENAMED, SUPERSEDED, is_for_upgrades, is_step


def inherited(layout: Layout, types: Mapping[str, Structures]) -> Structures:
    """A type's item. One that was renamed starts from that of its latest former name."""
    if layout.type_name in types or layout.upgrades is None:
        return types.get(layout.type_name, {})
    for name in reversed(layout.upgrades.former_types):
        if known := {id: found for id, found in types.get(name, {}).items() if id != RENAMED}:
            return known
    return {}


def steps_done(layout: Layout, known: Structures) -> int:
    """How many of the steps every row has had."""
    ids = layout.upgrades.ids if layout.upgrades else ()
    return max((count for count, id in enumerate(ids, 1) if id in known and known[id].built), default=0)


def unknown_steps(layout: Layout, known: Structures) -> list[str]:
    """The upgrades that shut this model out."""
    ids = layout.upgrades.ids if layout.upgrades else ()
    return [found.name for id, found in known.items() if is_step(id) and id not in ids and not found.dropped]


def replaces_constraint(known: Structures) -> bool:
    return any(found.spell == SUPERSEDED and not found.shape for found in known.values())


def succeeded(layout: Layout, known: Structures) -> Structures:
    """The item, without the trust in those structures that the model's steps will make wrong."""
    upgrades = layout.upgrades
    if upgrades is None or unknown_steps(layout, known):
        return known
    new = dict(known)
    done, declared = steps_done(layout, known), {each.id for each in layout.structures}
    families = {index.family for index in layout.indexes}
    for id, found in known.items() if done < len(upgrades.ids) else ():
        if id in declared or is_for_upgrades(id) or found.dropped or found.spell == SUPERSEDED:
            continue
        if not (found.shape and found.shape[0] in families) and upgrades.supersedes(found.name, done):
            new[id] = structs.replace(found, built=False, past="leftovers", spell=SUPERSEDED, cursor=None)
            # Older code cannot see which unique values the newer has taken, so it must stop writing.
            if not found.shape and (upgrades.ids[-1] not in new or new[upgrades.ids[-1]].dropped):
                new[upgrades.ids[-1]] = Structure(upgrades.name, False)
    return new
