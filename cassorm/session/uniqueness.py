"""Uniqueness for keys that belong to no model, after the multi-row recipe of Netflix's Astyanax."""

from __future__ import annotations

import math
import uuid
from collections.abc import Iterable
from itertools import islice
from typing import TypeVar

from sqlalchemy import Engine
from sqlalchemy.exc import ArgumentError

from cassorm.engine.dialect import database_of
from cassorm.exc import CommitUnknown, LimitExceeded
from cassorm.limits import MAX_COMMIT_ENTITIES, MAX_ID_BYTES
from cassorm.protocol.commits.changes import ClaimChange
from cassorm.protocol.commits.commit import commit
from cassorm.protocol.layout import digest
from cassorm.protocol.reader import Reader
from cassorm.protocol.recovery.settle import PATIENCE
from cassorm.protocol.steps import Steps
from cassorm.session.base import SessionBase
from cassorm.session.session import Session
from cassorm.values import order_key

T = TypeVar("T")

# By the driver's numbers, weakest first.
_LEVELS = {6: "LOCAL_QUORUM", 4: "QUORUM", 7: "EACH_QUORUM", 5: "ALL"}


class UniquenessBase:
    def __init__(
        self,
        engine: Engine,
        keys: Iterable[tuple[str, str]],
        *,
        lock_id: str | None = None,
        ttl: float | None = None,
        prefix: str = "_LOCK_",
        consistency: str | int | None = None,
    ) -> None:
        self._database = database_of(engine)
        self.lock_id = str(uuid.uuid4()) if lock_id is None else lock_id
        self.prefix, self.ttl = prefix, ttl
        _check_lock_id(self.lock_id)
        if type(prefix) is not str:
            raise ArgumentError(f"`prefix` is {prefix!r}. Give some text.")
        if ttl is not None and not (type(ttl) in (int, float) and 0 < ttl < math.inf):
            raise ArgumentError(f"`ttl` is {ttl!r}. Give a positive number of seconds, or None.")
        self._hold = None if ttl is None else min(ttl, PATIENCE)  # no rival waits longer
        self._claims = {key: digest(order_key([prefix, *key]), 24) for key in _pairs(keys)}
        self._store = self._database.store
        if consistency is not None:
            self._store = self._store.with_consistency(
                _safe_level(consistency, self._database.options.consistency)
            )

    @property
    def lock_column(self) -> str:
        """The name of this holder, as Astyanax spells it."""
        return self.prefix + self.lock_id

    def _changes(self, giver: str | None, taker: str | None) -> list[ClaimChange]:
        return [
            ClaimChange(claim, f"A key of {scope!r}", giver, taker).assume_free()
            for (scope, _), claim in self._claims.items()
        ]

    def _acquire(self) -> Steps[None]:
        return commit(self._database.client, (), self._changes(None, self.lock_id), hold=self._hold)

    def _acquire_and_mutate(self, session: SessionBase, kind: type[SessionBase]) -> Steps[None]:
        if not isinstance(session, kind):
            raise ArgumentError(
                f"This constraint commits a session of class {kind.__name__}, not "
                f"{type(session).__name__}. Take the session and the constraint from the same module."
            )
        if session._database is not self._database:
            raise ArgumentError(
                "The session and the constraint have different engines. Give both the same one."
            )
        return session._commit(self._changes(None, self.lock_id), self._hold)

    def _release(self) -> Steps[None]:
        return commit(self._database.client, (), self._changes(self.lock_id, None), hold=self._hold)

    def _holders(self) -> Steps[dict[tuple[str, str], str | None]]:
        found = yield from Reader(self._database.client).rows(list(self._claims.values()))
        return {key: found[claim].owner if claim in found else None for key, claim in self._claims.items()}


class UniquenessConstraint(UniquenessBase):
    """Claims all of several (scope, key) pairs or none, for good or until they are released.

    `lock_id` names the holder. Each `prefix` has keys of its own. `ttl` is the most seconds for which a
    crashed attempt holds others up; it never ends a finished claim.
    """

    def acquire(self) -> None:
        """Raises `NotUnique`, whose `holder` is a lock id, if another has any of the keys."""
        self._run(self._acquire())

    def acquire_and_mutate(self, session: Session) -> None:
        """Commit the session and the claim as one."""
        self._run(self._acquire_and_mutate(session, Session))

    def release(self) -> None:
        """Free those of the keys that this `lock_id` holds."""
        self._run(self._release())

    def holders(self) -> dict[tuple[str, str], str | None]:
        """The lock id that holds each key, or None."""
        return self._run(self._holders())

    def _run(self, steps: Steps[T]) -> T:
        try:
            return self._database.run(steps, self._store)
        except CommitUnknown as unknown:
            self._database.bind_resolver(unknown)
            raise


def _check_lock_id(lock_id: object) -> None:
    if type(lock_id) is not str or not lock_id or not lock_id.isprintable():
        raise ArgumentError(f"`lock_id` is {lock_id!r}. Give some printable text, or None to have one made.")
    if len(lock_id.encode()) > MAX_ID_BYTES:
        raise LimitExceeded(f"`lock_id` is over the limit of {MAX_ID_BYTES:,} bytes. Give a shorter one.")


def _pairs(keys: object) -> list[tuple[str, str]]:
    given = keys if isinstance(keys, Iterable) else [keys]
    pairs = [_pair(key) for key in islice(given, MAX_COMMIT_ENTITIES + 1)]
    if not pairs:
        raise ArgumentError("A UniquenessConstraint has no keys. Give it at least one (scope, key) pair.")
    if len(pairs) > MAX_COMMIT_ENTITIES:
        raise LimitExceeded(
            f"A UniquenessConstraint has over {MAX_COMMIT_ENTITIES:,} keys. Share them among several."
        )
    return pairs


def _pair(key: object) -> tuple[str, str]:
    if not (isinstance(key, tuple | list) and len(key) == 2 and all(type(part) is str for part in key)):
        raise ArgumentError(
            f"{key!r} is no key of a UniquenessConstraint. Give a (scope, key) pair of strings."
        )
    return key[0], key[1]


def _safe_level(given: str | int, engines: str) -> str:
    level = _LEVELS.get(given, given) if isinstance(given, int) else str(given).upper().removeprefix("CL_")
    levels = list(_LEVELS.values())
    safe = levels[levels.index(engines) :]
    if level not in safe:
        raise ArgumentError(
            f"The consistency level {given!r} could let two holders have one key. Choose from "
            f"{', '.join(safe)}."
        )
    return str(level)
