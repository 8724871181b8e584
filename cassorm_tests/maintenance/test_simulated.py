"""Migration, check and repair in the simulator, beside old and new code and under every fault."""

import collections
import contextlib
import itertools
import os
import random

import pytest
from msgspec import structs
from sqlalchemy import Index

from cassorm import Entity, field
from cassorm.exc import CassormError, Conflict, MigrationBlocked, Unavailable
from cassorm.maintenance import leftovers
from cassorm.maintenance.audit import Audit
from cassorm.maintenance.job import Job
from cassorm.maintenance.migration import Migration
from cassorm.model.mapping.mapper import mapper_of
from cassorm.protocol.catalog.cache import LEASE, Structure
from cassorm.protocol.commits import one_row
from cassorm.protocol.commits.changes import EntityChange
from cassorm.protocol.commits.commit import commit
from cassorm.protocol.indexes.walk import IndexRange
from cassorm.protocol.reader import Reader
from cassorm.protocol.steps import Pause
from cassorm.store.requests import FIRST_WRITE, PutRow, Row, SwapRow, Write
from cassorm.testing.simulator import Faults, Simulation
from cassorm.testing.simulator.cells import ROWS

SCHEDULES = int(os.environ.get("CASSORM_SCHEDULES", "60"))
TYPE = "simulated.Card"
REQUEST_LIFE = 100.0  # several of the simulator's longest stalls


class Before(Entity, type_name=TYPE):
    code: int
    rank: int
    suit: int = field(index=True)


class After(Entity, type_name=TYPE):
    code: int = field(unique=True)
    rank: int = field(index=True)
    suit: int
    __table_args__ = (Index("ix_suit", "suit", cassandra_shards=2, cassandra_covering=True),)


class Schedule:
    def __init__(self, seed, faults=None):
        self.rng = rng = random.Random(seed)
        self.simulation = Simulation(rng, Faults())
        self.old, self.new = mapper_of(Before), mapper_of(After)
        self.ids, self.codes, self.names = list("abc"), itertools.count(), itertools.count()
        self.alone(lambda client: commit(client, [self.insert(self.old, id) for id in self.ids]))
        self.simulation.dice.faults = faults or Faults.draw(rng)

    def start(self, steps, delay=0.0, **options):
        process = self.simulation.process(f"p{next(self.names)}", **options)
        return process.start(steps(process.client), delay=delay)

    def alone(self, steps):
        task = self.start(steps)
        self.simulation.run(1_000_000)
        assert task.done and task.error is None, task.error
        return task.result

    def insert(self, mapper, id, fresh=False):
        props = {"code": str(next(self.codes)), "rank": "0", "suit": "0"}
        return EntityChange(mapper.layout, id, None, Row(id, type=TYPE, props=props), fresh=fresh)

    def write(self, client, mapper):
        rng = self.rng
        for _ in range(3):
            with contextlib.suppress(CassormError):
                ids = rng.sample(self.ids, rng.choice((1, 1, 2)))
                rows, changes = (yield from Reader(client).rows(ids)), []
                for id in ids:
                    if (roll := rng.random()) < 0.2:
                        changes.append(self.insert(mapper, f"fresh{next(self.names)}", fresh=True))
                    elif id not in rows:
                        changes.append(self.insert(mapper, id))
                    elif roll < 0.35:
                        changes.append(EntityChange(mapper.layout, id, rows[id], None))
                    else:
                        code = rng.randrange(6) if rng.random() < 0.2 else next(self.codes)
                        name, value = rng.choice((("code", code), ("rank", code % 3), ("suit", code % 3)))
                        draft = structs.replace(rows[id], props=rows[id].props | {name: str(value)})
                        changes.append(EntityChange(mapper.layout, id, rows[id], draft))
                yield from commit(client, changes)
                self.ids += [change.key for change in changes if change.key not in self.ids]

    def writers(self, mapper, delay):
        for _ in range(2):
            self.start(
                lambda client: self.write(client, mapper), delay + self.rng.random() * 0.02, timeout=0.3
            )

    def migrate(self, client, tries=5):
        woken = set()

        def progress(stage, count):
            if stage not in woken:
                woken.add(stage)
                self.writers(self.new, 0.0)

        def wait(stage, seconds):
            # Writers start as the wait ends. And the real scan asks all replicas, not the simulator's two.
            self.writers(self.new, max(0.0, seconds - 0.01))
            yield Pause(seconds)
            self.simulation.cluster.restore(self.simulation.cluster.contents())

        for _ in range(tries):
            migration = Migration(Job(client, [self.new], progress), drop=False, request_life=REQUEST_LIFE)
            migration._wait = wait
            try:
                return (yield from migration.run())
            except (Conflict, Unavailable):
                continue
            except MigrationBlocked as blocked:
                assert {each.kind for each in blocked.findings} == {"duplicate"}
                return None

    def audit(self, client, mend=False):
        job = Job(client, [self.new])
        with contextlib.suppress(CassormError):
            yield from Audit(job, mend=mend).run()
        return [str(each) for each in job.report.findings if structs.replace(each, mended=False).is_fault]

    def play(self):
        simulation, rng = self.simulation, self.rng
        for delay in 0.0, 0.02, LEASE - 0.02:
            self.writers(self.old, delay)
        self.writers(self.new, 0.0)
        self.start(self.migrate, 0.03)
        self.start(self.migrate, rng.choice((0.03, 0.05, 110.0)), mortal=False)
        simulation.run(1_000_000)
        audits = [self.start(lambda client, mend=mend: self.audit(client, mend)) for mend in (False, True)]
        for delay in 0.0, 0.03, 0.06:
            self.writers(self.new, delay)
        simulation.run(1_000_000)
        assert [task.result for task in audits if task.result] == []
        simulation.heal()
        simulation.pass_a_week()
        simulation.converge()
        return self.alone(self.verify)

    def verify(self, client):
        """By the readers that queries use, not by the audit. Returns how many structures are built."""
        yield from client.catalog.load()
        built, reader, layout = client.catalog.built(TYPE), Reader(client), self.new.layout
        keys = [key for _, key in self.simulation.cluster.addresses(ROWS)]
        rows = yield from reader.rows([key for key in keys if isinstance(key, str)])
        for index in filter(lambda each: each.id in built, layout.indexes):
            hits = yield from reader.walk(IndexRange([index])).next(1000, rows=index.covering)
            places = sorted(place for row in rows.values() for place in index.places(row))
            assert sorted((hit.partition, hit.key) for hit in hits) == places
            assert all(hit.row.props == rows[hit.id].props for hit in hits if hit.row)
        if (unique := layout.constraints[0]).id in built:
            claims = yield from reader.rows([key for key in keys if isinstance(key, bytes)])
            assert sorted((key, claim.owner) for key, claim in claims.items()) == sorted(
                (unique.claim_of(row), row.key) for row in rows.values()
            )
        return sum(each.id in built for each in layout.structures)


def test_what_is_called_built_is_exact_and_check_raises_no_false_alarm():
    built = collections.Counter()
    for seed in range(SCHEDULES):
        try:
            built[Schedule(seed).play()] += 1
        except Exception as error:
            error.add_note(f"The seed is {seed}.")
            raise
    assert built[3] > SCHEDULES / 2


@pytest.mark.parametrize(
    ("owner", "name", "broken"),
    [
        (__name__, "REQUEST_LIFE", -LEASE),
        (leftovers.__name__, "release", lambda client, claims: iter(())),
    ],
    ids=["no wait", "no sweep"],
)
def test_the_schedules_notice_a_missing_rule(monkeypatch, owner, name, broken):
    monkeypatch.setattr(f"{owner}.{name}", broken)
    with pytest.raises(AssertionError):
        for seed in range(100):
            Schedule(seed, Faults()).play()


def test_a_late_update_by_old_code_is_shut_out():
    schedule = Schedule(0, Faults())
    row = schedule.alone(lambda client: Reader(client).rows(["a"]))["a"]
    late = SwapRow(structs.replace(row, props=row.props | {"rank": "9"}), row.version, row.meta)
    schedule.writers = lambda mapper, delay: None
    schedule.alone(schedule.migrate)
    assert schedule.alone(lambda client: client.ask(late)) is False


def frozen_before_its_write(steps, seconds):
    """As a process that stops between its look at the catalog and the sending of its row."""
    replies = None
    with contextlib.suppress(StopIteration):
        while True:
            wave = steps.send(replies)
            match wave:
                case [Write(mutations=[PutRow()])]:
                    yield Pause(seconds)
            replies = yield wave


def late_insert(seed, frozen):
    """How many structures stand built, and exact, after an insert that was sent so many seconds late."""
    schedule = Schedule(seed, Faults())
    schedule.writers = lambda mapper, delay: None
    insert = schedule.insert(schedule.old, "late", fresh=True)
    writer = schedule.start(lambda client: frozen_before_its_write(commit(client, [insert]), frozen))
    schedule.start(lambda client: schedule.migrate(client, tries=1), 0.5)
    schedule.simulation.run(1_000_000)
    assert writer.done and writer.error is None
    return schedule, schedule.alone(schedule.verify)


def test_an_acknowledged_insert_is_in_every_built_index_however_late_it_was():
    scan_begins = 0.5 + LEASE + REQUEST_LIFE
    assert late_insert(0, scan_begins - 1)[1] == 3
    for seed, frozen in enumerate([*(scan_begins + step / 50 for step in range(30)), 1000.0]):
        schedule, built = late_insert(seed, frozen)
        schedule.alone(schedule.migrate)
        assert schedule.alone(schedule.verify) == 3
    assert built == 0


@pytest.mark.parametrize("frozen", [None, 1000.0], ids=["during the scan", "after the build"])
def test_the_late_insert_is_missed_if_its_writer_does_not_look(monkeypatch, frozen):
    if frozen:
        monkeypatch.setattr(one_row, "vouch_for_insert", lambda client, layouts: iter(()))
    else:
        monkeypatch.setattr(Structure, "scanned", property(lambda self: False))
    with pytest.raises(AssertionError):
        for seed in range(30):
            late_insert(seed, frozen or 0.5 + LEASE + REQUEST_LIFE + seed / 50)


def test_a_plain_insert_that_nobody_acknowledged_is_found_and_mended():
    schedule = Schedule(0, Faults())
    schedule.alone(schedule.migrate)
    late = structs.replace(schedule.insert(schedule.old, "late").draft, version="0")
    schedule.alone(lambda client: client.write([PutRow(late, FIRST_WRITE)]))
    assert len(schedule.alone(schedule.audit)) == 3
    schedule.alone(lambda client: schedule.audit(client, mend=True))
    assert schedule.alone(schedule.verify) == 3
