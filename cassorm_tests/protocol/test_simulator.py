"""A short seeded run of the simulator, and checks that its cluster behaves as Cassandra does."""

import random

import attrs
import pytest
from click.testing import CliRunner

from cassorm.store.requests import (
    DeleteRow,
    NoReply,
    PutRow,
    ReadRows,
    Row,
    Scan,
    SetIntent,
    SwapRow,
    Write,
)
from cassorm.testing.simulator import Faults, Livelock, Simulation
from cassorm.testing.simulator.cells import ROWS
from cassorm_tests.protocol import simulate
from cassorm_tests.protocol.accounts import draft
from cassorm_tests.protocol.ledger import Ledger
from cassorm_tests.protocol.scenarios import SCENARIOS, play

SCHEDULES_EACH = 250


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario.__name__)
def test_every_promise_is_kept(scenario):
    stored = refused = 0
    for seed in range(SCENARIOS.index(scenario), SCHEDULES_EACH * len(SCENARIOS), len(SCENARIOS)):
        world, failure = play(seed)
        assert failure is None, f"--replay {seed}\n{simulate.story(world, failure)}"
        stored += len(world.ledger.stored)
        refused += sum(commit.refused for commit in world.ledger.commits.values())
    assert stored > SCHEDULES_EACH / 2 and refused > SCHEDULES_EACH / 10


def test_a_seed_replays_as_the_same_transcript():
    for seed in range(3 * len(SCENARIOS)):
        assert simulate.story(*play(seed)) == simulate.story(*play(seed))


def test_the_command_names_a_failing_seed_and_replays_it(monkeypatch):
    run = CliRunner().invoke
    assert run(simulate.main, ["--schedules", "5"]).exit_code == 0
    monkeypatch.setattr(Ledger, "observe", lambda *_: None)
    result = run(simulate.main, ["--schedules", "5", "--seed", "100"])
    assert result.exit_code == 1
    result = run(simulate.main, result.output.split()[:2])
    assert result.exit_code == 1
    assert "ReadCatalog -> " in result.output and "is broken" in result.output.splitlines()[-1]


def replies(simulation, *requests):
    def one_by_one():
        answers = []
        for request in requests:
            answers += yield [request]
        return answers

    task = simulation.process(f"p{len(simulation.processes)}").start(one_by_one())
    simulation.run()
    return task.result


def put(timestamp, version="1", **props):
    return Write([PutRow(Row("k", version, props=props), timestamp)])


@pytest.mark.parametrize(
    ("writes", "left"),
    [
        ([put(5, a="1"), put(6, b="2")], Row("k", "1", props={"b": "2"})),
        ([put(5, "1", a="9"), put(5, "2", a="1", b="2")], Row("k", "2", props={"a": "9", "b": "2"})),
        ([put(5, "1", a="1"), put(5, None)], Row("k", props={"a": "1"})),
        ([put(5), Write([DeleteRow("k", 5)])], None),
        ([put(6), Write([DeleteRow("k", 5)])], Row("k", "1")),
    ],
)
def test_cells_merge_one_by_one_in_any_order(writes, left):
    for order in writes, writes[::-1]:
        assert replies(Simulation(random.Random(0)), *order, ReadRows(["k"]))[-1].get("k") == left


def test_ballots_step_by_one_microsecond_behind_a_stopped_clock():
    steps = set()
    for seed in range(20):
        simulation, read = Simulation(random.Random(seed), Faults(server_skew=0.5)), ReadRows(["k"], True)
        first = replies(simulation, SetIntent("k", None, None, b"1"), read)[1]["k"].intent_time
        again = [Write([DeleteRow("k", first)]), SetIntent("k", None, None, b"2"), read]
        steps.add(replies(simulation, *again)[2]["k"].intent_time - first)
    assert min(steps) == 1 and max(steps) >= 1000


@pytest.mark.parametrize(("variant", "comes_back"), [(1, True), (2, False)])
def test_only_paxos_v1_brings_back_an_applied_intent(variant, comes_back):
    def intend_and_apply():
        yield [SetIntent("k", None, None, b"intent")]
        (rows,) = yield [ReadRows(["k"], True)]
        yield [Write([PutRow(Row("k", "1"), rows["k"].intent_time)])]

    intents = set()
    for seed in range(30):
        simulation = Simulation(random.Random(seed), Faults(rival=1, tear=0), paxos_variant=variant)
        simulation.process("p").start(intend_and_apply())
        simulation.run()
        intents.add(replies(simulation, ReadRows(["k"]))[0]["k"].intent)
    assert (b"intent" in intents) == comes_back


def test_a_failed_write_may_reach_one_replica_and_a_read_then_repairs_it():
    def holders(simulation):
        return sum((ROWS, "k") in replica.data for replica in simulation.cluster.replicas)

    outcomes = set()
    for seed in range(60):
        simulation = Simulation(random.Random(seed), Faults(partial=1))
        assert isinstance(replies(simulation, put(5))[0], NoReply)
        if holders(simulation) == 1:
            simulation.heal()
            outcomes.add((bool(replies(simulation, ReadRows(["k"]))[0]), holders(simulation)))
    assert outcomes == {(False, 1), (True, 2)}


@pytest.mark.parametrize("variant", [1, 2])
def test_one_of_rival_conditional_writes_is_chosen_under_any_faults(variant):
    def swap(name):
        return (yield [SwapRow(Row("k", name), None, None)])[0]

    for seed in range(300):
        rng = random.Random(seed)
        simulation, chosen = Simulation(rng, Faults.draw(rng), paxos_variant=variant), []
        simulation.coordinator.observer = lambda write, _, chosen=chosen: chosen.append(write.row)
        tasks = {name: simulation.process(name).start(swap(name)) for name in "ABC"}
        simulation.run()
        simulation.heal()
        simulation.converge()
        assert chosen == list(replies(simulation, ReadRows(["k"]))[0].values())
        for name, task in tasks.items():
            if isinstance(task.result, bool):
                assert task.result == (chosen == [Row("k", name)])


def test_the_lowest_rolls_are_free_of_faults():
    class Shrunk(random.Random):
        def random(self):
            return 0.0

    assert Faults.draw(Shrunk()) == Faults(tear=0, slow=0)
    simulation = Simulation(Shrunk(), Faults(**dict.fromkeys(attrs.fields_dict(Faults), 0.4)))
    row = draft("k", by="test")
    assert replies(simulation, SwapRow(row, None, None), ReadRows(["k"])) == [True, {"k": row}]
    assert len({simulation.process(name).client.rng.random() for name in "AB"}) == 2


def test_work_without_end_is_reported():
    def forever():
        while True:
            yield [ReadRows(["k"])]

    simulation = Simulation(random.Random(0))
    simulation.process("p").start(forever())
    with pytest.raises(Livelock):
        simulation.run(1000)


def test_a_scan_keeps_to_its_span():
    simulation = Simulation(random.Random(0), Faults(tear=0, slow=0))
    write = Write([PutRow(Row(key, "v1", type="T"), 1) for key in "abcdef"])
    _, (everything, _) = replies(simulation, write, Scan("T", 9, span=(1 - 2**63, 2**63 - 1)))
    assert sorted(row.key for _, row in everything) == list("abcdef")
    middle = Scan("T", 9, span=(everything[2][0], everything[4][0]))
    assert replies(simulation, middle) == [(everything[2:5], None)]
