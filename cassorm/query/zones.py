"""Naive and aware times have no order between them, so comparing the two must fail, not find nothing."""

from __future__ import annotations

from collections.abc import Callable

from cassorm.exc import InvalidValue
from cassorm.protocol.steps import Steps
from cassorm.query.conditions import Within, all_of
from cassorm.query.planner import Search
from cassorm.store.requests import Row
from cassorm.values.ordering import other_kind_of_time


def check_kinds(search: Search, look_up: Callable[[Search], Steps[list[Row]]]) -> Steps[None]:
    """Run this once a search has found nothing. Only the stored values tell which kind a field has."""
    parts = search.where.parts()
    for part in parts:
        if not isinstance(part, Within) or part.term.kind not in ("datetime", "time") or not part.spans:
            continue
        if (other := other_kind_of_time(part.spans[0][0])) is None:
            continue
        where = all_of([Within(part.term, [other]) if each is part else each for each in parts])
        for row in (yield from look_up(Search(search.mapper, where, limit=1, may_scan=True))):
            naive = part.term.value(row).tzinfo is None
            held, given, wanted = ("naive", "an aware", "without") if naive else ("aware", "a naive", "with")
            raise InvalidValue(
                f"{part.term.label} holds {held} times, which cannot be compared with {given} one. "
                f"Give a time {wanted} a zone."
            )
