"""Drive steps on an event loop, and let the reads of concurrent tasks share a request."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
from asyncio import AbstractEventLoop, Future
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from cassorm.engine.background import share_of
from cassorm.engine.database import Database
from cassorm.exc import CommitUnknown
from cassorm.protocol.client import WAVE_SIZE
from cassorm.protocol.steps import Pause, Steps
from cassorm.store.requests import NoReply, ReadRows, Request, Store

T = TypeVar("T")


class _Reads:
    """The reads that have come in one turn of a loop."""

    __slots__ = ("keys", "waiting")

    def __init__(self) -> None:
        self.keys: list[Any] = []
        self.waiting: list[tuple[ReadRows, Future[list[Any]]]] = []


class Runner:
    """It belongs to no loop, so one engine serves any number of them."""

    def __init__(self, database: Database, store: Store) -> None:
        self._database, self._store = database, store
        self._collecting: dict[AbstractEventLoop, _Reads] = {}

    async def run(self, steps: Steps[T]) -> T:
        loop = asyncio.get_running_loop()
        steps = self._database.echoing(steps)
        try:
            step = steps.send(None)
            while True:
                if isinstance(step, Pause):
                    await asyncio.sleep(step.seconds)
                    step = steps.send(None)
                else:
                    step = steps.send(await self._send(loop, step))
        except StopIteration as finished:
            result: T = finished.value
            return result
        except CommitUnknown as unknown:
            if (resolving := unknown.resolver) and not inspect.iscoroutinefunction(resolving):

                async def resolve() -> bool:
                    return bool(await self.run(resolving()))

                unknown.resolver = resolve
            raise
        finally:
            steps.close()  # a cancelled commit leaves its ending to the engine's background thread

    def _send(self, loop: AbstractEventLoop, wave: Sequence[Request]) -> Future[list[Any]]:
        future: Future[list[Any]] = loop.create_future()
        if len(wave) == 1 and type(read := wave[0]) is ReadRows and not read.intent_times:
            reads = self._collecting.get(loop)
            if reads is None or len(reads.keys) + len(read.keys) > WAVE_SIZE:
                reads = self._collecting[loop] = _Reads()
                loop.call_soon(self._send_reads, loop, reads)
            reads.keys += read.keys
            reads.waiting.append((read, future))
        else:
            self._submit(loop, wave, _settle, future)
        return future

    def _send_reads(self, loop: AbstractEventLoop, reads: _Reads) -> None:
        if self._collecting.get(loop) is reads:
            del self._collecting[loop]
        try:
            if len(reads.waiting) == 1:
                read, future = reads.waiting[0]
                self._submit(loop, (read,), _settle, future)
            else:
                self._submit(loop, (ReadRows(list(dict.fromkeys(reads.keys))),), self._share_out, reads)
        except Exception as error:  # no thread could be started, say; nobody must wait for ever
            for _, future in reads.waiting:
                _settle(future, [error])

    def _share_out(self, reads: _Reads, replies: list[Any]) -> None:
        (rows,) = replies
        for read, future in reads.waiting:
            if future.cancelled():
                continue
            if isinstance(rows, dict | NoReply):
                future.set_result([share_of(read, rows)])
            else:  # the fault may lie with one task's row, and each task needs an error of its own
                self._submit(future.get_loop(), (read,), _settle, future)

    def _submit(
        self, loop: AbstractEventLoop, wave: Sequence[Request], then: Callable[[T, list[Any]], None], to: T
    ) -> None:
        def done(replies: list[Any]) -> None:
            with contextlib.suppress(RuntimeError):  # the loop has closed, so nobody waits
                loop.call_soon_threadsafe(then, to, replies)

        self._store.submit(wave, done)


def _settle(future: Future[list[Any]], replies: list[Any]) -> None:
    if not future.cancelled():
        future.set_result(replies)
