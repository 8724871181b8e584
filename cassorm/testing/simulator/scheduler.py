"""Simulated time. Everything that takes time is a generator that yields how many seconds to wait."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Generator
from heapq import heappop, heappush
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")

Procedure: TypeAlias = Generator[float, None, T]
Note: TypeAlias = tuple[float, str, tuple[object, ...]]

EPOCH = 1_800_000_000.0
"""The true wall-clock time at which a simulation starts."""


class Livelock(AssertionError):
    """The simulation did not come to rest."""


class Scheduler:
    def __init__(self) -> None:
        self.now = 0.0
        self.notes: list[Note] = []
        self._due: list[tuple[float, int, Procedure[Any]]] = []
        self._order = itertools.count()

    def note(self, who: str, *what: object) -> None:
        """Add a line to the transcript. It is put into words only if someone asks."""
        self.notes.append((self.now, who, what))

    def spawn(self, procedure: Procedure[Any], delay: float = 0.0) -> None:
        heappush(self._due, (self.now + delay, next(self._order), procedure))

    def call_later(self, delay: float, function: Callable[..., object], *arguments: object) -> None:
        self.spawn(_call(function, arguments), delay)

    def run(self, most_events: int) -> None:
        due, order = self._due, self._order
        for _ in range(most_events):
            if not due:
                return
            self.now, _, procedure = heappop(due)
            delay = next(procedure, None)
            if delay is not None:
                heappush(due, (self.now + delay, next(order), procedure))
        if due:
            raise Livelock(f"Still busy after {most_events:,} events and {self.now:.1f} simulated seconds.")


def _call(function: Callable[..., object], arguments: tuple[object, ...]) -> Procedure[None]:
    function(*arguments)
    yield from ()
