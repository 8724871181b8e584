"""One schedule: set the scene, let the actors loose, heal the cluster, and audit what is left."""

import functools
import random

from msgspec import structs

from cassorm.exc import CassormError, NotUnique
from cassorm.protocol.catalog.cache import LEASE, Structure
from cassorm.protocol.cells import birth_of
from cassorm.protocol.commits.changes import EntityChange
from cassorm.protocol.commits.commit import commit
from cassorm.protocol.indexes.entries import truth_about
from cassorm.protocol.indexes.walk import IndexRange
from cassorm.protocol.layout import birth_in, id_in
from cassorm.protocol.reader import Reader
from cassorm.protocol.recovery.settle import Contender, new_age
from cassorm.protocol.steps import Pause
from cassorm.store.requests import PutRow
from cassorm.testing.simulator import Faults, Simulation
from cassorm.testing.simulator.cells import INDEX, LIVE, RECORDS, ROWS
from cassorm_tests.protocol.accounts import ACCOUNT, BY_TAG, MEMO, accounts, draft
from cassorm_tests.protocol.actor import Actor
from cassorm_tests.protocol.ledger import ATOMIC, NO_GARBAGE, PROGRESS, UNIQUE, Ledger, Violation

LONGEST_HOLD_UP = 10.0
MIGRATION_WAIT = LEASE + 0.5

_FIRST_ROWS = {
    "a": {"email": "x", "tags": "p"},  # written by a clock that is a day ahead
    "b": {"email": "y", "group": 1},
    "c": {"group": 1, "tags": "pq"},  # as Polygene writes it: without meta
}


@functools.cache
def starting_point(indexes, keys):
    """The rows, and all the cells, after a quiet setup an hour ago."""
    simulation = Simulation(random.Random(0), Faults(tear=0, slow=0))
    simulation.scheduler.now = -3600.0
    process, layout = simulation.process("setup"), accounts(*indexes)
    rows = [draft(key, by="setup", **_FIRST_ROWS[key]) for key in keys if key in _FIRST_ROWS]

    def set_up(client):
        yield from client.catalog.admit([layout, MEMO])
        for row in rows:
            process.skew = 86400.0 * (row.key == "a")
            if row.key == "c":
                old = structs.replace(row, version="7")
                truths = [
                    truth_about(index, at, old, True, 0) for index in indexes for at in index.places(old)
                ]
                yield from client.write([PutRow(old, client.microseconds()), *truths])
            else:
                yield from commit(client, [EntityChange(layout, row.key, None, row)])

    task = process.start(set_up(process.client))
    simulation.run()
    assert task.done and not task.error
    return rows, simulation.cluster.contents()


class World:
    def __init__(self, rng, faults, indexes=(), keys="abc", paxos_variant=None):
        self.rng, self.keys, self.layout = rng, list(keys), accounts(*indexes)
        self.is_calm = faults == Faults(tear=faults.tear, slow=faults.slow, server_skew=faults.server_skew)
        # Short waits make schedules quick, and timeouts common.
        self.hold = None if self.is_calm else rng.choice((0.01, 0.05, 0.3))
        self.simulation = Simulation(rng, faults, paxos_variant=paxos_variant)
        rows, contents = starting_point(tuple(indexes), keys)
        self.simulation.cluster.restore(contents)
        self.ledger = Ledger(self.simulation.scheduler.note, rows)
        self.simulation.coordinator.observer = self.ledger.observe
        self.in_doubt = []
        self.births = {birth_of(contents[ROWS, row.key].row(row.key)) for row in rows}

    def actors(self, name, threads=1, layout=None, **options):
        """The threads of a new process."""
        options.setdefault("timeout", 10.0 if self.is_calm else self.rng.choice((0.05, 0.2, 0.2, 1.0)))
        process = self.simulation.process(name, **options)
        return [Actor(self, process, f"{name}{n + 1}", layout or self.layout) for n in range(threads)]

    def migrate(self, layout):
        """Build the layout's last index, by the protocol's rules."""
        index, process = layout.indexes[-1], self.simulation.process("migrate", mortal=False)
        client, catalog = process.client, process.client.catalog
        self.layout = layout

        def catalogue(built):
            yield from catalog.load()
            known = catalog.types[ACCOUNT]
            yield from catalog.replace(ACCOUNT, known, known | {index.id: Structure(index.name, built)})

        def backfill():
            # As a contender, since an undecided insert by old code must not be passed over.
            scan = Reader(client, Contender(new_age(client))).scan([ACCOUNT], None)
            while not scan.done:
                for row in (yield from scan.next(100)):
                    yield from commit(client, [change := EntityChange(layout, row.key, row, row)])
                    yield from client.write(
                        [truth_about(index, at, change.new, True, 0) for at in index.places(row)]
                    )

        def until_done(steps, *arguments):
            while True:
                try:
                    return (yield from steps(*arguments))
                except CassormError:
                    yield Pause(0.01)

        def migrate():
            yield from until_done(catalogue, False)
            yield Pause(MIGRATION_WAIT)
            yield from until_done(backfill)
            yield from until_done(catalogue, True)

        process.start(migrate())

    def finish(self):
        simulation, rng = self.simulation, self.rng
        simulation.run()
        if self.is_calm:
            self._check_for_garbage()
        simulation.heal()
        if rng.random() < 0.5:
            simulation.cluster.take_down(rng.choice(simulation.cluster.replicas))
        for actor, meant, error in self.in_doubt:
            actor.process.start(actor.resolve(meant, error, must_answer=True), actor.name)
        simulation.run()
        if rng.random() < 0.5:
            simulation.pass_a_week()
        if rng.random() < 0.2:
            self._run_alone("newcomer", change_everything)
        self._run_alone("audit", audit)
        if not all(commit.visible for commit in self.ledger.stored) or simulation.paxos.in_progress():
            simulation.heal()
            simulation.converge()
            for stored in self.ledger.stored:
                self.ledger.reveal(stored)
            self._run_alone("last", audit)
        self.ledger.check_serial_order()

    def _run_alone(self, name, job):
        def without_errors(actor):
            try:
                yield from job(actor)
            except CassormError as error:
                raise Violation(PROGRESS, f"{name} fails on a healed cluster: {error}") from error

        without_errors.__name__ = job.__name__
        self.actors(name, timeout=10.0)[0].start([without_errors])
        self.simulation.run()

    def check_one_winner(self, actors):
        outcomes = [outcome for actor in actors for outcome in actor.outcomes]
        if outcomes.count(None) != 1 or outcomes.count(NotUnique) != len(actors) - 1:
            raise Violation(UNIQUE, f"the contenders for one value end with {outcomes}")

    def _check_for_garbage(self):
        simulation = self.simulation
        contents = simulation.cluster.contents()
        rows = {key: cells.row(key) for (table, key), cells in contents.items() if table == ROWS}
        # Contention alone can leave a proposal in doubt or replay one. The next to come clears that away.
        is_exact = not simulation.paxos.replays and not any(each.unanswered for each in simulation.processes)
        for key, row in rows.items():
            if row and (is_exact if row.intent else self.ledger.latest(key) is None):
                raise Violation(NO_GARBAGE, f"{row} is left behind")
        for (table, key), partition in contents.items():
            for name, (_, kind, _) in partition.cells.items():
                if table == RECORDS and kind == LIVE:
                    raise Violation(NO_GARBAGE, f"the record {key.hex()} never expires")
                if table == INDEX and kind == LIVE and birth_in(name) not in self.births:
                    raise Violation(NO_GARBAGE, f"a refused insert of {id_in(name)} has left an entry")


def audit(actor):
    """Everything, by every way in."""
    floors, keys = actor.ledger.floors.copy(), {*actor.ledger.history}
    keys.update(key for _, key in actor.world.simulation.cluster.addresses(ROWS))
    yield from actor.client.catalog.load()
    for index in actor.layout.indexes:
        span = IndexRange([index], [b"p", b"q"] if index is BY_TAG else [b""])
        yield from actor.walk(span, rows=index.covering)
    if actor.rng.random() < 0.3:
        yield from actor.scan(lambda row: True)
    keys = sorted(keys, key=repr)
    rows = yield from Reader(actor.client).rows(keys)
    for key in keys:
        actor.ledger.check_row(floors, key, rows.get(key), ATOMIC)


def change_everything(actor):
    """Whatever the others left in the way. Only a commit in doubt that lands meanwhile is a fair refusal."""
    keys, started = actor.world.keys, actor.client.monotonic()
    rows, floors = (yield from actor.read(keys)), actor.ledger.floors.copy()
    try:
        yield from actor.commit(
            [actor.update(rows[key]) if key in rows else actor.insert(key) for key in keys]
        )
    except CassormError:
        if all(len(actor.ledger.since(floors, key)) == 1 for key in keys):
            raise
    if actor.client.monotonic() - started > LONGEST_HOLD_UP:
        raise Violation(PROGRESS, f"a newcomer is held up for over {LONGEST_HOLD_UP} s")
