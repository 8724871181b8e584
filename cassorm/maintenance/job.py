"""What every pass over the store needs: the models, pages of a table, and rows that may be damaged."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, Literal

from cassorm.engine.background import regardless
from cassorm.exc import CorruptData
from cassorm.maintenance.browsing import browse
from cassorm.maintenance.findings import Finding, Report
from cassorm.model.mapping.mapper import Mapper
from cassorm.protocol.cells import Intent, Meta
from cassorm.protocol.client import Client
from cassorm.protocol.deadlines import living
from cassorm.protocol.layout import constraint_in
from cassorm.protocol.recovery.settle import Contender, new_age, settle
from cassorm.protocol.steps import Steps, gather
from cassorm.protocol.upgrades import upgraded
from cassorm.store.requests import Browse, Key, ReadRows, Row

Progress = Callable[[str, int], None]
"""Told the name of a stage, and how many more items of it are done."""

Table = Literal["entities", "claims", "entries", "records"]

PAGE = 500


class Job:
    def __init__(self, client: Client, mappers: Iterable[Mapper], progress: Progress | None = None) -> None:
        self.mappers = {mapper.type_name: mapper for mapper in mappers}
        self._owners = {name: mapper for mapper in self.mappers.values() for name in mapper.stored_as}
        self.progress: Progress = progress or (lambda stage, count: None)
        self.report = Report()
        # The tidying after each page's commits is done with the page, so that it cannot pile up.
        self._tidying: list[Steps[Any]] = []
        self.client = copy.copy(client)
        self.client.defer = self._tidying.append
        self.catalog = client.catalog

    def tidy(self) -> Steps[None]:
        while self._tidying:
            tasks, self._tidying[:] = self._tidying[:], []
            yield from gather(map(regardless, tasks))

    def browse(self, table: Table, stage: str, visit: Callable[[list[Any]], Steps[None]]) -> Steps[bool]:
        """Visit a whole table, page by page. Tells whether the server gave all of it."""

        def on_page(items: list[Any]) -> Steps[None]:
            yield from visit(items)
            yield from self.tidy()
            self.progress(stage, len(items))

        if not (whole := (yield from browse(self.client, Browse(table, PAGE), on_page))):
            detail = "it has too many tombstones to be read. Compact the table"
            self.report.add(Finding("unexamined partition", table, None, detail))
        return whole

    def states(self, rows: Iterable[Row], *, finish: bool = False) -> Steps[dict[Key, Row]]:
        """The committed states of rows, upgraded. With `finish`, no commit is left undecided.

        A row whose own cells are damaged cannot be settled, and is given as it is. One that has run out is
        left out: whoever still lengthens its life writes all its entries and claims.
        """
        sound: list[Row] = []
        damaged: dict[Key, Row] = {}
        for row in rows:
            if damage_in(row):
                damaged[row.key] = row
            else:
                sound.append(row)
        contender = Contender(new_age(self.client)) if finish else None
        states = (
            living((yield from settle(self.client, sound, contender)), self.client.microseconds()) | damaged
        )
        return {key: self._stepped(row) for key, row in states.items()}

    def _stepped(self, row: Row) -> Row:
        """A row that its upgrade steps do not fit is only given its class's type. Using it raises."""
        if (mapper := self._owners.get(row.type or "")) is None:
            return row
        try:
            return mapper.upgrader.stepped(row)
        except CorruptData:
            return upgraded(row, type=mapper.type_name)

    def read(self, keys: Collection[Key], *, finish: bool = False) -> Steps[dict[Key, Row]]:
        rows = (yield from self.client.ask(ReadRows(list(keys)))) if keys else {}
        return (yield from self.states(rows.values(), finish=finish))

    def by_mapper(self, rows: Iterable[Row]) -> dict[Mapper, list[Row]]:
        groups: dict[Mapper, list[Row]] = {}
        for row in rows:
            if row.type in self.mappers:
                groups.setdefault(self.mappers[row.type], []).append(row)
        return groups

    def holds(self, owner: Row, claim: bytes) -> bool:
        """Whether an entity has the value of a claim. One that cannot be judged has it."""
        id, mapper = constraint_in(claim), self.mappers.get(owner.type or "")
        if mapper is None:
            known = self.catalog.types.get(owner.type or "", {})
            return id in known and not known[id].dropped
        try:
            return any(each.claim_of(owner) == claim for each in mapper.layout.constraints if each.id == id)
        except CorruptData:
            return True

    def stale_among(self, claims: Sequence[Row]) -> Steps[list[Row]]:
        """Of claims read just now, those whose owners do not have their values."""
        claims = [claim for claim in claims if not damage_in(claim)]
        owners = yield from self.read({claim.owner for claim in claims if claim.owner})
        return [
            claim
            for claim in claims
            if not (owner := owners.get(claim.owner or ""))
            or not (damage_in(owner) or self.holds(owner, claim.key))
        ]


def damage_in(row: Row) -> CorruptData | None:
    """What is wrong with the protocol's own cells."""
    try:
        Meta.of(row)
        if row.intent is not None:
            Intent.of(row).intended(row.key)
    except CorruptData as error:
        return error
    return None
