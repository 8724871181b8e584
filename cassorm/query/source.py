"""What a query reads: the store, overlaid with one session's pending changes."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Protocol

from cassorm.model.mapping.mapper import Mapper
from cassorm.protocol.reader import Reader
from cassorm.store.requests import Row


class Source(Protocol):
    @property
    def reader(self) -> Reader:
        """Every read goes through it, so that a serializable transaction can repeat them."""

    @property
    def scans(self) -> str:
        """The engine's option: "allow" or "raise"."""

    @property
    def drafts(self) -> Mapping[str, Row | None]:
        """Pending states by key, which hide the stored ones. None is a deletion."""

    def pending(self, mapper: Mapper) -> Iterable[Row]:
        """The drafts of a class and its subclasses."""

    def pending_with(self, mapper: Mapper, name: str, order_keys: Collection[bytes], /) -> Iterable[Row]:
        """Those whose attribute, or an element of it, has one of these order keys. Some may repeat."""

    def pending_within(
        self, mapper: Mapper, name: str, spans: Sequence[tuple[bytes, bytes]], reverse: bool, /
    ) -> Iterable[Row]:
        """The same for ranges of order keys, which are apart and ascend. The rows come by those keys."""
