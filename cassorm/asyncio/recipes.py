"""The awaited `bulk_load` and `UniquenessConstraint`."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterable, Callable, Iterable

from cassorm.asyncio.engine import AsyncEngine, sync_engine_of
from cassorm.asyncio.runner import Runner
from cassorm.asyncio.session import AsyncSession
from cassorm.engine.dialect import database_of
from cassorm.model.entity import Entity
from cassorm.protocol.steps import Steps
from cassorm.session.bulk import BulkLoad, OnDuplicate
from cassorm.session.uniqueness import UniquenessBase


async def bulk_load(
    engine: AsyncEngine,
    entities: Iterable[Entity] | AsyncIterable[Entity],
    on_duplicate: OnDuplicate = "error",
) -> int:
    """As `cassorm.bulk_load`, also from an async iterable. A cancelled load stops at once."""
    load = BulkLoad(database_of(sync_engine_of(engine)), on_duplicate)

    async def run(steps: Callable[[], Steps[None]]) -> None:
        await asyncio.wrap_future(load.flight.answered)
        await engine._runner.run(steps())

    with load.reporting():
        try:
            if isinstance(entities, AsyncIterable):
                async for entity in entities:
                    if load.add(entity):
                        await run(load.launch)
            else:
                for entity in entities:
                    if load.add(entity):
                        await run(load.launch)
        except Exception:
            await run(load.finish)
            raise
        await run(load.finish)
    return load.stored


class UniquenessConstraint(UniquenessBase):
    """As `cassorm.UniquenessConstraint`, awaited."""

    def __init__(
        self,
        engine: AsyncEngine,
        keys: Iterable[tuple[str, str]],
        *,
        lock_id: str | None = None,
        ttl: float | None = None,
        prefix: str = "_LOCK_",
        consistency: str | int | None = None,
    ) -> None:
        super().__init__(
            sync_engine_of(engine), keys, lock_id=lock_id, ttl=ttl, prefix=prefix, consistency=consistency
        )
        self._runner = Runner(self._database, self._store)

    async def acquire(self) -> None:
        """Raises `NotUnique`, whose `holder` is a lock id, if another has any of the keys."""
        await self._runner.run(self._acquire())

    async def acquire_and_mutate(self, session: AsyncSession) -> None:
        """Commit the session and the claim as one."""
        steps = self._acquire_and_mutate(session, AsyncSession)
        await session._work.wait_for(steps, self._runner)

    async def release(self) -> None:
        """Free those of the keys that this `lock_id` holds."""
        await self._runner.run(self._release())

    async def holders(self) -> dict[tuple[str, str], str | None]:
        """The lock id that holds each key, or None."""
        return await self._runner.run(self._holders())
