"""What the protocol knows of upgrades: a row in two forms, and the catalog's items that stand for steps."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import attrs
from msgspec import structs

from cassorm.store.requests import Row

_PREFIX = b"upgrade:"

RENAMED = b"renamed type"
"""A structure that closes a type. Its name is the type's new one."""

SUPERSEDED = b"superseded"
"""The spell of a structure whose values a step alters. Nobody reads it, and newer models need not keep it."""


class Upgraded(Row, kw_only=True):
    """A row as a model reads it. Only `stored` may ever be written back under the same version."""

    stored: Row


def upgraded(row: Row, **columns: Any) -> Upgraded:
    columns["stored"] = as_stored(row)
    return Upgraded(**structs.asdict(row) | columns)


def as_stored(row: Row) -> Row:
    return row.stored if type(row) is Upgraded else row


def as_draft(row: Row) -> Row:
    return Row(*structs.astuple(row)[:-1]) if type(row) is Upgraded else row


def step_id(digest: bytes) -> bytes:
    return _PREFIX + digest


def is_step(id: bytes) -> bool:
    return id.startswith(_PREFIX) and len(id) > len(_PREFIX)


def is_for_upgrades(id: bytes) -> bool:
    """Whether a catalogued structure is neither an index nor a constraint."""
    return id == RENAMED or is_step(id)


@attrs.frozen(eq=False)
class UpgradeLayout:
    """A type's steps. Each of `ids` stands for all the steps up to one, and is built once every row has them.

    `supersedes` tells, of a structure that the model lacks, whether it gives way to the steps after the
    first so many.
    """

    name: str
    ids: tuple[bytes, ...]
    former_types: tuple[str, ...]
    supersedes: Callable[[str, int], bool]
