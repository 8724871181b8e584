"""The embedded store's connection: its transactions, its locks, and what becomes of it at a fork."""

from __future__ import annotations

import os
import random
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from cassorm.exc import StoreError
from cassorm.store.embedded import errors
from cassorm.store.embedded.tables import READS, Tables
from cassorm.store.embedded.worker import Worker
from cassorm.store.options import Options
from cassorm.store.requests import CreateSchema, DropSchema, NoReply, Request, Slice

T = TypeVar("T")

_SETTINGS = ("cache_size = -65536", "journal_size_limit = 67108864", "temp_store = MEMORY")
_jitter = random.SystemRandom()  # differs after a fork, and leaves the program's seed alone


class _Connection(sqlite3.Connection):
    durable: bool | None = None

    def set_durable(self, durable: bool) -> None:
        if durable is not self.durable:
            self.execute("PRAGMA synchronous = FULL" if durable else "PRAGMA synchronous = NORMAL")
            self.durable = durable


class EmbeddedStore:
    """The `Store` on SQLite. A wave is one transaction: if a request fails, all of them do."""

    _open: tuple[_Connection, Tables] | None = None

    def __init__(self, options: Options) -> None:
        self.options = options
        self.sent = 0
        self._path = None if options.path is None else os.path.abspath(options.path)
        self._lock = threading.Lock()  # of the connection
        self._books = threading.Lock()  # of `sent` and `_workers`; never held while waiting
        self._workers: dict[bool, Worker] = {}
        with _stores_lock:
            _stores.add(self)

    def execute(self, wave: Sequence[Request]) -> list[Any]:
        with self._books:
            self.sent += len(wave)
        return self._answer(wave, time.monotonic() + self.options.timeout)

    def submit(self, wave: Sequence[Request], done: Callable[[list[Any]], None]) -> None:
        deadline = time.monotonic() + self.options.timeout
        reading = READS.issuperset(map(type, wave))  # reads do not queue behind a write that waits for a lock
        with self._books:
            self.sent += len(wave)
            if reading not in self._workers:
                self._workers[reading] = Worker()
            self._workers[reading].add(lambda: done(self._answer(wave, deadline)))

    def raw(self, statement: str, parameters: Sequence[Any] = ()) -> tuple[list[str], list[tuple[Any, ...]]]:
        """Run one SQL statement with `?` markers, and commit it. Returns the column names and the rows."""

        def run(connection: _Connection, _: Tables) -> tuple[list[str], list[tuple[Any, ...]]]:
            connection.set_durable(True)
            connection.durable = None  # the statement may be a PRAGMA
            cursor = connection.execute(statement, parameters)
            rows = cursor.fetchall()
            if connection.in_transaction:
                raise StoreError("A raw statement commits by itself. For a transaction, use a Session.")
            return [column[0] for column in cursor.description or ()], rows

        with self._books:
            self.sent += 1
        try:
            return self._attempt(run, time.monotonic() + self.options.timeout, creating=False)
        except (NoReply, StoreError) as error:
            raise errors.for_statement(error) from error.__cause__

    def with_consistency(self, level: str) -> EmbeddedStore:
        return self

    def close(self) -> None:
        with self._books:
            workers, self._workers = self._workers, {}
        for worker in workers.values():
            worker.stop()
        with self._lock:
            self._close_file()

    def __del__(self) -> None:
        if self._open is not None:
            self._open[0].close()

    def _answer(self, wave: Sequence[Request], deadline: float) -> list[Any]:
        kinds = set(map(type, wave))
        if kinds <= {DropSchema} and (not wave or errors.is_missing(self._path)):
            return [None] * len(wave)

        def read(connection: _Connection, tables: Tables) -> list[Any]:
            if len(wave) > 1 or Slice in kinds:  # take the file's lock once, not for each statement
                connection.execute("BEGIN")
            return [tables.answer(request) for request in wave]

        def write(connection: _Connection, tables: Tables) -> list[Any]:
            if CreateSchema in kinds:
                connection.execute("PRAGMA journal_mode = WAL").fetchall()
            if self._path is not None:
                connection.set_durable(any(map(tables.is_commit_point, wave)))
            before = connection.total_changes
            connection.execute("BEGIN IMMEDIATE")
            replies = [tables.answer(request) for request in wave]
            if DropSchema not in kinds:
                tables.purge(connection.total_changes - before)
            connection.execute("COMMIT")
            return replies

        try:
            return self._attempt(read if kinds <= READS else write, deadline, creating=CreateSchema in kinds)
        except (NoReply, StoreError) as error:
            return [error] * len(wave)

    def _attempt(self, work: Callable[[_Connection, Tables], T], deadline: float, *, creating: bool) -> T:
        """Do the work on the connection, and again for as long as another connection is in the way.

        SQLite's own waiting would shut out this process's readers, ignore Ctrl-C, and skip some cases.
        """
        pause = 0.0005
        while self._lock.acquire(timeout=max(0.0, deadline - time.monotonic())):
            try:
                connection, tables = self._open or self._connect(creating)
                try:
                    return work(connection, tables)
                finally:
                    if connection.in_transaction:
                        connection.execute("ROLLBACK")
            except errors.FAILURES as error:
                if errors.code_of(error) != sqlite3.SQLITE_BUSY:
                    raise errors.translate(error, self._path, creating=creating) from error
            finally:
                self._lock.release()
            if time.monotonic() >= deadline:
                break
            time.sleep(_jitter.uniform(0, pause))
            pause = min(2 * pause, 0.01)
        store, timeout = errors.describe(self._path), self.options.timeout
        raise NoReply(f"{store} was locked by another writer for more than {timeout:g} s.", refused=True)

    def _connect(self, creating: bool) -> tuple[_Connection, Tables]:
        mode = "rwc" if creating else "rw"
        connection = sqlite3.connect(
            ":memory:" if self._path is None else f"{Path(self._path).as_uri()}?mode={mode}",
            uri=True,
            timeout=0,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=256,
            factory=_Connection,
        )
        try:
            for setting in _SETTINGS:
                connection.execute(f"PRAGMA {setting}").fetchall()
        except BaseException:
            connection.close()
            raise
        self._open = connection, Tables(connection, self.options.table)
        return self._open

    def _close_file(self) -> None:
        if self._open is not None and self._path is not None:  # memory lives in its connection
            self._open[0].close()
            self._open = None


# A child inherits SQLite's notes of which file locks it holds, but not the locks, so even a new
# connection there could lose commits. Hence no file is open, and no wave under way, at a fork.
_stores: weakref.WeakSet[EmbeddedStore] = weakref.WeakSet()
_stores_lock = threading.Lock()
_paused: list[EmbeddedStore] = []


def _pause() -> None:
    _stores_lock.acquire()
    for store in list(_stores):
        store._lock.acquire()
        _paused.append(store)
        store._close_file()


def _resume() -> None:
    while _paused:
        _paused.pop()._lock.release()
    _stores_lock.release()


def _resume_in_child() -> None:
    for store in _paused:
        store._books, store._workers = threading.Lock(), {}
    _resume()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_pause, after_in_parent=_resume, after_in_child=_resume_in_child)
