"""cassorm for asyncio: the same engines, sessions and recipes, awaited."""

from cassorm.asyncio.engine import AsyncConnection, AsyncEngine, create_all, create_async_engine, drop_all
from cassorm.asyncio.recipes import UniquenessConstraint, bulk_load
from cassorm.asyncio.result import AsyncResult, AsyncScalarResult
from cassorm.asyncio.session import AsyncSession, async_sessionmaker

__all__ = [
    "AsyncConnection",
    "AsyncEngine",
    "AsyncResult",
    "AsyncScalarResult",
    "AsyncSession",
    "UniquenessConstraint",
    "async_sessionmaker",
    "bulk_load",
    "create_all",
    "create_async_engine",
    "drop_all",
]
