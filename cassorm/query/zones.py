"""Naive and aware times have no order between them, so comparing the two must fail, not find nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

from cassorm.exc import InvalidValue
from cassorm.protocol.steps import Steps
from cassorm.query.conditions import Condition, Either, Span, Within, all_of, any_of
from cassorm.query.planner import Search
from cassorm.store.requests import Row
from cassorm.values.ordering import other_kind_of_time

LookUp = Callable[[Search], Steps[list[Row]]]


def check_kinds(search: Search, look_up: LookUp) -> Steps[None]:
    """Run this once a search has found nothing. Only the stored values tell which kind a field has."""
    parts = search.where.parts()
    for part in parts:
        if (other := _for_other_kind(part)) is not None:
            where = all_of([other if each is part else each for each in parts])
            for row in (yield from look_up(Search(search.mapper, where, limit=1, may_scan=True))):
                raise _incomparable(other, row)


def check_branches(search: Search, look_up: LookUp) -> Steps[None]:
    """Run this before a search. One branch of an `or_` can find nothing while the others hide that."""
    groups: dict[tuple[str, Span], tuple[Within, list[tuple[list[Condition], Condition]]]] = {}
    for context, part, other in _branch_ranges(search.where.parts(), ()):
        groups.setdefault((other.term.label, other.spans[0]), (other, []))[1].append((context, part))

    def first_of(branches: Iterable[list[Condition]]) -> Steps[list[Row]]:
        return look_up(Search(search.mapper, any_of(map(all_of, branches)), limit=1, may_scan=True))

    for other, ranges in groups.values():
        contexts = dict.fromkeys(tuple(context) for context, _ in ranges)
        for row in (yield from first_of([*context, other] for context in contexts)):
            if not (yield from first_of([*context, part] for context, part in ranges)):
                raise _incomparable(other, row)


def _branch_ranges(
    parts: Sequence[Condition], around: Sequence[Condition]
) -> Iterator[tuple[list[Condition], Condition, Within]]:
    """Each range of times within an `or_`, after the plain conditions that must hold with it."""
    for either in parts:
        if isinstance(either, Either):
            outer = [*around, *(each for each in parts if not isinstance(each, Either))]
            for branch in either.conditions:
                inner = branch.parts()
                for part in inner:
                    if (other := _for_other_kind(part)) is not None:
                        beside = [each for each in inner if each is not part and not isinstance(each, Either)]
                        yield [*outer, *beside], part, other
                yield from _branch_ranges(inner, outer)


def _for_other_kind(part: Condition) -> Within | None:
    if not isinstance(part, Within) or part.term.kind not in ("datetime", "time") or not part.spans:
        return None
    other = other_kind_of_time(part.spans[0][0])
    return other and Within(part.term, [other])


def _incomparable(part: Within, row: Row) -> InvalidValue:
    naive = part.term.value(row).tzinfo is None
    held, given, wanted = ("naive", "an aware", "without") if naive else ("aware", "a naive", "with")
    return InvalidValue(
        f"{part.term.label} holds {held} times, which cannot be compared with {given} one. "
        f"Give a time {wanted} a zone."
    )
