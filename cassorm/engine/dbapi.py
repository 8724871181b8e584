"""As much of a DBAPI as SQLAlchemy needs to send raw statements to a store. Each commits by itself."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, Protocol

from cassorm.exc import InvalidValue

apilevel = "2.0"
threadsafety = 2
paramstyle = "qmark"
Binary = bytes


class Error(Exception):
    """SQLAlchemy would wrap these. The stores raise those of `cassorm.exc`, which it lets through."""


class RawStore(Protocol):
    def raw(self, statement: str, parameters: Any, /) -> tuple[Sequence[str], Sequence[Sequence[Any]]]: ...


class Connection:
    """A handle that costs nothing: the store owns the real connections."""

    def __init__(self, store: RawStore) -> None:
        self._store = store
        self.isolation_level = "READ COMMITTED"

    def cursor(self) -> Cursor:
        return Cursor(self._store)

    def commit(self) -> None:
        pass

    def rollback(self) -> None:
        pass

    def close(self) -> None:
        pass


class Cursor:
    arraysize = 1
    rowcount = -1  # Cassandra does not tell

    def __init__(self, store: RawStore) -> None:
        self._store = store
        self._rows: Iterator[Sequence[Any]] = iter(())
        self.description: list[tuple[Any, ...]] | None = None

    def execute(self, statement: str, parameters: Any = ()) -> None:
        if parameters and isinstance(parameters, Mapping):
            raise InvalidValue(
                "exec_driver_sql takes ? markers and a tuple. For named parameters, use text()."
            )
        names, rows = self._store.raw(statement, parameters)
        self.description = [(name, None, None, None, None, None, None) for name in names] or None
        self._rows = iter(rows)

    def executemany(self, statement: str, parameter_sets: Iterable[Any]) -> None:
        for done, parameters in enumerate(parameter_sets):
            try:
                self.execute(statement, parameters)
            except Exception as error:
                error.add_note(f"This was parameter set {done + 1}. Those before it took effect.")
                raise

    def fetchone(self) -> Sequence[Any] | None:
        return next(self._rows, None)

    def fetchmany(self, size: int | None = None) -> list[Sequence[Any]]:
        return list(islice(self._rows, self.arraysize if size is None else size))

    def fetchall(self) -> list[Sequence[Any]]:
        return list(self._rows)

    def close(self) -> None:
        self._rows = iter(())
