"""`AsyncEngine`, its raw connections, and the awaited `create_all` and `drop_all`."""

from __future__ import annotations

import asyncio
import copy
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Self

from sqlalchemy import URL, Connection, CursorResult, Engine, Executable
from sqlalchemy.exc import ArgumentError

from cassorm.asyncio.runner import Runner
from cassorm.engine.dialect import create_engine, database_of
from cassorm.engine.schema import create_steps, drop_steps
from cassorm.model.declaring.habits import Absent
from cassorm.model.entity import Entity

_CREATING = "For the tables, `await cassorm.asyncio.create_all(engine)`."


def create_async_engine(url: str | URL, **options: Any) -> AsyncEngine:
    """As `cassorm.create_engine`, with the same URLs and options. It connects on first use."""
    return AsyncEngine(create_engine(url, **options))


class AsyncEngine:
    """An engine for asyncio. `sync_engine` is the same store and connections, for blocking code."""

    def __init__(self, sync_engine: Engine) -> None:
        database = database_of(sync_engine)
        self.sync_engine = sync_engine
        self._runner = Runner(database, database.store)

    def __repr__(self) -> str:
        return f"Async{self.sync_engine!r}"

    @property
    def url(self) -> URL:
        """The store's URL."""
        return self.sync_engine.url

    @property
    def echo(self) -> Any:
        """Whether gets, statements and commits are logged."""
        return self.sync_engine.echo

    @echo.setter
    def echo(self, echo: Any) -> None:
        self.sync_engine.echo = echo

    def execution_options(self, **options: Any) -> Self:
        """The same engine with other options, such as `isolation_level`."""
        engine = copy.copy(self)
        engine.sync_engine = self.sync_engine.execution_options(**options)
        return engine

    def connect(self) -> AsyncConnection:
        """An `async with` block that gives an `AsyncConnection`."""
        return AsyncConnection(self.sync_engine)

    if not TYPE_CHECKING:  # checkers should go on reporting its use
        begin = Absent(f"Raw statements have no transaction. Use connect(), or an AsyncSession. {_CREATING}")

    async def dispose(self, close: bool = True) -> None:
        """Finish background work and close the connections. The next use opens them again."""
        await asyncio.to_thread(self.sync_engine.dispose, close)


class AsyncConnection:
    """Runs raw statements, each of which commits by itself, on the loop's default executor."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        """The engine owns the real connections."""

    async def execute(self, statement: Executable, parameters: Any = None) -> CursorResult[Any]:
        """Run a `text()` statement, whose parameters are written `:name`."""
        return await asyncio.to_thread(self._call, Connection.execute, statement, parameters)

    async def exec_driver_sql(self, statement: str, parameters: Any = None) -> CursorResult[Any]:
        """Run a string, whose parameters are written `?`."""
        return await asyncio.to_thread(self._call, Connection.exec_driver_sql, statement, parameters)

    async def scalar(self, statement: Executable, parameters: Any = None) -> Any:
        """As `execute`, giving the first column of the first row, or None."""
        return (await self.execute(statement, parameters)).scalar()

    if not TYPE_CHECKING:
        run_sync = Absent(f"Only an AsyncSession has run_sync(). {_CREATING}")

    def _call(self, method: Callable[..., CursorResult[Any]], *arguments: Any) -> CursorResult[Any]:
        with self._engine.connect() as connection:  # the result has all its rows already
            return method(connection, *arguments)


def sync_engine_of(engine: AsyncEngine) -> Engine:
    if not isinstance(engine, AsyncEngine):
        raise ArgumentError(
            f"cassorm.asyncio needs an AsyncEngine of its own, not {type(engine).__name__}. "
            "Use cassorm.asyncio.create_async_engine(url)."
        )
    return engine.sync_engine


async def create_all(engine: AsyncEngine, entities: Iterable[type[Entity]] | None = None) -> None:
    """As `cassorm.create_all`."""
    database = database_of(sync_engine_of(engine))
    await engine._runner.run(create_steps(database, entities))


async def drop_all(engine: AsyncEngine) -> None:
    """As `cassorm.drop_all`."""
    database = database_of(sync_engine_of(engine))
    await asyncio.to_thread(database.background.drain, persist=False)
    await engine._runner.run(drop_steps(database))
