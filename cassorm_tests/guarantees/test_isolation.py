"""SERIALIZABLE sessions, and guarded reads at the default level."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import func, select

from cassorm import Session, inspect, ref
from cassorm.engine.dialect import database_of
from cassorm.exc import Conflict
from cassorm_tests.guarantees.models import Login, Medic, Ward


@pytest.fixture(autouse=True)
def staff(engine, store):
    east, west = Ward(id="east"), Ward(id="west")
    store(Medic(id="ada", ward=east, pager="1", grade=1), Medic(id="bob", ward=west, pager="2", grade=2))
    database_of(engine).background.drain()  # so that index entries are sure, and spare reading the rows


def change(sessions, id, **values):
    with sessions.begin() as session:
        for name, value in values.items():
            setattr(session.get(Medic, id), name, value)


def conflicts(session):
    try:
        session.commit()
    except Conflict:
        return True
    return False


def rows(statement):
    return lambda session: session.execute(statement).all()


@pytest.mark.parametrize("level", ["READ COMMITTED", "SERIALIZABLE"])
def test_write_skew_is_a_conflict_only_if_serializable(engine, level):
    engine = engine.execution_options(isolation_level=level)
    with Session(engine) as first, Session(engine) as second:
        for session, mine, other in [(first, "ada", "bob"), (second, "bob", "ada")]:
            assert session.get(Medic, other).shift == "day"
            session.get(Medic, mine).shift = "off"
        assert (conflicts(first), conflicts(second)) == (False, level == "SERIALIZABLE")


# Each read, and the values that bring a Medic into its result.
SEARCHES = {
    "index": (rows(select(Medic).filter_by(shift="night")), {"shift": "night"}),
    "covering": (rows(select(Medic).where(Medic.grade == 5, Medic.hours >= 0)), {"grade": 5}),
    "index and test": (rows(select(Medic).filter_by(shift="day", remark="x")), {"remark": "x"}),
    "scan": (rows(select(Medic).filter_by(remark="x")), {"remark": "x"}),
    "count": (rows(select(func.count()).select_from(Medic).filter_by(shift="night")), {"shift": "night"}),
    "count by scan": (rows(select(func.count()).select_from(Medic).filter_by(remark="x")), {"remark": "x"}),
    "unique": (rows(select(Medic).filter_by(pager="9")), {"pager": "9"}),
    "first": (rows(select(Medic).order_by(Medic.shift).limit(1)), {"shift": "a"}),
    "backref": (lambda session: list(session.get(Ward, "east").medics), {"ward": ref(Ward, "east")}),
    "any": (
        rows(select(Ward).where(Ward.medics.any(Medic.shift == "x"))),
        {"ward": ref(Ward, "west"), "shift": "x"},
    ),
}


@pytest.mark.parametrize("name", SEARCHES)
def test_a_phantom_is_a_conflict_and_other_changes_are_none(sessions, serializable, store, name):
    read, values = SEARCHES[name]

    def disturbed_by(disturb):
        with serializable() as writer, serializable() as reader:
            read(writer), read(reader)
            writer.add(Login())
            disturb()
            return {conflicts(writer), conflicts(reader)}

    assert disturbed_by(lambda: store(Medic(id="far", shift="zz", pager="0"))) == {False}
    assert disturbed_by(lambda: change(sessions, "far", hours=3)) == {False}
    assert disturbed_by(lambda: store(Medic(id="new", **values))) == {True}
    assert disturbed_by(lambda: sessions.run(lambda session: session.delete(session.get(Medic, "new")))) == {
        True
    }
    assert disturbed_by(lambda: change(sessions, "bob", **values)) == {True}


def test_an_id_that_was_absent_must_stay_so(serializable, store):
    with serializable() as session:
        assert session.get(Medic, "cy") is None
        store(Medic(id="cy"))
        assert conflicts(session)


def test_a_read_only_transaction_that_saw_half_a_commit_fails(sessions, serializable):
    with serializable() as session:
        before = session.get(Medic, "ada").hours
        with sessions.begin() as other:
            other.get(Medic, "ada").hours -= 1
            other.get(Medic, "bob").hours += 1
        assert before + session.get(Medic, "bob").hours == 1
        assert conflicts(session)


def test_a_transaction_does_not_conflict_with_its_own_changes_or_with_readers(serializable):
    with serializable() as session, serializable() as reader:
        reader.get(Ward, "east"), session.get(Ward, "east")
        for read, _ in SEARCHES.values():
            read(session)
        session.get(Medic, "ada").shift = "night"
        session.delete(session.get(Medic, "bob"))
        session.add(Medic(shift="night", pager="9", remark="x", grade=5, ward=ref(Ward, "east")))
        for read, _ in SEARCHES.values():
            read(session)
        assert not conflicts(session) and not conflicts(reader)


def test_objects_kept_from_an_earlier_transaction_are_read_afresh(sessions, serializable, store):
    with serializable() as session:
        ward = session.get(Ward, "east")
        assert len(ward.medics) == 1
        session.commit()
        store(Medic(ward=ref(Ward, "east")))
        assert len(session.get(Ward, "east").medics) == 2
        store(Medic(ward=ref(Ward, "east")))
        assert conflicts(session)


GUARDS = {
    "get": lambda session: session.get(Medic, "ada", with_for_update=True),
    "get after a plain get": lambda session: session.get(Medic, "ada") and GUARDS["get"](session),
    "refresh": lambda session: session.refresh(session.get(Medic, "ada"), with_for_update=True),
    "select": rows(select(Medic).filter_by(pager="1").with_for_update()),
    "covering": rows(select(Medic).filter_by(grade=1).with_for_update()),
    "columns": rows(select(Medic.hours).filter_by(grade=1).with_for_update()),
}


@pytest.mark.parametrize("name", GUARDS)
def test_a_guarded_read_conflicts_with_a_change_and_with_another_guard(sessions, name):
    guard = GUARDS[name]

    def disturbed_by(disturb):
        with sessions() as session:
            guard(session)
            session.add(Login())
            disturb()
            return conflicts(session)

    assert disturbed_by(lambda: change(sessions, "ada", hours=1))
    assert disturbed_by(lambda: sessions.run(guard))
    assert not disturbed_by(lambda: change(sessions, "bob", hours=1))
    assert not disturbed_by(lambda: None)
    with sessions() as session:
        assert inspect(session.get(Medic, "ada")).version == "1"
        assert len(session.scalars(select(Login)).all()) == 2


def test_a_guard_does_not_fail_a_plain_writer(sessions):
    with sessions() as session:
        session.scalars(select(Medic).filter_by(grade=1)).one().hours = 5
        sessions.run(GUARDS["get"])
        assert not conflicts(session)
        assert session.scalars(select(Medic.hours).filter_by(grade=1)).all() == [5]


def test_a_guard_on_an_absent_id(sessions, store):
    with sessions() as session:
        assert session.get(Medic, "cy", with_for_update=True) is None
        session.add(Login())
        store(Medic(id="cy"))
        assert conflicts(session)


@pytest.mark.parametrize("by", ["parent's guard", "SERIALIZABLE"])
def test_racing_admissions_never_overfill_a_ward(sessions, serializable, by):
    def admit(session):
        ward = session.get(Ward, "east", with_for_update=by != "SERIALIZABLE")
        if has_room := len(ward.medics) < 4:
            session.add(Medic(ward=ward))
        return has_room

    run = (serializable if by == "SERIALIZABLE" else sessions).run
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(run, [admit] * 8)) == 3
    with sessions() as session:
        assert len(session.get(Ward, "east").medics) == 4
