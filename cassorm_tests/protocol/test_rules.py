"""Every rule of the protocol is needed, and the simulator notices when one is gone.

A pinned seed shows the race at once. If the protocol has changed so that the seed plays out differently,
the search goes on from it, and a warning names the seed to pin instead.
"""

import warnings

import pytest

from cassorm.protocol.cells import Intent, Meta
from cassorm.protocol.client import Client
from cassorm.protocol.commits import commit, one_row
from cassorm.protocol.commits.changes import Change, EntityChange
from cassorm.protocol.commits.joint import JointAttempt
from cassorm.protocol.commits.transaction import Attempt
from cassorm.protocol.indexes.entries import EntryChanges
from cassorm.protocol.recovery import verdicts
from cassorm.protocol.recovery.settle import force_outcome, settle, stamped
from cassorm.protocol.serializable.validation import RecordingReader
from cassorm.testing.simulator import Faults, Livelock
from cassorm_tests.protocol import rules, scenarios
from cassorm_tests.protocol.ledger import Violation
from cassorm_tests.protocol.rules import rewritten
from cassorm_tests.protocol.world import starting_point

LONGEST_SEARCH = 30_000

TORN = Faults(tear=0.5, slow=0.3, missed=0.9)
PARTIAL = Faults(partial=0.25, slow=0.2, lost_work=0.9, crash=0.05, lopsided=0.9)
DELAYED = Faults(delayed=0.2, slow=0.1)
LOST = Faults(lost_reply=0.2, delayed=0.1)
CUT_OFF = Faults(delayed=0.2, cut_off=0.1)
LATE = Faults(late_work=0.9, stall=0.05, slow=0.1)
HEALTHY = Faults(slow=0.2)

# rule: how to remove it, the scenario and faults that need it, and a seed
RULES = {
    # Replicas answer one read at different moments.
    "write whole rows": (rules.write_changed_columns_only, scenarios.hot_row, TORN, 3234),
    "read again before calling an intent spent": (
        rewritten(settle, "intent.present(row)", "intent.present(seen[key])"),
        scenarios.transfers,
        TORN,
        452,
    ),
    # A narrow read repairs only some columns.
    "read whole rows": (
        rules.read_write_times_narrowly,
        scenarios.transfers,
        Faults(partial=0.25, slow=0.3),
        15,
    ),
    # Paxos v1 replays a finished conditional write at a later ballot.
    "an intent whose change the row has is spent": (
        rewritten(Intent.present, " and birth_of(inserted) != birth_of(row)", ""),
        scenarios.lives,
        Faults(rival=0.8),
        228,
    ),
    # A delete reached one replica, and Paxos v2 inserts over it.
    "a row is absent under an insert's intent": (
        rewritten(Intent.present, "if inserted is not None and", "if False and"),
        scenarios.lives,
        PARTIAL,
        52,
    ),
    # An insert's reply is lost, someone deletes the row, and the other copy lands.
    "chosen ids take the intent path": (
        rules.insert_chosen_ids_by_one_conditional_write,
        scenarios.lives,
        LOST,
        4,
    ),
    "an intent is never resent": (
        rewritten(
            Attempt._look_into, "elif isinstance(reply, NoReply) and not reply.refused:", "elif False:"
        ),
        scenarios.lives,
        DELAYED,
        11,
    ),
    # A delayed write outlives a resend that failed on someone's intent.
    "a refusal is final only if the base has changed": (
        rewritten(
            one_row._swap_once,
            "yield from backoff.wait(",
            "if reply is False: in_doubt = False; raise CassormError('a conflict')\n"
            "            yield from backoff.wait(",
        ),
        scenarios.hot_row,
        DELAYED,
        1266,
    ),
    # New code confirms an entry of an unbuilt index, and old code changes the row.
    "an index is only marked until it is built": (
        rewritten(EntryChanges.truths, " and index.id in built", ""),
        scenarios.migration,
        HEALTHY,
        10,
    ),
    "an index must have been built before the commit point": (
        rewritten(
            Attempt._confirm,
            "truths = truths_of(",
            "built = self._client.catalog.built('Account')\n"
            "        for change in self._held.values(): change.built = built\n        truths = truths_of(",
        ),
        scenarios.migration,
        LATE,
        3143,
    ),
    "the catalog is checked just before the commit point": (
        rewritten(Attempt.commit, "yield from self._client.catalog.admit(layouts)", "pass"),
        scenarios.migration,
        Faults(stall=0.15),
        19,
    ),
    # An id is deleted and inserted again.
    "each insert has a birth of its own": (
        rewritten(Change.plan, "client.rng.randbytes(8)", "bytes(8)"),
        scenarios.lives,
        HEALTHY,
        2,
    ),
    "tokens tell what became of an unanswered try": (
        rewritten(one_row._swap_once, "if in_doubt and _was_stored(", "if False and _was_stored("),
        scenarios.hot_row,
        LOST,
        3,
    ),
    "a writer counts its commits": (
        rewritten(Client.take_writer, "+ 1)", "+ 0)"),
        scenarios.hot_row,
        LOST,
        58,
    ),
    "a writer with a try in doubt is not used again": (
        rewritten(one_row.swap, "if not isinstance(error, CommitUnknown):", "if True:"),
        scenarios.hot_row,
        CUT_OFF,
        41,
    ),
    "a try in doubt is fenced before it is called lost": (
        rewritten(one_row._fence, "if current is None or", "if True or"),
        scenarios.hot_row,
        CUT_OFF,
        359,
    ),
    "an attempt that may have proposed to commit is not aborted by a plain write": (
        rewritten(Attempt._decide, "if not in_doubt:", "if True:"),
        scenarios.transfers,
        CUT_OFF,
        15,
    ),
    "an intent is replaced at exactly its write time": (
        rewritten(stamped, "PutRow(state, intent_time,", "PutRow(state, intent_time + 1,"),
        scenarios.transfers,
        Faults(server_skew=1),
        1,
    ),
    "a row whose intent may not be applied is read again": (
        rewritten(
            commit._read_doubted, "if not change.trusted]", "if not change.trusted and change.old is None]"
        ),
        scenarios.transfers,
        PARTIAL,
        908,
    ),
    "a record expires only once its intents are applied": (
        rewritten(Attempt._apply, "self._confirm() if applied else self._finish()", "self._confirm()"),
        scenarios.transfers,
        Faults(partial=0.25),
        159,
    ),
    "an abort is obeyed even if an expired record hides it": (
        rewritten(settle, "outcomes = decided | outcomes", "pass"),
        scenarios.transfers,
        Faults(delayed=0.2),
        68,
    ),
    "marks are acknowledged before the commit point": (
        rewritten(one_row._swap_once, "yield from client.write(", "client.write_later("),
        scenarios.queries,
        LATE,
        27,
    ),
    "ticks are two apart": (
        rewritten(Meta.advanced, "self.tick + 2", "self.tick + 0"),
        scenarios.queries,
        HEALTHY,
        126,
    ),
    "a refused insert takes back its marks": (
        rewritten(EntryChanges.retractions, "if not self._is_insert:", "if True:"),
        scenarios.contest,
        HEALTHY,
        0,
    ),
    "an insert's intent sets the type": (
        rewritten(Attempt._request_for, "change.new.type if", "None if"),
        scenarios.serializable,
        HEALTHY,
        313,
    ),
    "a joint commit's record is kept before it is applied": (
        rewritten(JointAttempt.apply, "KeepRecord(self._id)", ""),
        scenarios.joint,
        PARTIAL,
        20,
    ),
    "whoever finds a joint commit stored keeps its record": (
        rewritten(verdicts.verdict, "KeepRecord(transaction)", ""),
        scenarios.joint,
        HEALTHY,
        42,
    ),
    "a joint commit is stored only if every decider has its intent": (
        rewritten(verdicts.verdict, "if undecided:", "if False:"),
        scenarios.joint,
        HEALTHY,
        2,
    ),
    "a decider is moved before its commit is called lost": (
        rewritten(force_outcome, "        state = (yield", "        return False\n        state = (yield"),
        scenarios.joint,
        DELAYED,
        0,
    ),
    "a joint commit's owner moves the rows that it gives up": (
        rewritten(JointAttempt._restored, " and nudged(change.old)", ""),
        scenarios.joint,
        DELAYED,
        73,
    ),
    "others move the rows that a joint commit gives up": (
        rewritten(settle, " and nudged(state)", ""),
        scenarios.joint,
        DELAYED,
        128,
    ),
    "a joint commit checks the catalog after its plain writes": (
        rewritten(JointAttempt.run, "yield from client.catalog.admit(layouts)", "pass"),
        scenarios.migration,
        Faults(stall=0.15),
        693,
    ),
    "rival guards conflict": (
        rewritten(EntityChange.rebase, "self.guarded and", "False and"),
        scenarios.hot_row,
        HEALTHY,
        67,
    ),
    "validation does not look under others' intents": (
        rewritten(RecordingReader.validation, "Reader(self.client, contender,", "Reader(self.client, None,"),
        scenarios.serializable,
        HEALTHY,
        28,
    ),
    "validation looks twice at what is absent": (
        rewritten(RecordingReader._look_twice, "(True, False)", "(True,)"),
        scenarios.relay,
        HEALTHY,
        599,
    ),
    "validation repeats queries": (
        rewritten(RecordingReader._look_twice, "absent), *passes]", "absent)]"),
        scenarios.serializable,
        HEALTHY,
        4,
    ),
}


@pytest.mark.parametrize("rule", RULES)
def test_the_simulator_fails_without_the_rule(rule):
    remove, scenario, faults, pinned = RULES[rule]
    with pytest.MonkeyPatch.context() as monkeypatch:
        remove(monkeypatch)
        starting_point.cache_clear()
        try:
            for seed in range(pinned, pinned + LONGEST_SEARCH):
                _, failure = scenarios.play(seed, scenario, faults)
                if failure:
                    break
        finally:
            starting_point.cache_clear()
    assert isinstance(failure, Violation | Livelock)
    assert scenarios.play(seed, scenario, faults)[1] is None
    if seed != pinned:
        warnings.warn(f"Pin the seed {seed} for {rule!r}.", stacklevel=1)


@pytest.mark.parametrize(
    ("others", "seconds_apart", "tells"), [(100, 0, True), (200, 0, None), (4, 400, None)]
)
def test_a_row_that_has_dropped_a_token_does_not_guess(others, seconds_apart, tells):
    mine, loser = b"m" * 12, b"l" * 12
    base = Meta(b"b" * 8, 0)
    meta = stored = base.advanced(1, mine)
    for n in range(others):
        meta = meta.advanced((n + 1) * seconds_apart * 10**6, n.to_bytes(8) + bytes(4))
    assert meta.includes(mine, stored) is tells
    assert meta.includes(loser, base.advanced(1, loser)) is (tells and False)
