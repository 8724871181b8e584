"""A plain insert has no condition, so it can land after a build's scan has passed. Its writer finds that out.

Once the row is on a quorum, a scan that begins later meets it. So the insert is safe if the catalog, read
after that, shows no scan for any structure that the writer did not keep.
"""

from __future__ import annotations

import logging
from collections.abc import Sequence

from msgspec import structs

from cassorm.protocol.catalog import cache
from cassorm.protocol.client import Client
from cassorm.protocol.layout import Layout
from cassorm.protocol.steps import Pause, Steps

_log = logging.getLogger("cassorm")


def vouch_for_insert(client: Client, layouts: Sequence[Layout]) -> Steps[bool]:
    """Return once no query relies on a structure that may lack rows just stored under these layouts."""
    known = client.catalog
    yield from known.renew()  # no scan begins within the lease of a copy that lacks its structure
    for layout in layouts:
        if known.unknown_to(layout):
            yield from _unbuild(client, layout)
    return True


def _unbuild(client: Client, layout: Layout) -> Steps[None]:
    """The writer cannot make the entries that it lacks, but it can take the build back to its start."""
    known, name = client.catalog, layout.type_name
    yield from known.load()
    while passed := {id: each for id, each in known.unknown_to(layout).items() if each.built or each.scanned}:
        old, spell = known.types[name], client.rng.randbytes(8)
        new = old | {
            id: structs.replace(each, built=False, scanned=False, past="leftovers", spell=spell, cursor=None)
            for id, each in passed.items()
        }
        if (yield from known.replace(name, old, new)):
            _log.warning(
                "An insert of %s was delayed into the build of %s, which may have missed it. "
                "Queries scan until `cassorm migrate` is run again.",
                name,
                ", ".join(each.name for each in passed.values()),
            )
            break
    # Whoever took them back, readers let go only as their copies run out.
    if any(each.past == "leftovers" for each in known.unknown_to(layout).values()):
        yield Pause(cache.LEASE)
