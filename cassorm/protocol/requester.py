"""Repeat requests until they are answered, or the time is up."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from typing import Any

from cassorm.exc import Unavailable
from cassorm.protocol.steps import Pause, Steps
from cassorm.store.requests import NoReply, Request


class Requester:
    """The part of a `Client` on which its catalog depends."""

    defer: Callable[[Steps[Any]], None]
    timeout: float
    monotonic: Callable[[], float]
    rng: random.Random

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

    def backoff(self) -> Backoff:
        return Backoff(self, self.monotonic())


class Backoff:
    """Jittered, growing pauses between tries, for `timeout` seconds."""

    def __init__(self, requester: Requester, started: float) -> None:
        self._requester = requester
        self._deadline = started + requester.timeout
        self._longest = 0.002

    @property
    def expired(self) -> bool:
        return self._requester.monotonic() >= self._deadline

    def pause(self, at_most: float = 0.25) -> Pause:
        self._longest = min(self._longest * 2, at_most)
        return Pause(self._requester.rng.uniform(self._longest / 4, self._longest))

    def wait(self, cause: object) -> Steps[None]:
        """Pause before the next try, or raise `Unavailable` if the time is up."""
        if self.expired:
            raise Unavailable(
                f"No answer within {self._requester.timeout:g} s: {str(cause).rstrip('.')}. "
                "Nothing was stored. Check that the store is running and can be reached, or raise the "
                "`timeout` option."
            )
        yield self.pause()
