"""`await entity.awaitable_attrs.name`: the lazy load under asyncio."""

from __future__ import annotations

from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any

from cassorm.model.state import state_of

if TYPE_CHECKING:
    from cassorm.model.entity import Entity


class AwaitableAttrs:
    __slots__ = ("__entity",)

    def __init__(self, entity: Entity) -> None:
        self.__entity = entity

    def __getattr__(self, name: str) -> Coroutine[Any, Any, Any]:
        if name.startswith("__"):  # a probe for some protocol
            raise AttributeError(name)
        return _read(self.__entity, name)


async def _read(entity: Entity, name: str) -> Any:
    if (owner := state_of(entity).owner) is not None:
        await owner.load_awaited(entity, name)
    return getattr(entity, name)
