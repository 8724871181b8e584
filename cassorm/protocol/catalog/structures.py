"""What the catalog says of one type."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

from cassorm.protocol.layout import ConstraintLayout, IndexLayout


class Structure(Struct, omit_defaults=True):
    """A catalogued index or constraint. Writers must keep it unless it is `dropped`.

    One that is dropped stays listed, so that what it left behind is never taken for a new one's.
    """

    name: str
    built: bool
    shape: tuple[bytes, int, bool] | None = None  # an index's family, shards and covering
    dropped: bool = False
    past: Literal["none", "leftovers", "purged"] = "none"  # of the last time that it was in use
    spell: bytes | None = None  # random: names one unbroken time of being kept but not built
    cursor: bytes | None = None  # how far the backfill of this spell has come; empty at the end
    scanned: bool = False  # the backfill of this spell may have begun

    @staticmethod
    def of(declared: IndexLayout | ConstraintLayout, built: bool) -> Structure:
        if isinstance(declared, IndexLayout) and declared.family:
            return Structure(declared.name, built, (declared.family, declared.shards, declared.covering))
        return Structure(declared.name, built)


Structures = dict[bytes, Structure]
