"""Joint commits that their owners left half made, in ways too rare for drawn schedules."""

import uuid

import pytest
from msgspec import structs

from cassorm.exc import Unavailable
from cassorm.protocol.commits import joint
from cassorm.protocol.commits.changes import EntityChange
from cassorm.protocol.commits.commit import commit
from cassorm.protocol.reader import Reader
from cassorm.protocol.recovery import verdicts
from cassorm.protocol.recovery.settle import force_outcome
from cassorm.protocol.steps import Pause
from cassorm.store.requests import ReadRecords, ReadRows, SetIntent
from cassorm_tests.protocol.accounts import MEMO, draft
from cassorm_tests.protocol.program import Program
from cassorm_tests.protocol.rules import rewritten
from cassorm_tests.store.asking import ask, ask_all


class Pair:
    def __init__(self, store):
        self.store, self.keys = store, [uuid.uuid4().hex, uuid.uuid4().hex]
        program = Program(store)
        rows = [draft(key, type=MEMO.type_name) for key in self.keys]
        program.run(commit(program.client, [EntityChange(MEMO, row.key, None, row) for row in rows]))
        program.catch_up()

    def setting(self, program, balance, keys=None):
        rows = program.run(Reader(program.client).rows(keys or self.keys)).values()
        changes = [EntityChange(MEMO, row.key, row, draft(row.key, row, balance=balance)) for row in rows]
        return commit(program.client, changes)

    def intents(self, balance):
        """What a program would have sent at its commit point, had it lived."""
        steps, replies = self.setting(Program(self.store), balance), None
        while isinstance(wave := steps.send(replies), Pause) or not isinstance(wave[0], SetIntent):
            replies = self.store.execute(wave)
        return sorted(wave, key=lambda request: self.keys.index(request.key))

    def set(self, balance, keys=None):
        program = Program(self.store)
        program.run(self.setting(program, balance, keys))
        program.catch_up()

    def balances(self):
        program = Program(self.store)
        rows = program.run(Reader(program.client).rows(self.keys))
        return [int(rows[key].props["balance"]) for key in self.keys]


def each_holds_a_row_of_the_other(store):
    pair = Pair(store)
    first, second = pair.intents(1), pair.intents(2)
    assert ask_all(store, [first[0], second[1]]) == [True, True]
    pair.set(3)
    assert ask_all(store, [first[1], second[0]]) == [False, False]
    assert pair.balances() == [3, 3]


def a_rival_holds_the_row_that_it_lacks(store):
    pair = Pair(store)
    dead = pair.intents(1)
    assert ask(store, dead[0])
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(joint, "MOST_ROWS", 0)
        pair.set(3)
    assert not ask(store, dead[1])
    assert pair.balances() == [3, 3]


def a_torn_read_hides_that_a_row_took_its_intent(store):
    pair = Pair(store)
    before = ask(store, ReadRows(pair.keys))
    assert all(ask_all(store, pair.intents(1)))
    held = ask(store, ReadRows(pair.keys, True))
    assert pair.balances() == [1, 1]
    later = pair.intents(2)[1]
    assert ask(store, later)

    # One replica is slow to apply the first commit; the other missed that, and has the second's intent.
    first, second = pair.keys
    slow = {first: held[first]}
    replies = [slow, slow, slow | {second: structs.replace(before[second], intent=later.intent)}]

    def answer(request):
        if isinstance(request, ReadRecords) and replies:
            return {}
        return replies.pop(0) if isinstance(request, ReadRows) and replies else ask(store, request)

    program = Program(store)
    program.send = lambda wave: [answer(request) for request in wave]
    assert program.run(Reader(program.client).rows([first]))[first].props["balance"] == "1"


SCENES = {
    each_holds_a_row_of_the_other: rewritten(verdicts._is_past, "return bool(", "return False and bool("),
    a_rival_holds_the_row_that_it_lacks: rewritten(force_outcome, "transaction=None, ", ""),
    a_torn_read_hides_that_a_row_took_its_intent: rewritten(
        verdicts._untorn, "if row.intent is not None and", "if False and"
    ),
}


@pytest.mark.parametrize("scene", SCENES, ids=lambda scene: scene.__name__)
def test_the_scene_fails_without_its_rule(store, scene, monkeypatch):
    scene(store)
    SCENES[scene](monkeypatch)
    with pytest.raises((AssertionError, RecursionError, Unavailable)):
        scene(store)


def test_a_process_applies_its_own_commit_before_it_reads_the_rows(store):
    pair, program, waves = Pair(store), Program(store), []
    program.run(pair.setting(program, 1))
    program.send = lambda wave: waves.append(wave) or store.execute(wave)
    rows = program.run(Reader(program.client).rows(pair.keys))
    assert ({row.props["balance"] for row in rows.values()}, len(waves)) == ({"1"}, 3)
    program.catch_up()
    assert len(waves) == 4 and not program.client.unapplied
