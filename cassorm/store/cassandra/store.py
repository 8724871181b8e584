"""The `Store` that the rest of cassorm sees."""

from __future__ import annotations

import copy
import os
import queue
from collections.abc import Callable, Sequence
from typing import Any

from cassandra import ConsistencyLevel

from cassorm import exc
from cassorm.store.cassandra.link import Link
from cassorm.store.cassandra.statements import check_names
from cassorm.store.options import Options
from cassorm.store.requests import NoReply, Request

_LEVELS = ("QUORUM", "LOCAL_QUORUM", "EACH_QUORUM", "ALL")


class _Counter:
    def __init__(self) -> None:
        self.count = 0

    def add(self) -> None:
        self.count += 1


class CassandraStore:
    """Connects at its first request. Thread-safe, and safe to use on both sides of a fork."""

    def __init__(self, options: Options) -> None:
        check_names(options)
        self.options = options
        self._level: int = ConsistencyLevel.name_to_value[options.consistency]
        self._sent = _Counter()
        self._links: dict[int, Link] = {}  # by pid: a fork leaves its parent's alone

    @property
    def sent(self) -> int:
        """CQL requests so far, without those that prepare statements or look at the schema."""
        return self._sent.count

    @sent.setter
    def sent(self, count: int) -> None:
        self._sent.count = count

    def execute(self, wave: Sequence[Request]) -> list[Any]:
        replies: queue.SimpleQueue[list[Any]] = queue.SimpleQueue()
        self._link().submit(wave, self._level, replies.put)
        return replies.get()

    def submit(self, wave: Sequence[Request], done: Callable[[list[Any]], None]) -> None:
        self._link().submit(wave, self._level, done)

    def with_consistency(self, level: str) -> CassandraStore:
        if level not in _LEVELS:
            raise exc.InvalidValue(f"consistency={level!r} is too weak or unknown. Use {', '.join(_LEVELS)}.")
        store = copy.copy(self)
        store._level = ConsistencyLevel.name_to_value[level]
        return store

    def raw(
        self, statement: str, parameters: Sequence[Any] | None = None
    ) -> tuple[list[str], list[tuple[Any, ...]]]:
        """Run one CQL statement with `?` markers, and return its column names and all its rows."""
        try:
            connected = self._link().connect()
        except NoReply as error:
            raise exc.Unavailable(str(error)) from None
        return connected.raw.run(statement, parameters or (), self._level)

    def close(self) -> None:
        self._link().close()

    def _link(self) -> Link:
        pid = os.getpid()
        return self._links.get(pid) or self._links.setdefault(pid, Link(self.options, self._sent.add))
