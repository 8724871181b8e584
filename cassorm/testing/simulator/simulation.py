"""One run: a cluster, its clients, and the clock and dice that they share."""

from __future__ import annotations

import math
import random

from cassorm.store.requests import RECORD_TTL
from cassorm.testing.simulator.cells import RECORDS
from cassorm.testing.simulator.cluster import Cluster
from cassorm.testing.simulator.coordinator import Coordinator
from cassorm.testing.simulator.faults import Dice, Faults
from cassorm.testing.simulator.paxos import Paxos
from cassorm.testing.simulator.processes import Process
from cassorm.testing.simulator.scheduler import Scheduler
from cassorm.testing.simulator.transcript import render


class Simulation:
    """Add processes, start `Steps` on them, and `run`. The Paxos variant, 1 or 2, is drawn unless given."""

    def __init__(
        self, rng: random.Random, faults: Faults | None = None, *, paxos_variant: int | None = None
    ) -> None:
        self.scheduler = Scheduler()
        self.dice = Dice(rng, faults or Faults())
        self.cluster = Cluster(self.scheduler, self.dice)
        self.paxos = Paxos(self.cluster, paxos_variant or self.dice.pick((1, 2)))
        self.coordinator = Coordinator(self.cluster, self.paxos)
        self.processes: list[Process] = []
        self.scheduler.note("cluster", f"runs Paxos v{self.paxos.variant} with", self.dice.faults)

    def process(self, name: str, *, timeout: float = 10.0, mortal: bool = True) -> Process:
        """Each needs a name of its own."""
        self.processes.append(Process(name, self.cluster, self.coordinator, timeout, mortal))
        return self.processes[-1]

    def run(self, most_events: int = 100_000) -> None:
        """Until nothing is left to happen. Raises `Livelock` if that takes more events than given."""
        self.scheduler.run(most_events)

    def heal(self) -> None:
        """No more faults. The replicas stay as different as they are."""
        self.dice.faults = Faults(tear=0, slow=0)
        self.cluster.take_down(None)
        for process in self.processes:
            process.cut_off_until = -math.inf

    def converge(self) -> None:
        """Finish or bury every proposal in progress, and bring the replicas level, as repair does."""
        for address in self.paxos.in_progress():
            self.scheduler.spawn(self.paxos.finish(address))
        self.run()
        self.cluster.restore(self.cluster.contents())
        self.scheduler.note("cluster", "is repaired")

    def pass_a_week(self) -> None:
        """Commit records that have a time to live expire. Call it between runs."""
        self.scheduler.now += RECORD_TTL
        self.cluster.expire(RECORDS)
        self.scheduler.note("cluster", "a week has passed")

    def transcript(self) -> str:
        return render(self.scheduler.notes)
