"""Conditional writes, as Cassandra's two variants of Paxos carry them out.

Both finish a proposal that they find in progress. Variant 1 stamps it with the new ballot, even if its owner
has committed it meanwhile, and reads its condition with repair. Variant 2 does neither.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable

from cassorm.store.requests import NoReply
from cassorm.testing.simulator.cells import EMPTY, Address, Partition
from cassorm.testing.simulator.cluster import QUORUM, Cluster, Replica
from cassorm.testing.simulator.scheduler import EPOCH, Procedure

_ROUNDS = 12


class Proposal:
    """`cells` gives the update at a timestamp. `on_chosen` is called once, when it can no longer be lost."""

    def __init__(self, cells: Callable[[int], Partition], on_chosen: Callable[[], None]) -> None:
        self.cells, self.on_chosen = cells, on_chosen
        self.first_ballot = 0
        self.chosen = False


class _Acceptor:
    """One replica's Paxos state for one partition. A failed condition proposes None."""

    promised = accepted_ballot = committed_ballot = 0
    accepted: Proposal | None = None
    committed = EMPTY


class Paxos:
    def __init__(self, cluster: Cluster, variant: int) -> None:
        self.variant = variant
        self.replays = 0
        self._cluster, self._scheduler, self._dice = cluster, cluster.scheduler, cluster.dice
        self._acceptors: defaultdict[tuple[Replica, Address], _Acceptor] = defaultdict(_Acceptor)
        dice = self._dice
        self._clocks = {
            replica: EPOCH - (dice.pick((0.01, 60.0)) if dice.happens(dice.faults.server_skew) else 0)
            for replica in cluster.replicas
        }

    def swap(
        self, address: Address, holds: Callable[[Partition], bool], proposal: Proposal | None
    ) -> Procedure[bool]:
        """Whether the condition held, and so the proposal was written. Without one, only finish others'."""
        dice, refused_by = self._dice, 0
        for _ in range(_ROUNDS):
            quorum = self._cluster.order()[:QUORUM]
            acceptors = [self._acceptors[replica, address] for replica in quorum]
            clock = int((self._clocks[quorum[0]] + self._scheduler.now) * 1000) * 1000
            ballot = max(clock, refused_by + 1, acceptors[0].promised + 1)
            current = last = EMPTY
            unfinished, accepted_ballot, committed_ballot = None, 0, 0
            for replica, acceptor in zip(quorum, acceptors, strict=True):
                if dice.happens(dice.faults.tear):
                    yield dice.lag()
                if acceptor.promised >= ballot:
                    refused_by = acceptor.promised
                    break
                acceptor.promised = ballot
                if acceptor.accepted_ballot > accepted_ballot:
                    unfinished, accepted_ballot = acceptor.accepted, acceptor.accepted_ballot
                if acceptor.committed_ballot > committed_ballot:
                    last, committed_ballot = acceptor.committed, acceptor.committed_ballot
                if self.variant == 2:
                    current = replica.get(address, self._cluster.scheduler.now).over(current)
            if refused_by >= ballot:
                yield dice.lag()
                continue
            if unfinished and accepted_ballot > committed_ballot:
                yield dice.lag() if proposal else dice.long()
                self._scheduler.note("paxos", "finishes a proposal in progress on", address)
                if (yield from self._propose(address, ballot, unfinished)):
                    yield from self._commit(address, ballot, unfinished)
                continue
            for replica, acceptor in zip(quorum, acceptors, strict=True):
                if acceptor.committed_ballot < committed_ballot:
                    self._learn(replica, address, committed_ballot, last)
                    current = last.over(current)
            if self.variant == 1:
                current = yield from self._cluster.read(address)
            mine = proposal if holds(current) else None
            if mine:
                mine.first_ballot = ballot
            accepted = yield from self._propose(address, ballot, mine)
            if accepted:
                if mine:
                    if dice.happens(dice.faults.rival):
                        self._scheduler.spawn(self.finish(address))
                        yield dice.lag()
                    yield from self._commit(address, ballot, mine)
                return mine is not None
            if mine and accepted is None:
                raise NoReply("a proposal was accepted by too few")
            yield dice.lag()
        raise NoReply("Paxos met too much contention")

    def finish(self, address: Address) -> Procedure[None]:
        """A round that changes nothing of its own, like a SERIAL read."""
        try:
            yield from self.swap(address, lambda _: False, None)
        except NoReply:
            return

    def in_progress(self) -> list[Address]:
        found = [
            address
            for (_, address), acceptor in self._acceptors.items()
            if acceptor.accepted and acceptor.accepted_ballot > acceptor.committed_ballot
        ]
        return list(dict.fromkeys(found))

    def _propose(self, address: Address, ballot: int, proposal: Proposal | None) -> Procedure[bool | None]:
        """True if a quorum accepted, False if all refused, and None if it may yet go either way."""
        answers: list[bool] = []

        def deliver(replica: Replica) -> None:
            acceptor = self._acceptors[replica, address]
            answers.append(acceptor.promised <= ballot)
            if answers[-1]:
                acceptor.promised = acceptor.accepted_ballot = ballot
                acceptor.accepted = proposal
                if proposal and not proposal.chosen and sum(answers) == QUORUM:
                    proposal.chosen = True
                    proposal.on_chosen()

        yield from self._cluster.spread(deliver, self._reach(), "a proposal for", address)
        if sum(answers) >= QUORUM:
            return True
        return False if answers == [False] * len(self._cluster.replicas) else None

    def _commit(self, address: Address, ballot: int, proposal: Proposal) -> Procedure[None]:
        timestamp = ballot if self.variant == 1 else proposal.first_ballot
        if timestamp != proposal.first_ballot:
            self.replays += 1
            self._scheduler.note("paxos", "restamps", address, f"from {proposal.first_ballot} to {ballot}")
        update, reach = proposal.cells(timestamp), self._reach()
        yield from self._cluster.spread(
            lambda replica: self._learn(replica, address, ballot, update), reach, "the commit to", address
        )
        if reach < QUORUM:
            raise NoReply("a Paxos commit timed out")

    def _learn(self, replica: Replica, address: Address, ballot: int, update: Partition) -> None:
        replica.apply(address, update)
        acceptor = self._acceptors[replica, address]
        if ballot > acceptor.committed_ballot:
            acceptor.committed_ballot, acceptor.committed = ballot, update
            acceptor.promised = max(acceptor.promised, ballot)

    def _reach(self) -> int:
        dice = self._dice
        return dice.pick((1, 1, 0)) if dice.happens(dice.faults.partial / 2) else QUORUM
