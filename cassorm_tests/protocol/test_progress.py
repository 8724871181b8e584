"""Nobody is held up for long, by simulated clocks."""

import contextlib
import random

import pytest

from cassorm.exc import Conflict
from cassorm.protocol.commits import joint
from cassorm.protocol.commits.changes import EntityChange
from cassorm.protocol.commits.commit import commit
from cassorm.protocol.commits.transaction import reserve
from cassorm.protocol.reader import Reader
from cassorm.protocol.recovery.settle import PATIENCE, new_age
from cassorm.protocol.serializable.validation import RecordingReader
from cassorm.protocol.steps import Pause
from cassorm.store.requests import Decide, SetIntent
from cassorm.testing.simulator import Faults, Simulation
from cassorm_tests.protocol.accounts import BY_GROUP, accounts, draft

LAYOUT = accounts(BY_GROUP)
LONGEST_HOLD_UP = 10.0


def simulation_with(keys, seed=0):
    simulation = Simulation(random.Random(seed), Faults(slow=0))
    inserts = [EntityChange(LAYOUT, key, None, draft(key, balance=0), fresh=True) for key in keys]
    finish(simulation, "setup", lambda client: commit(client, inserts))
    return simulation


def finish(simulation, name, steps):
    process = simulation.process(name)
    task = process.start(steps(process.client))
    simulation.run(10**6)
    assert task.done and task.error is None
    return task.result


def add_one(rows):
    return [
        EntityChange(LAYOUT, key, row, draft(key, row, balance=int(row.props["balance"]) + 1))
        for key, row in rows.items()
    ]


def increment(client, keys, **options):
    yield from commit(client, add_one((yield from Reader(client).rows(keys))), **options)


def balances(simulation, keys):
    rows = finish(simulation, "audit", lambda client: Reader(client).rows(keys))
    return {int(row.props["balance"]) for row in rows.values()}


def before_deciding(steps, interlude):
    """Runs `interlude` whenever the steps are about to propose a commit. It ends them by returning True."""
    replies = None
    while True:
        try:
            step = steps.send(replies)
        except StopIteration:
            return
        first = None if isinstance(step, Pause) else step[0]
        if isinstance(first, SetIntent) and first.decides:
            replies = yield step[:-1]
            if (yield from interlude()):
                return
            replies += yield step[-1:]
        elif isinstance(first, Decide) and first.committed and (yield from interlude()):
            return
        else:
            replies = yield step


@pytest.mark.parametrize("skew", [0, 7200], ids=["true clocks", "clocks that promise hours more"])
@pytest.mark.parametrize("serializable", [False, True])
@pytest.mark.parametrize("most_joint", [0, 2], ids=["by record", "joint"])
def test_many_dead_clients_hold_up_a_newcomer_for_ten_seconds_in_all(
    skew, serializable, most_joint, monkeypatch
):
    monkeypatch.setattr(joint, "MOST_ROWS", most_joint)
    keys = [f"k{n}" for n in range(60)]
    simulation = simulation_with(keys)
    for n in range(0, len(keys), 2):
        process = simulation.process(f"dead{n}")
        process.skew = skew

        def die(process=process):
            process.kill()
            yield Pause(0)

        process.start(before_deciding(increment(process.client, keys[n : n + 2], age=n), die))
    simulation.run()
    written = keys[::3] if serializable else keys

    def newcomer(client):
        started, reader = client.monotonic(), RecordingReader(client)
        rows = yield from reader.rows(keys)
        assert client.monotonic() - started < 1
        changes = add_one({key: rows[key] for key in written})
        yield from commit(client, changes, validate=reader.validation([(c.key, c.old) for c in changes]))
        return client.monotonic() - started

    assert 1 < finish(simulation, "newcomer", newcomer) < LONGEST_HOLD_UP
    assert balances(simulation, written) == {1}


@pytest.mark.parametrize("serializable", [False, True])
def test_readers_never_abort_a_large_live_commit(serializable):
    keys = [f"k{n}" for n in range(40)]
    simulation, proposals, seen = simulation_with(keys), [], []

    def dawdle():
        proposals.append(simulation.scheduler.now)
        yield Pause(4 * PATIENCE)

    def keep_reading(client):
        while not task.done:
            reader = RecordingReader(client) if serializable else Reader(client)
            seen.append(len((yield from reader.rows(keys[:3]))))
            if serializable:
                with contextlib.suppress(Conflict):
                    yield from commit(client, [], validate=reader.validation([]))
            yield Pause(0.5)

    writer = simulation.process("writer")
    # The hold is that of a commit of 100,000 rows.
    task = writer.start(before_deciding(increment(writer.client, keys, hold=300), dawdle))
    for name in "ABC":
        process = simulation.process(name)
        process.start(keep_reading(process.client), delay=0.5)
    simulation.run(10**6)
    assert task.error is None and len(proposals) == 1
    assert set(seen) == {3} and len(seen) > 6
    assert balances(simulation, keys) == {1}


@pytest.mark.parametrize(("reserves", "gets_its_turn"), [(True, True), (False, False)])
def test_a_reservation_gives_a_slow_transaction_its_turn_on_a_hot_row(reserves, gets_its_turn):
    simulation = simulation_with(["hot"])
    end = simulation.scheduler.now + 1

    def hammer(client):
        while client.monotonic() < end:
            try:
                yield from commit(client, [EntityChange(LAYOUT, "hot", *(yield from touched(client)))])
            except Conflict:
                continue
            yield Pause(0.02)

    def touched(client):
        row = (yield from Reader(client).rows(["hot"]))["hot"]
        return row, draft("hot", row)

    def slow(client):
        age = new_age(client)
        for _ in range(5):
            reservation = (yield from reserve(client, ["hot"], age)) if reserves else None
            changes = add_one((yield from Reader(client).rows(["hot"])))
            yield Pause(0.1)
            try:
                return (yield from commit(client, changes, age=age))
            except Conflict:
                pass
            finally:
                if reservation:
                    yield from reservation.withdraw()

    for name in "ABC":
        process = simulation.process(name)
        process.start(hammer(process.client))
    finish(simulation, "slow", slow)
    assert balances(simulation, ["hot"]) == {int(gets_its_turn)}
