"""What can go wrong and how often, and the draws that decide when it does."""

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import TypeVar

import attrs

T = TypeVar("T")

_HOP = 0.001
_SHORTEST_STALL, _LONGEST_STALL = 0.004, 20.0


@attrs.frozen(kw_only=True)
class Faults:
    """Each is a chance from 0 to 1. The defaults are a healthy cluster, whose requests still interleave."""

    tear: float = 0.2  # time passes between two replicas' parts in one request
    slow: float = 0.05  # a message takes as long as a few commits

    stall: float = 0.0  # a message or a client stands still, for up to 20 s
    crash: float = 0.0  # a process dies, having sent some part of a wave
    cancel: float = 0.0  # a task is cancelled in a wave, and its process lives on
    cut_off: float = 0.0  # a process reaches nothing for a while
    late_work: float = 0.0  # deferred work runs late
    lost_work: float = 0.0  # or never

    dropped: float = 0.0  # a request never arrives
    delayed: float = 0.0  # a request is given up on, and lands later
    lost_reply: float = 0.0
    repeated: float = 0.0  # a plain write lands again later

    partial: float = 0.0  # a write, a repair or a phase of Paxos stops short of a quorum
    missed: float = 0.0  # the third replica gets a write late, or never
    lopsided: float = 0.0  # one replica is the first to get a write, and is left out of a read
    outage: float = 0.0  # one replica goes down, and the one that was down comes back
    rival: float = 0.0  # another round of Paxos starts between a proposal and its commit

    client_skew: float = 0.0  # a process's clock is wrong, by up to hours
    server_skew: float = 0.0  # a node's clock is behind, so that its ballots step by one microsecond

    @classmethod
    def draw(cls, rng: random.Random) -> Faults:
        """A mixture that leaves about half of the faults out, since some of them hide others."""
        rates = {}
        for name, highest in _HIGHEST.items():
            roll = rng.random()
            rates[name] = 0.0 if roll < 0.5 else highest / 3 if roll < 0.75 else highest
        return cls(**rates)


_HIGHEST = {
    "tear": 0.5,
    "slow": 0.2,
    "stall": 0.05,
    "crash": 0.03,
    "cancel": 0.02,
    "cut_off": 0.02,
    "late_work": 0.8,
    "lost_work": 0.6,
    "dropped": 0.08,
    "delayed": 0.12,
    "lost_reply": 0.15,
    "repeated": 0.3,
    "partial": 0.25,
    "missed": 0.9,
    "lopsided": 0.9,
    "outage": 0.05,
    "rival": 0.4,
    "client_skew": 0.9,
    "server_skew": 1.0,
}


class Dice:
    """The lowest roll is always the uneventful one, so a generator that shrinks its rolls sheds faults."""

    def __init__(self, rng: random.Random, faults: Faults) -> None:
        self.roll = rng.random
        self.faults = faults

    def happens(self, chance: float) -> bool:
        return chance > 0 and self.roll() + chance >= 1

    def pick(self, choices: Sequence[T]) -> T:
        return choices[int(self.roll() * len(choices)) % len(choices)]

    def either_way(self, items: Sequence[T]) -> Sequence[T]:
        return items[::-1] if len(items) > 1 and self.roll() > 0.5 else items

    def lag(self) -> float:
        """The seconds that one message takes."""
        roll, faults = self.roll(), self.faults
        if roll + faults.stall + faults.slow <= 1:
            return _HOP * (0.2 + roll)
        return self.long() if roll + faults.stall > 1 else _HOP * (3 + 40 * self.roll())

    def long(self) -> float:
        """Mostly the time of a few commits, and now and then more than any timeout."""
        return float(_SHORTEST_STALL * (_LONGEST_STALL / _SHORTEST_STALL) ** (self.roll() ** 2.5))
