"""Unique fields and composite constraints."""

import datetime as dt
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
import sqlalchemy
from sqlalchemy import select, update

from cassorm import create_all, ref
from cassorm.exc import Conflict, NotUnique
from cassorm.store.requests import ReadRows, SetIntent
from cassorm_tests.guarantees.models import Bed, GuestLogin, Login, Reading, StaffLogin, Ward
from cassorm_tests.guarantees.wiretap import Wiretap


def emails(sessions):
    with sessions() as session:
        return {login.id: login.email for login in session.scalars(select(Login))}


def holder(store, *entities):
    with pytest.raises(NotUnique) as refusal:
        store(*entities)
    return refusal.value.holder


def test_the_error_names_the_constraint_and_the_holder_and_nothing_is_stored(sessions, store):
    store(Login(id="ada", email="a"))
    with pytest.raises(
        sqlalchemy.exc.IntegrityError, match=r"Login\.email is already taken by 'ada'"
    ) as error:
        store(Login(id="bob", email="b"), Login(id="eve", email="a"))
    assert (error.value.constraint, error.value.holder) == ("Login.email", "ada")
    assert holder(store, Login(id="c1", email="c"), Login(id="c2", email="c")) == "c1"
    store(Login(id="bob2", email="b"), Login(id="c3", email="c"))
    assert emails(sessions) == {"ada": "a", "bob2": "b", "c3": "c"}


def test_a_constraint_spans_subclasses(sessions, store):
    store(StaffLogin(id="ada", email="a"))
    assert holder(store, GuestLogin(email="a")) == holder(store, Login(email="a")) == "ada"
    with sessions() as session:
        assert type(session.scalar(select(Login).filter_by(email="a"))) is StaffLogin
        assert session.scalar(select(GuestLogin).filter_by(email="a")) is None


def test_equal_values_collide_however_they_are_written(store):
    noon = dt.datetime(2024, 6, 1, 12, tzinfo=dt.UTC)
    store(Reading(id="first", amount=Decimal("1.0"), ratio=0.0, at=noon))
    for same in [
        {"amount": Decimal("1.00")},
        {"ratio": -0.0},
        {"at": noon.astimezone(ZoneInfo("Asia/Tokyo"))},
    ]:
        assert holder(store, Reading(**same)) == "first"
    store(
        Reading(
            amount=Decimal("1." + "0" * 40 + "1"), ratio=1.0, at=noon.replace(tzinfo=ZoneInfo("Asia/Tokyo"))
        )
    )


def test_respelling_a_value_keeps_its_claim(sessions, store):
    store(Reading(id="first", amount=Decimal("1.0")))
    with sessions.begin() as session:
        session.get(Reading, "first").amount = Decimal("1.000")
    assert holder(store, Reading(amount=Decimal(1))) == "first"


def test_none_never_collides_but_empty_text_does(sessions, store):
    store(Login(), Login(), Login(id="empty", email=""), Bed(row="a", place="1"), Bed(row="a", place="1"))
    store(Login(), Bed(row="a", place="1"))
    assert holder(store, Login(email="")) == "empty"
    with sessions() as session:
        assert len(session.scalars(select(Login).where(Login.email.is_(None))).all()) == 3


def test_long_values_are_compared_to_the_end(sessions, store):
    stem = "é" * 100_000
    store(Login(id="one", email=stem + "1"), Login(id="two", email=stem + "2"))
    assert holder(store, Login(email=stem + "2")) == "two"
    with sessions() as session:
        assert session.scalar(select(Login.id).filter_by(email=stem + "1")) == "one"


def test_a_composite_collides_only_in_all_its_parts(store):
    store(Ward(id="east"), Ward(id="west"))
    places = [("east", "a", "bc"), ("east", "ab", "c"), ("east", "bc", "a"), ("west", "a", "bc")]
    store(*(Bed(id=f"bed{n}", ward=ref(Ward, w), row=r, place=p) for n, (w, r, p) in enumerate(places)))
    with pytest.raises(NotUnique, match="one_bed_a_place") as refusal:
        store(Bed(ward=ref(Ward, "east"), row="ab", place="c"))
    assert refusal.value.holder == "bed1"


@pytest.mark.parametrize("flush", [False, True])
def test_values_pass_between_entities_in_one_commit(sessions, store, flush):
    store(*(Login(id=name, email=name) for name in "abcd"))
    with sessions.begin() as session:
        a, b, c, d = session.get_many(Login, list("abcd"))
        a.email, b.email, c.email = "b", "c", "a"
        session.add(Login(id="heir", email="d"))
        session.delete(d)
        if flush:
            session.flush()
    assert emails(sessions) == {"a": "b", "b": "c", "c": "a", "heir": "d"}
    assert [holder(store, Login(email=email)) for email in "abcd"] == ["c", "a", "b", "heir"]


def test_a_value_is_released_by_a_change_or_a_delete_but_not_by_a_refused_one(sessions, store):
    store(*(Login(id=name, email=name) for name in "abcde"))
    with sessions.begin() as session:
        session.get(Login, "a").email = "z"
        session.get(Login, "b").email = None
        session.delete(session.get(Login, "c"))
        session.execute(update(Login).filter_by(email="d").values(email="y"))
    with pytest.raises(NotUnique), sessions.begin() as session:
        session.get(Login, "e").email = "z"
    store(*(Login(email=email) for email in "abcd"))
    assert [holder(store, Login(email=email)) for email in "zye"] == ["a", "d", "e"]


def test_flush_reads_ahead_but_takes_nothing(sessions, store):
    store(Login(id="ada", email="a"))
    with sessions() as session:
        session.add(login := Login(email="a"))
        with pytest.raises(NotUnique, match="'ada'"):
            session.flush()
        login.email = "b"
        session.flush()
        store(Login(id="bob", email="b"))
        with pytest.raises(NotUnique, match="'bob'"):
            session.commit()


def test_a_savepoint_drops_only_the_duplicate(sessions, store):
    store(Login(id="ada", email="a"))
    holders = []
    with sessions.begin() as session:
        for id, email in [("1", "b"), ("2", "a"), ("3", "b"), ("4", "c")]:
            try:
                with session.begin_nested():
                    session.add(Login(id=id, email=email))
            except NotUnique as taken:
                holders.append(taken.holder)
    assert holders == ["ada", "1"]
    assert emails(sessions) == {"ada": "a", "1": "b", "4": "c"}


def test_flush_remembers_a_pending_value_after_a_savepoint_moved_it_and_rolled_back(sessions):
    with sessions() as session:
        session.add(first := Login(id="first", email="a"))
        savepoint = session.begin_nested()
        first.email = "b"
        session.add(Login(id="second", email="a"))
        session.flush()
        savepoint.rollback()
        session.add(Login(id="third", email="a"))
        with pytest.raises(NotUnique):
            session.flush()


def test_a_lookup_reads_the_claim_and_then_the_row(engine, sessions, store):
    create_all(engine, [Login, StaffLogin, GuestLogin])
    store(Ward(id="east"), Bed(id="bed", ward=ref(Ward, "east"), row="a", place="1"))
    store(Login(id="ada", email="a"), Reading(id="one", amount=Decimal("1.0")))
    tap = Wiretap(engine)
    for id, statement in {
        "ada": select(Login).filter_by(email="a"),
        "one": select(Reading).filter_by(amount=1),
        "bed": select(Bed).filter_by(ward=ref(Ward, "east"), row="a", place="1"),
    }.items():
        tap.waves.clear()
        with sessions() as session:
            assert session.scalars(statement).one().id == id
        assert [type(request) for wave in tap.waves for request in wave][-2:] == [ReadRows, ReadRows]
        assert tap.waves[-1][0].keys == [id]


def test_a_value_taken_by_the_commit_that_aborted_this_one_is_a_conflict(engine, sessions, store):
    """The younger commit holds the counter and is refused the claim; the older one then takes both."""
    store(Login(id="counter"))

    def hire(session):
        counter = session.get(Login, "counter")
        counter.visits += 1
        session.add(Login(email=f"hand {counter.visits}"))

    with sessions() as older, sessions() as younger:
        hire(older)
        hire(younger)
        older._work.age = 0
        tap = Wiretap(engine)

        def execute(wave):
            claims = [each for each in wave if isinstance(each, SetIntent) and isinstance(each.key, bytes)]
            if not claims:
                return Wiretap.execute(tap, wave)
            del tap.execute
            replies = [None if each in claims else tap.deliver_late(each) for each in wave]
            older.commit()
            return [
                tap.deliver_late(each) if each in claims else got
                for each, got in zip(wave, replies, strict=True)
            ]

        tap.execute = execute
        with pytest.raises(Conflict, match="counter"):
            younger.commit()


def test_a_serializable_value_that_rests_on_a_stale_read_is_a_conflict(serializable, store):
    with serializable() as session:
        number = len(session.scalars(select(Login)).all())
        store(Login(email=f"hand {number}"))
        session.add(Login(email=f"hand {number}"))
        with pytest.raises(Conflict):
            session.commit()
