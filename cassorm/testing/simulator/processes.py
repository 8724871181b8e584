"""Client processes: their clocks, their tasks, and what befalls a wave on its way to the cluster and back."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from typing import Any

from cassorm.exc import CassormError
from cassorm.protocol.client import Client
from cassorm.protocol.steps import Pause, Steps
from cassorm.store.requests import NoReply, Request, Write
from cassorm.testing.simulator.cluster import Cluster
from cassorm.testing.simulator.coordinator import Coordinator
from cassorm.testing.simulator.scheduler import EPOCH, Procedure

_SKEWS = (-0.02, 0.02, -10.0, 10.0, -7200.0, 7200.0)


class Process:
    """Its tasks share one `client`, as the threads of a program do. Only a `mortal` one is ever killed."""

    def __init__(
        self, name: str, cluster: Cluster, coordinator: Coordinator, timeout: float, mortal: bool
    ) -> None:
        self.name, self.cluster, self.coordinator, self.mortal = name, cluster, coordinator, mortal
        self.scheduler, self.dice = scheduler, dice = cluster.scheduler, cluster.dice
        self.alive = True
        self.cut_off_until = -math.inf
        self.unanswered = 0
        self.skew = dice.pick(_SKEWS) if dice.happens(dice.faults.client_skew) else 0.0
        if self.skew:
            scheduler.note(name, f"has a clock that is off by {self.skew:+g} s")
        self.client = Client(
            self._defer,
            timeout=timeout,
            wall_clock=lambda: EPOCH + scheduler.now + self.skew,
            monotonic=lambda: scheduler.now,
            # With the name in the seed, processes draw different ids however the rolls are shrunk.
            rng=random.Random(f"{name} {dice.roll()}"),
        )

    def start(self, steps: Steps[Any], name: str | None = None, *, delay: float = 0.0) -> Task:
        task = Task(self, name or self.name, steps)
        self.scheduler.call_later(delay, task.resume, None)
        return task

    def kill(self) -> None:
        """What it has sent goes on."""
        self.alive = False
        self.scheduler.note(self.name, "CRASHES")

    def _defer(self, steps: Steps[Any]) -> None:
        if not self.alive:
            return  # a dead task's `finally`, run whenever Python collects it
        dice = self.dice
        if dice.happens(dice.faults.lost_work):
            self.scheduler.note(self.name, "loses deferred work")
        else:
            delay = dice.long() if dice.happens(dice.faults.late_work) else 0.0
            self.start(steps, f"{self.name}-later", delay=delay)


class Task:
    """Ends with a `result` or with one of cassorm's errors. Any other error ends the simulation."""

    def __init__(self, process: Process, name: str, steps: Steps[Any]) -> None:
        self.name = name
        self.origin: object = None  # passed to the observer with each write that is sent while it is set
        self.done = False
        self.result: Any = None
        self.error: CassormError | None = None
        self._process, self._steps = process, steps
        self._scheduler, self._dice = process.scheduler, process.dice
        self._replies: list[Any] = []
        self._awaited = 0

    def resume(self, replies: list[Any] | None) -> None:
        if not self._process.alive:
            return
        try:
            step = self._steps.send(replies)
        except StopIteration as finished:
            self.done, self.result = True, finished.value
        except CassormError as error:
            self.done, self.error = True, error
            self._scheduler.note(self.name, "ends with", error)
        else:
            if isinstance(step, Pause):
                self._scheduler.call_later(step.seconds, self.resume, None)
            elif step:
                self._send(step)
            else:
                self._scheduler.call_later(0.0, self.resume, [])

    def _send(self, wave: Sequence[Request]) -> None:
        process, dice, faults = self._process, self._dice, self._dice.faults
        self._replies, self._awaited = [None] * len(wave), len(wave)
        if process.mortal and dice.happens(faults.crash):
            process.kill()
            wave = self._some_of(wave)
        elif process.mortal and dice.happens(faults.cancel):
            self._scheduler.note(self.name, "is CANCELLED")
            self._awaited += 1  # so that it is never resumed
            self._steps.close()
        if dice.happens(faults.cut_off):
            process.cut_off_until = self._scheduler.now + dice.pick((0.2, 1.5)) * process.client.timeout
        if dice.happens(faults.outage):
            process.cluster.take_down(dice.pick([None, *process.cluster.replicas]))
        for number, request in enumerate(wave):
            self._scheduler.spawn(self._exchange(number, request, self.origin), dice.lag())

    def _some_of(self, wave: Sequence[Request]) -> list[Request]:
        happens = self._dice.happens
        return [
            Write([each for each in request.mutations if happens(0.5)]) if type(request) is Write else request
            for request in wave
            if type(request) is Write or happens(0.5)
        ]

    def _exchange(self, number: int, request: Request, origin: object) -> Procedure[None]:
        process, dice, faults = self._process, self._dice, self._dice.faults
        reply: Any
        if self._scheduler.now < process.cut_off_until:
            yield process.client.timeout / 5
            reply = NoReply("the process is cut off", refused=dice.happens(0.5))
        elif dice.happens(faults.dropped):
            reply = NoReply("the request was dropped", refused=dice.happens(0.5))
        elif dice.happens(faults.delayed):
            self._scheduler.spawn(self._stray(request, origin, "(delayed)"), dice.long())
            reply = NoReply("the request is delayed")
        else:
            try:
                reply = yield from process.coordinator.answer(request, origin)
            except NoReply as error:
                reply = error
            if dice.happens(faults.lost_reply):
                reply = NoReply("the reply was lost")
            if type(request) is Write and dice.happens(faults.repeated):
                self._scheduler.spawn(self._stray(request, origin, "(repeated)"), dice.long())
        process.unanswered += type(reply) is NoReply
        self._scheduler.note(self.name, request, "->", dict(reply) if type(reply) is dict else reply)
        if dice.happens(faults.stall):
            yield dice.long()
        self._replies[number] = reply
        self._awaited -= 1
        if not self._awaited:
            self.resume(self._replies)

    def _stray(self, request: Request, origin: object, why: str) -> Procedure[None]:
        """A request that nobody waits for."""
        try:
            reply = yield from self._process.coordinator.answer(request, origin)
        except NoReply as error:
            reply = error
        self._scheduler.note(self.name, why, request, "->", reply)
