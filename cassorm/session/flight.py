"""Leave steps with one wave in flight, so that the caller can work while the store does."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

from cassorm.engine.database import Database
from cassorm.protocol.steps import Pause, Steps
from cassorm.store.requests import Request

Wave = Sequence[Request]


class Flight:
    """The caller waits for `answered` in its own way, blocking or not, and then runs `land`.

    The steps hear the replies at once, on the store's thread, since the protocol judges a write by when it
    was answered. They yield an empty wave before whatever is for the caller's thread alone.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._steps: Steps[Any] | None = None
        self._next: Wave | Pause | BaseException = ()
        self.answered: Future[None] = Future()
        self.answered.set_result(None)

    @property
    def is_under_way(self) -> bool:
        return self._steps is not None

    def start(self, steps: Steps[Any], may_leave: Callable[[Wave], bool] | None) -> Steps[None]:
        """Run steps to their end, or until they have sent a wave that may be left."""
        self._advance(steps, None)
        yield from self._run(steps, may_leave)

    def land(self) -> Steps[None]:
        """Run the rest of the steps that were left, if any were."""
        steps, self._steps = self._steps, None
        if steps is not None:
            yield from self._run(steps, None)

    def _advance(self, steps: Steps[Any], replies: list[Any] | None) -> None:
        try:
            self._next = steps.send(replies)
        except BaseException as end:
            self._next = end

    def _run(self, steps: Steps[Any], may_leave: Callable[[Wave], bool] | None) -> Steps[None]:
        while not isinstance(step := self._next, BaseException):
            if may_leave and not isinstance(step, Pause) and may_leave(step):
                return self._send(steps, step)
            try:
                replies = (yield step) if step else []
            except GeneratorExit:
                steps.close()
                raise
            self._advance(steps, replies)
        if not isinstance(step, StopIteration):
            raise step

    def _send(self, steps: Steps[Any], wave: Wave) -> None:
        answered: Future[None] = Future()
        answered.set_running_or_notify_cancel()  # so that a waiter's cancellation leaves it alone

        def done(replies: list[Any]) -> None:
            self._advance(steps, replies)
            answered.set_result(None)

        self._database.echo(wave)
        self._database.store.submit(wave, done)
        self.answered, self._steps = answered, steps
