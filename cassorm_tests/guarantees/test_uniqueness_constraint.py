"""Uniqueness of keys that belong to no model."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from cassandra import ConsistencyLevel
from sqlalchemy.exc import ArgumentError

from cassorm import Session, UniquenessConstraint, create_engine
from cassorm.exc import CommitUnknown, Conflict, LimitExceeded, NotUnique
from cassorm.store.requests import Decide
from cassorm_tests.guarantees.models import Login
from cassorm_tests.guarantees.wiretap import Wiretap

NAME, PHONE, MAIL = KEYS = [("name", "ada"), ("phone", "555"), ("mail", "ada")]


def holders(engine, **options):
    return list(UniquenessConstraint(engine, KEYS, **options).holders().values())


def test_all_the_keys_are_taken_or_none(engine):
    first = UniquenessConstraint(engine, [NAME, PHONE], lock_id="first")
    first.acquire()
    first.acquire()
    with pytest.raises(NotUnique, match="A key of 'phone' is already taken by 'first'") as refusal:
        UniquenessConstraint(engine, [MAIL, PHONE]).acquire()
    assert refusal.value.holder == "first"
    assert UniquenessConstraint(engine, KEYS).holders() == {NAME: "first", PHONE: "first", MAIL: None}


def test_any_object_with_the_lock_id_releases_and_no_other(engine):
    first = UniquenessConstraint(engine, [NAME])
    first.acquire()
    UniquenessConstraint(engine, [PHONE], lock_id="second").acquire()
    UniquenessConstraint(engine, KEYS).release()
    assert holders(engine) == [first.lock_id, "second", None]
    UniquenessConstraint(engine, KEYS, lock_id=first.lock_id).release()
    assert holders(engine) == [None, "second", None]
    UniquenessConstraint(engine, [NAME], lock_id="third").acquire()
    first.release()
    assert holders(engine) == ["third", "second", None]


def test_prefixes_and_scopes_have_keys_of_their_own(engine):
    other = UniquenessConstraint(engine, KEYS, lock_id="other", prefix="signup:")
    other.acquire()
    assert (holders(engine), holders(engine, prefix="signup:")) == ([None] * 3, ["other"] * 3)
    assert other.lock_column == "signup:other"
    assert UniquenessConstraint(engine, KEYS, lock_id="x").lock_column == "_LOCK_x"
    for key in [("ab", "c"), ("a", "bc"), ("a\0", "bc"), ("", "'; --" * 20_000), ("a", "\ud800")]:
        UniquenessConstraint(engine, [key, key]).acquire()


def test_acquire_and_mutate_commits_both_or_neither(engine, sessions, store):
    with sessions() as session:
        session.add(Login(id="ada", email="a"))
        UniquenessConstraint(engine, [NAME], lock_id="ada").acquire_and_mutate(session)
        session.add(Login(id="eve"))
        with pytest.raises(NotUnique, match="'name'"):
            UniquenessConstraint(engine, [NAME, PHONE]).acquire_and_mutate(session)
        session.rollback()
        session.add(Login(id="eve", email="a"))
        with pytest.raises(NotUnique, match=r"Login\.email"):
            UniquenessConstraint(engine, [PHONE]).acquire_and_mutate(session)
        session.rollback()
        session.get(Login, "ada").visits += 1
        sessions.run(lambda other: other.delete(other.get(Login, "ada")))
        with pytest.raises(Conflict):
            UniquenessConstraint(engine, [PHONE]).acquire_and_mutate(session)
        assert session.get(Login, "eve") is None
    assert holders(engine) == ["ada", None, None]


@pytest.mark.parametrize("ttl", [None, 0.001])
def test_exactly_one_of_simultaneous_contenders_wins(engine, ttl):
    start = threading.Barrier(6)

    def contend(n):
        start.wait()
        try:
            UniquenessConstraint(engine, KEYS[n % 3 :] + KEYS[: n % 3], lock_id=str(n), ttl=ttl).acquire()
        except NotUnique as taken:
            return taken.holder
        return str(n)

    with ThreadPoolExecutor(6) as pool:
        (winner,) = set(pool.map(contend, range(6)))
    assert holders(engine) == [winner] * 3


def test_the_ttl_ends_a_stalled_attempt_for_good_and_never_a_finished_claim(engine):
    tap = Wiretap(engine)
    tap.lose(lambda request: isinstance(request, Decide), delivered=False, then_cut=True)
    with pytest.raises(CommitUnknown) as stalled:
        UniquenessConstraint(engine, KEYS, lock_id="stalled", ttl=0.05).acquire()
    decision = tap.lost
    tap.mend()
    time.sleep(0.05)
    tap.waves.clear()
    UniquenessConstraint(engine, [NAME], lock_id="next", ttl=0.05).acquire()
    assert len(tap.waves) < 15  # it did not wait, polling
    assert tap.deliver_late(decision) is False
    assert stalled.value.resolve() is False
    time.sleep(0.1)
    with pytest.raises(NotUnique):
        UniquenessConstraint(engine, KEYS).acquire()
    assert holders(engine) == ["next", None, None]


def test_the_consistency_level_reaches_the_store(engine, monkeypatch):
    tap, asked = Wiretap(engine), []
    with_consistency = tap.with_consistency
    monkeypatch.setattr(tap, "with_consistency", lambda level: asked.append(level) or with_consistency(level))
    for level in ["QUORUM", "CL_ALL", "each_quorum", ConsistencyLevel.ALL]:
        constraint = UniquenessConstraint(engine, KEYS, lock_id="one", consistency=level)
        constraint.acquire()
        assert set(constraint.holders().values()) == {"one"}
        constraint.release()
    assert asked == ["QUORUM", "ALL", "EACH_QUORUM", "ALL"] and not tap.waves


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"consistency": weak}, "two holders") for weak in ["ONE", "TWO", "ANY", "LOCAL_QUORUM", 1]),
        *(({"ttl": ttl}, "positive number") for ttl in [0, -1, "5", True, float("nan"), float("inf")]),
        *(({"lock_id": id}, "lock_id") for id in ["", 7, "\ud800"]),
        ({"prefix": None}, "prefix"),
        ({"keys": []}, "no keys"),
        *(({"keys": keys}, "pair") for keys in [NAME, ["ab"], [("a", 1)], None]),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(ArgumentError, match=message):
        UniquenessConstraint(create_engine("cassandra+embedded://"), **{"keys": KEYS, **options})


def test_limits_and_a_session_of_another_engine(engine):
    with pytest.raises(LimitExceeded, match="lock_id"):
        UniquenessConstraint(engine, KEYS, lock_id="x" * 1025)
    with pytest.raises(LimitExceeded, match="100,000"):
        UniquenessConstraint(engine, (("n", str(n)) for n in range(10**12)))
    with pytest.raises(ArgumentError, match="different engines"):
        UniquenessConstraint(engine, KEYS).acquire_and_mutate(Session(create_engine("cassandra+embedded://")))
    UniquenessConstraint(engine, KEYS, lock_id="x" * 1024, ttl=1e300).acquire()
    assert holders(engine) == ["x" * 1024] * 3
