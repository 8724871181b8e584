"""One process's standing in the protocol: its clocks, its randomness, and how it repeats requests."""

from __future__ import annotations

import random
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from cassorm.exc import Unavailable
from cassorm.protocol.catalog.cache import Catalog
from cassorm.protocol.steps import Pause, Steps, chunks
from cassorm.store.requests import Key, Mutation, NoReply, Request, Write

if TYPE_CHECKING:
    from cassorm.protocol.commits.joint import JointAttempt

WAVE_SIZE = 2000
"""Rows or mutations in one wave, so that `timeout` bounds a step of a large job and not the whole."""


class Client:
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
        self.unapplied: WeakValueDictionary[Key, JointAttempt] = WeakValueDictionary()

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

    def ask(self, request: Request) -> Steps[Any]:
        """The reply to a request that is safe to repeat."""
        started = self.monotonic()
        (reply,) = yield (request,)
        if isinstance(reply, Exception):
            (reply,) = yield from self.ask_again((request,), [reply], started)
            if isinstance(reply, Exception):
                raise reply
        return reply

    def ask_all(self, wave: Sequence[Request], *, expected: Any = ()) -> Steps[list[Any]]:
        """The replies to requests that are safe to repeat; errors of an `expected` class stay in place."""
        started = self.monotonic()
        replies = yield from self.ask_again(wave, (yield wave), started)
        for reply in replies:
            if isinstance(reply, Exception) and not isinstance(reply, expected):
                raise reply
        return replies

    def ask_again(self, wave: Sequence[Request], replies: list[Any], started: float) -> Steps[list[Any]]:
        backoff = None
        while failed := [at for at, reply in enumerate(replies) if isinstance(reply, NoReply)]:
            backoff = backoff or Backoff(self, started)
            yield from backoff.wait(replies[failed[0]])
            for at, reply in zip(failed, (yield [wave[at] for at in failed]), strict=True):
                replies[at] = reply
        return replies

    def write(self, mutations: Sequence[Mutation]) -> Steps[None]:
        for chunk in chunks(mutations, WAVE_SIZE):
            yield from self.ask(Write(chunk))

    def write_later(self, mutations: Sequence[Mutation]) -> None:
        if mutations:
            self.defer(self.write(mutations))

    def backoff(self) -> Backoff:
        return Backoff(self, self.monotonic())


class Backoff:
    """Jittered, growing pauses between tries, for `timeout` seconds."""

    def __init__(self, client: Client, started: float) -> None:
        self._client = client
        self._deadline = started + client.timeout
        self._longest = 0.002

    @property
    def expired(self) -> bool:
        return self._client.monotonic() >= self._deadline

    def pause(self, at_most: float = 0.25) -> Pause:
        self._longest = min(self._longest * 2, at_most)
        return Pause(self._client.rng.uniform(self._longest / 4, self._longest))

    def wait(self, cause: object) -> Steps[None]:
        """Pause before the next try, or raise `Unavailable` if the time is up."""
        if self.expired:
            raise Unavailable(
                f"No answer within {self._client.timeout:g} s: {str(cause).rstrip('.')}. Nothing was stored. "
                "Check that the store is running and can be reached, or raise the `timeout` option."
            )
        yield self.pause()
