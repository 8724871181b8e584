"""One process's standing in the protocol: its clocks, its randomness, its names and its catalog."""

from __future__ import annotations

import random
import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol
from weakref import WeakValueDictionary

from cassorm.protocol.catalog.cache import Catalog
from cassorm.protocol.requester import Requester
from cassorm.protocol.steps import Steps, chunks
from cassorm.store.requests import Key, Mutation, Write

WAVE_SIZE = 2000
"""Rows or mutations in one wave, so that `timeout` bounds a step of a large job and not the whole."""


class Unapplied(Protocol):
    """A commit of this process that is stored, but whose intents may still stand."""

    def apply(self) -> Steps[None]: ...


class Client(Requester):
    """`defer` takes work that may happen later, or never. The clocks affect only speed."""

    def __init__(
        self,
        defer: Callable[[Steps[Any]], None],
        *,
        timeout: float = 10.0,
        create_if_missing: bool = False,
        wall_clock: Callable[[], float] = time.time,
        monotonic: Callable[[], float] = time.monotonic,
        rng: random.Random | None = None,
    ) -> None:
        self.defer = defer
        self.timeout = timeout
        self.wall_clock = wall_clock
        self.monotonic = monotonic
        self.rng = rng or random.Random()
        self.catalog = Catalog(self, create_if_missing)
        self.forks = 0
        self.idle_writers: list[bytes] = []
        self._signers: list[tuple[bytes, int]] = []
        # Each is listed for as long as its deferred work lasts.
        self.unapplied: WeakValueDictionary[Key, Unapplied] = WeakValueDictionary()

    def after_fork(self, defer: Callable[[Steps[Any]], None]) -> None:
        self.defer = defer
        self.forks += 1
        self.idle_writers.clear()  # the parent goes on using them
        self._signers.clear()

    def microseconds(self) -> int:
        return int(self.wall_clock() * 1_000_000)

    def take_writer(self) -> bytes:
        """An id that has no write in doubt. Put it back in `idle_writers` once that is true again.

        It ends in a count of its commits, since two from one base get the same tick if the clock is behind.
        """
        try:
            last = self.idle_writers.pop()
        except IndexError:
            return self.rng.randbytes(8) + bytes(4)
        return last[:8] + ((int.from_bytes(last[8:]) + 1) % 2**32).to_bytes(4)

    def sign(self) -> tuple[bytes, int]:
        """A name that no other process has, and a timestamp above all that went with it before."""
        try:
            name, last = self._signers.pop()
        except IndexError:
            name, last = self.rng.randbytes(8), 0
        signature = name, max(last + 1, self.microseconds())
        self._signers.append(signature)
        return signature

    def write(self, mutations: Sequence[Mutation]) -> Steps[None]:
        for chunk in chunks(mutations, WAVE_SIZE):
            yield from self.ask(Write(chunk))

    def write_later(self, mutations: Sequence[Mutation]) -> None:
        if mutations:
            self.defer(self.write(mutations))
