"""Each kind of commit on the real stores, stopped or left unanswered at each of its steps."""

import itertools
import uuid

import pytest

from cassorm.exc import CassormError, CommitUnknown, Conflict, NotUnique, Unavailable
from cassorm.protocol.commits.changes import ClaimChange, EntityChange
from cassorm.protocol.commits.commit import commit
from cassorm.protocol.indexes.walk import IndexRange
from cassorm.protocol.layout import IndexLayout
from cassorm.protocol.reader import Reader
from cassorm.protocol.serializable.validation import RecordingReader
from cassorm.store.embedded import EmbeddedStore
from cassorm.store.requests import NoReply, ReadRecords, ReadRows, Slice, Write
from cassorm_tests.protocol.accounts import accounts, claim_on, draft
from cassorm_tests.protocol.program import Program


def _by_case_and_balance(row):
    return [(row.props["case"].encode(), bytes([int(row.props["balance"])]))]


PLAIN = IndexLayout(b"pl", "plain", _by_case_and_balance, shards=1)
COVERING = IndexLayout(b"co", "covering", _by_case_and_balance, shards=1, covering=True)
LAYOUT = accounts(PLAIN, COVERING)


class Stopped(Exception):
    pass


BEFORE = {"a": (5, "x"), "b": (5, "y")}  # balance and e-mail address

# The entities afterwards, and how the commit is made.
KINDS = {
    "fresh insert": (BEFORE | {"c": (1, None)}, {"fresh": True}),
    "chosen insert": (BEFORE | {"c": (1, None)}, {}),
    "update": (BEFORE | {"a": (6, "x")}, {}),
    "delete": ({"b": (5, "y")}, {}),
    "transfer": ({"a": (4, "x"), "b": (6, "y")}, {}),
    "update and fresh insert": (BEFORE | {"a": (6, "x"), "c": (1, None)}, {"fresh": True}),
    "sign-up": (BEFORE | {"c": (1, "z")}, {"fresh": True}),
    "swap of unique values": ({"a": (5, "y"), "b": (5, "x")}, {}),
    "guarded update": (BEFORE | {"a": (6, "x")}, {"guards": "b"}),
    "serializable update": (BEFORE | {"a": (6, "x")}, {"serializable": True}),
    "insert with a bare claim": (BEFORE | {"c": (1, "z")}, {"bare": True}),
}


class Case:
    """Two accounts under ids of their own, and the program that will change them."""

    def __init__(self, store):
        self.store, self.name = store, uuid.uuid4().hex
        self.program = Program(store)
        self.program.run(self.commit(self.program.client, BEFORE, fresh=True))
        self.program.catch_up()

    def commit(self, client, after, *, fresh=False, guards="", serializable=False, bare=False):
        reader = (RecordingReader if serializable else Reader)(client)
        rows = yield from reader.rows([self.name + id for id in "abc"])
        changes, claims = [], []
        for id in "abc":
            key = self.name + id
            old, new = rows.get(key), None
            if id in after:
                balance, email = after[id]
                new = draft(key, old, case=self.name, balance=balance, email=email and self.name + email)
                if bare and old is None:
                    new.props["held"] = new.props.pop("email")
                    claims.append(ClaimChange(claim_on(self.name + email), "lock", None, key).assume_free())
            if id in guards:
                changes.append(EntityChange(LAYOUT, key, old, old, guarded=True))
            elif (old and old.props) != (new and new.props):
                changes.append(EntityChange(LAYOUT, key, old, new, fresh=fresh and old is None))
        validate = reader.validation([(each.key, each.old) for each in changes]) if serializable else None
        yield from commit(client, changes, claims, validate=validate)

    def stored(self):
        """The entities as a new program sees them, once its indexes and claims are found to agree."""
        program = Program(self.store)
        reader, cut = Reader(program.client), len(self.name)
        indexed = []
        for index in PLAIN, COVERING:
            walk = reader.walk(IndexRange([index], [self.name.encode()]))
            hits = program.run(walk.next(100, rows=index.covering))
            indexed.append(sorted((hit.id[cut:], hit.key[0]) for hit in hits))
        claims = program.run(reader.rows([claim_on(self.name + email) for email in "xyz"]))
        rows = program.run(reader.rows([self.name + id for id in "abc"]))
        assert {hit.id: hit.row.props for hit in hits} == {key: row.props for key, row in rows.items()}
        emails = {key: row.props.get("email") or row.props.get("held") for key, row in rows.items()}
        assert {key: row.owner for key, row in claims.items()} == {
            claim_on(email): key for key, email in emails.items() if email
        }
        state = {
            key[cut:]: (int(row.props["balance"]), emails[key] and emails[key][cut:])
            for key, row in rows.items()
        }
        assert indexed == [sorted((id, balance) for id, (balance, _) in state.items())] * 2
        return state


def is_write(request):
    return not isinstance(request, ReadRows | ReadRecords | Slice)


def pieces(wave):
    """What may land by itself: each conditional write, and each mutation."""
    found = []
    for request in filter(is_write, wave):
        found += [Write([each]) for each in request.mutations] if isinstance(request, Write) else [request]
    return found


def waves_of(store, kind):
    after, options = KINDS[kind]
    case, waves = Case(store), []
    case.program.send = lambda wave: waves.append(wave) or store.execute(wave)
    case.program.run(case.commit(case.program.client, after, **options))
    in_the_call = len(waves)
    case.program.catch_up()
    assert case.stored() == after
    return waves, in_the_call


def parts(count, thorough):
    """Each prefix; if thorough, also each piece alone and all but each piece."""
    everything = range(count)
    chosen = [everything[: n + 1] for n in everything]
    if thorough:
        chosen += [[n] for n in everything] + [[m for m in everything if m != n] for n in everything]
    return sorted({tuple(part) for part in chosen if part})


@pytest.mark.parametrize("kind", KINDS)
def test_a_client_stopped_anywhere_leaves_all_or_nothing(store, kind):
    after, options = KINDS[kind]
    waves, in_the_call = waves_of(store, kind)
    outcomes = {}
    for last, wave in enumerate(waves):
        for part in parts(len(pieces(wave)), thorough=isinstance(store, EmbeddedStore)):
            case, numbers = Case(store), itertools.count()

            def send(wave, numbers=numbers, last=last, part=part):
                if next(numbers) < last:
                    return store.execute(wave)
                store.execute([pieces(wave)[n] for n in part])
                raise Stopped

            case.program.send = send
            with pytest.raises(Stopped):
                case.program.run(case.commit(case.program.client, after, **options))
                case.program.catch_up()
            state = case.stored()
            assert state == after or (state == BEFORE and last < in_the_call)
            outcomes[last, len(part)] = state == after
            # Whatever is left lying is in nobody's way.
            newcomer, cleared = Program(store), {"a": (0, "y"), "c": (0, "x")}
            newcomer.run(case.commit(newcomer.client, cleared))
            if not options.get("bare"):  # a bare claim outlives its entity's changes
                assert case.stored() == cleared
    stored = [outcomes[how_far] for how_far in sorted(outcomes)]
    assert stored == sorted(stored) and set(stored) == {False, True}


@pytest.mark.parametrize("lands", ["at once", "after the commit", "never"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_lost_reply_at_any_step_is_made_up_for(store, kind, lands):
    after, options = KINDS[kind]
    for lost in range(sum(map(len, waves_of(store, kind)[0]))):
        case, numbers, late = Case(store), itertools.count(), []

        def send(wave, numbers=numbers, lost=lost, late=late):
            replies = []
            for request in wave:
                if next(numbers) != lost:
                    replies += store.execute([request])
                    continue
                if lands == "at once":
                    store.execute([request])
                elif lands == "after the commit":
                    late.append(request)
                replies.append(NoReply("The reply was lost."))
            return replies

        case.program.send = send
        case.program.run(case.commit(case.program.client, after, **options))
        case.program.catch_up()
        store.execute(late)
        assert case.stored() == after


@pytest.mark.parametrize("lands", [True, False])
@pytest.mark.parametrize("kind", KINDS)
def test_silence_from_any_step_on_gives_an_honest_outcome(store, kind, lands):
    after, options = KINDS[kind]
    outcomes = set()
    for last in range(waves_of(store, kind)[1]):
        case, numbers, unanswered = Case(store), itertools.count(), []
        program = case.program

        def send(wave, numbers=numbers, last=last, unanswered=unanswered):
            number = next(numbers)
            if number <= last - (not lands):
                replies = store.execute(wave)
            elif number == last:
                unanswered += wave
            return replies if number < last else [NoReply("The store is silent.") for _ in wave]

        program.send, error = send, None
        try:
            program.run(case.commit(program.client, after, **options))
        except CassormError as raised:
            error = raised
        outcomes.add(type(error))
        stored = error is None
        if isinstance(error, CommitUnknown):
            assert "Nothing was stored" not in str(error)
            with pytest.raises(CommitUnknown):
                program.run(error.resolver())
            program.send = store.execute
            stored = program.run(error.resolver())
        store.execute(unanswered)  # an outcome must stand, whatever lands later
        assert case.stored() == (after if stored else BEFORE)
        program.send = store.execute
        program.catch_up()
        assert case.stored() == (after if stored else BEFORE)
    assert outcomes - {type(None)} == {Unavailable, CommitUnknown}


def test_refused_commits_store_nothing(store):
    case = Case(store)
    client, run = case.program.client, case.program.run
    with pytest.raises(NotUnique) as taken:
        run(case.commit(client, BEFORE | {"c": (1, "x")}, fresh=True))
    assert taken.value.holder == case.name + "a"
    stale = run(Reader(client).rows([case.name + "a", case.name + "b"]))
    run(case.commit(client, after := BEFORE | {"a": (6, "x")}))
    for keys in [case.name + "a"], list(stale):
        with pytest.raises(Conflict):
            run(
                commit(
                    client,
                    [
                        EntityChange(LAYOUT, key, stale[key], draft(key, stale[key], balance=9))
                        for key in keys
                    ],
                )
            )
    assert case.stored() == after
