"""Three replicas, and quorum reads and writes of one partition on them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import permutations

from cassorm.store.requests import NoReply
from cassorm.testing.simulator.cells import EMPTY, Address, Partition
from cassorm.testing.simulator.faults import Dice
from cassorm.testing.simulator.scheduler import Procedure, Scheduler

QUORUM = 2


class Replica:
    def __init__(self, name: str) -> None:
        self.name = name
        self.data: dict[Address, Partition] = {}

    def get(self, address: Address, now: float) -> Partition:
        found = self.data.get(address, EMPTY)
        if found.soonest <= now:
            found = self.data[address] = found.expired(now)
        return found

    def apply(self, address: Address, update: Partition) -> None:
        self.data[address] = update.over(self.data.get(address, EMPTY))


class Cluster:
    def __init__(self, scheduler: Scheduler, dice: Dice) -> None:
        self.scheduler, self.dice = scheduler, dice
        self.replicas = [Replica(name) for name in ("r1", "r2", "r3")]
        self.down: Replica | None = None
        self._orders = list(permutations(self.replicas))

    def take_down(self, replica: Replica | None) -> None:
        """At most one replica is down at a time. It keeps its data."""
        self.down = replica
        self._orders = [order for order in permutations(self.replicas) if replica not in order[:QUORUM]]
        self.scheduler.note("cluster", f"{replica.name} is down" if replica else "all replicas are up")

    def order(self, *, reading: bool = False) -> tuple[Replica, ...]:
        """The replicas, in the order in which one message reaches them."""
        dice, orders = self.dice, self._orders
        if self.down is None and dice.happens(dice.faults.lopsided):
            orders = [order for order in orders if order[-1 if reading else 0] is self.replicas[0]]
        return dice.pick(orders)

    def read(
        self, address: Address, asked: Callable[[Partition], Partition] | None = None
    ) -> Procedure[Partition]:
        """Merge two answers. What was `asked` for is on both replicas before it is returned."""
        dice = self.dice
        tear = dice.faults.tear
        first, second, _ = self.order(reading=True)
        if dice.happens(tear):
            yield dice.lag()
        early = first.get(address, self.scheduler.now)
        if dice.happens(tear):
            yield dice.lag()
            if first.data.get(address, EMPTY) is not early:
                self.scheduler.note("cluster", "torn read of", address, f"by {first.name}, {second.name}")
        late = second.get(address, self.scheduler.now)
        merged = early if early is late else early.over(late)
        if asked:
            merged = asked(merged)
        if early is late:
            return merged
        for replica, answer in ((first, early), (second, late)):
            if merged.over(answer) is not answer:
                if dice.happens(tear):
                    yield dice.lag()
                if dice.happens(dice.faults.partial / 2):
                    raise NoReply("a read repair timed out")
                self.scheduler.note("cluster", "read repair of", address, "on", replica.name)
                replica.apply(address, merged)
        return merged

    def spread(self, deliver: Callable[[Replica], object], reach: int, *what: object) -> Procedure[None]:
        """Send a message to all replicas, and wait for `reach` of them. The others may get it any time."""
        dice = self.dice
        order = self.order()
        for replica in order[:reach]:
            if dice.happens(dice.faults.tear):
                yield dice.lag()
            deliver(replica)
        if reach < QUORUM:
            self.scheduler.note("cluster", *what, "reaches", f"only {order[0].name}" if reach else "nobody")
        for replica in order[reach:]:
            if reach == QUORUM and replica is not self.down and not dice.happens(dice.faults.missed):
                deliver(replica)
            elif dice.happens(0.3):
                self.scheduler.call_later(dice.long(), self._deliver_late, deliver, replica, what)

    def _deliver_late(
        self, deliver: Callable[[Replica], object], replica: Replica, what: tuple[object, ...]
    ) -> None:
        self.scheduler.note("cluster", *what, "reaches", replica.name, "late")
        deliver(replica)

    def addresses(self, table: str) -> list[Address]:
        return sorted({at for replica in self.replicas for at in replica.data if at[0] == table}, key=repr)

    def contents(self) -> dict[Address, Partition]:
        """All that any replica holds."""
        merged = dict(self.replicas[0].data)
        for replica in self.replicas[1:]:
            for address, partition in replica.data.items():
                if (known := merged.get(address, EMPTY)) is not partition:
                    merged[address] = partition.over(known)
        now = self.scheduler.now
        return merged | {at: found.expired(now) for at, found in merged.items() if found.soonest <= now}

    def restore(self, contents: Mapping[Address, Partition]) -> None:
        for replica in self.replicas:
            replica.data = dict(contents)

    def expire(self, table: str) -> None:
        """Every time to live in the table runs out."""
        for replica in self.replicas:
            replica.data |= {at: found.expired() for at, found in replica.data.items() if at[0] == table}
