"""Entity ids: making them, checking them, and knowing which ones cannot collide."""

from __future__ import annotations

import os

from cassorm.exc import InvalidValue, LimitExceeded
from cassorm.limits import MAX_ID_BYTES
from cassorm.model.state import State

_unused: set[str] = set()
"""Ids made in this process, each known to one entity alone, that no commit has tried to store."""

_newest: list[str | None] = [None]

random_bytes = os.urandom  # a simulation puts a repeatable source here

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_unused.clear)


class GeneratedState(State):
    """The state of an entity whose id was made for it."""

    __slots__ = ("id",)
    id: str

    def __del__(self) -> None:
        _unused.discard(self.id)


def generate_id() -> str:
    """A random UUID's text, made without the cost of a UUID object."""
    h = random_bytes(16).hex()
    id = _newest[0] = f"{h[:8]}-{h[8:12]}-4{h[13:16]}-{'89ab'[ord(h[16]) & 3]}{h[17:20]}-{h[20:]}"
    return id


def adopt_id(id: str) -> bool:
    """Whether a new entity's id was just made for it. If another thread came between, no is a safe answer."""
    if id is _newest[0]:
        _newest[0] = None
        _unused.add(id)
        return True
    spend_id(id)
    return False


def spend_id(id: object) -> bool:
    """End an id's standing as one that cannot collide, and tell whether it had it."""
    if isinstance(id, str) and id in _unused:
        _unused.discard(id)
        return True
    return False


def checked_key(owner: str, prefix: str, id: object) -> str:
    """The stored key of an id."""
    if type(id) is not str:
        raise InvalidValue(f"{owner}.id must be a str, not {type(id).__name__}. Convert it with str().")
    if not id:
        raise InvalidValue(f"{owner}.id is empty. Give it some text, or leave it out to have one made.")
    key = prefix + id
    try:
        size = len(key) if key.isascii() else len(key.encode())
    except UnicodeEncodeError:
        raise InvalidValue(f"{owner}.id holds a lone surrogate, which is not text. Remove it.") from None
    if size > MAX_ID_BYTES:
        raise LimitExceeded(
            f"{owner}.id takes {size:,} bytes, and the limit is {MAX_ID_BYTES:,}. "
            "Keep the long text in a unique field instead."
        )
    return key
