"""Run the protocol's deferred work off the caller's path, many tasks to a request."""

from __future__ import annotations

import logging
import threading
from collections.abc import Sequence
from typing import Any

from cassorm.protocol.client import WAVE_SIZE
from cassorm.protocol.steps import Pause, Steps, gather
from cassorm.store.requests import ReadRows, Request, Store, Write

_log = logging.getLogger("cassorm")

_LINGER = 0.005
"""Seconds for which tasks collect, so that the tidying after many commits shares one batch."""

_IDLE_ROUNDS = 10
_MAX_WAITING = 20_000


class Background:
    """Deferred work may be lost: readers finish what matters. So a failure is only logged.

    The thread is no daemon, so that a process finishes its work as it exits; it ends when idle.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiting: list[Steps[Any]] = []
        self._lock = threading.Lock()
        self._working = threading.Lock()
        self._hurry = threading.Event()
        self._thread: threading.Thread | None = None

    def defer(self, task: Steps[Any]) -> None:
        if len(self._waiting) < _MAX_WAITING:
            self._waiting.append(task)
        # A generator that the collector closes can defer from anywhere, even from under this lock.
        if self._thread is None and self._lock.acquire(blocking=False):
            try:
                if self._thread is None:
                    thread = self._thread = threading.Thread(target=self._serve, name="cassorm", daemon=False)
                    thread.start()
            except RuntimeError:  # the interpreter is exiting
                self._thread = None
            finally:
                self._lock.release()

    def drain(self, persist: bool = True) -> None:
        """Do all the waiting work now. Unless `persist`, a task that would have to wait is given up."""
        if not persist:
            self._hurry.set()
        with self._working:
            while self._waiting:
                self._work()
            self._hurry.clear()

    def _serve(self) -> None:
        idle = 0
        while True:
            self._hurry.wait(_LINGER)
            idle = 0 if self._waiting else idle + 1
            with self._working:
                self._work()
            if idle >= _IDLE_ROUNDS:
                self._thread = None
                # A task that came just now may have seen the thread still there.
                return self.drain()

    def _work(self) -> None:
        tasks = self._waiting[:]
        del self._waiting[: len(tasks)]
        steps = gather([regardless(task) for task in tasks])
        replies: Any = None
        try:
            while True:
                step = steps.send(replies)
                if not isinstance(step, Pause):
                    replies = self._execute(step)
                elif self._hurry.wait(step.seconds) or not threading.main_thread().is_alive():
                    return
                else:
                    replies = None
        except StopIteration:
            pass

    def _execute(self, wave: Sequence[Request]) -> list[Any]:
        """All the writes of the wave go as a few requests, and so do all its reads of rows."""
        merged: list[Request] = []
        shared: dict[type, tuple[int, list[Any]]] = {}  # the request of each kind that still has room
        positions = []
        for request in wave:
            if not isinstance(request, Write | ReadRows):
                positions.append(len(merged))
                merged.append(request)
                continue
            position, items = shared.get(type(request), (0, []))
            if not 0 < len(items) < WAVE_SIZE:
                position, items = shared[type(request)] = len(merged), []
                merged.append(Write(items) if isinstance(request, Write) else ReadRows(items, True))
            items += request.mutations if isinstance(request, Write) else request.keys
            positions.append(position)
        replies = self._store.execute(merged)
        return [share_of(request, replies[at]) for request, at in zip(wave, positions, strict=True)]


def share_of(request: Request, reply: Any) -> Any:
    """One request's part of the reply to several that went as one."""
    if type(request) is ReadRows and type(reply) is dict:
        return {key: reply[key] for key in request.keys if key in reply}
    return reply


def regardless(task: Steps[Any]) -> Steps[None]:
    """Tidying whose failure is only logged."""
    try:
        yield from task
    except Exception as error:
        _log.info("Tidying up after a commit was left to later readers: %s", error)
