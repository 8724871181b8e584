"""Time to live, as programs see it."""

import asyncio
import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import func, insert, select, update

from cassorm import Entity, Session, bulk_load, check, inspect, set_ttl
from cassorm.asyncio import AsyncSession, create_async_engine
from cassorm.engine.dialect import database_of
from cassorm.exc import Conflict, InvalidValue, ModelError, NotUnique
from cassorm_tests.maintenance.raw import contents
from cassorm_tests.ttl.models import MODELS, Badge, DayBadge, Holder, LifeBadge


def store(engine, *entities):
    with Session(engine) as session, session.begin():
        session.add_all(entities)


def retime(engine, id, ttl):
    with Session(engine) as session, session.begin():
        set_ttl(session.get_one(Badge, id), ttl)


def visible(engine):
    """The ids of the badges. Every way of reading must agree."""

    def ids(statement):
        with Session(engine) as session:
            return "".join(sorted(badge.id for badge in session.scalars(statement)))

    expected = ids(select(Badge))
    for condition in Badge.level == 0, Badge.uses >= 0, Badge.id.in_("abcdef".replace("", " ").split()):
        assert ids(select(Badge).where(condition)) == expected
        with Session(engine) as session:
            assert session.scalar(select(func.count()).select_from(Badge).where(condition)) == len(expected)
            assert "".join(sorted(session.scalars(select(Badge.id).where(condition)))) == expected
    with Session(engine) as session:
        assert "".join(id for id in "abcdef" if session.get(Badge, id)) == expected
        assert "".join(sorted(each.id for each in session.paginate(select(Badge), size=10))) == expected
    assert check(engine, MODELS).faults == 0
    return expected


def test_an_entity_is_gone_by_every_way_in(engine, wait):
    ada = Holder(id="ada")
    a, b, c = Badge(id="a", code="A"), DayBadge(id="b"), LifeBadge(id="c")
    d, e = set_ttl(Badge(id="d"), None), set_ttl(LifeBadge(id="e"), 100)
    ada.favourite, ada.shelf, ada.badges = a, [a, c, b], [a, b, c, d, e]
    store(engine, ada)
    wait(50)
    assert visible(engine) == "abcde"
    wait(11)
    assert visible(engine) == "cde"
    with Session(engine) as session:
        ada = session.get_one(Holder, "ada")
        assert (ada.favourite, [each.id for each in ada.shelf]) == (None, ["c"])
        assert [each.id for each in ada.badges] == ["c", "d", "e"]
        assert session.scalars(select(Badge).where(Badge.code == "A")).all() == []
        assert session.scalars(select(Holder).where(Holder.favourite.has(Badge.level == 0))).all() == []
        ada.name = "Ada L."
        session.commit()
    wait(40)
    assert visible(engine) == "cd"


def test_a_life_is_lengthened_shortened_and_cleared(engine, wait):
    store(engine, *(Badge(id=id, code=id) for id in "abcd"), LifeBadge(id="e", code="e"))
    retime(engine, "a", timedelta(minutes=5))
    retime(engine, "b", None)
    retime(engine, "c", 20)
    retime(engine, "e", datetime.now(UTC) + timedelta(minutes=2))
    wait(30)
    assert visible(engine) == "abde"
    with Session(engine) as session, session.begin():  # other changes leave the deadline alone
        session.execute(update(Badge).values(uses=1))
    wait(40)
    assert visible(engine) == "abe"
    for code in "abe":
        with pytest.raises(NotUnique):
            store(engine, Badge(code=code))
    wait(300)
    assert visible(engine) == "b"


def test_the_deadline_is_read_and_follows_the_transaction(engine, wait):
    moment = datetime(2200, 1, 2, 3, 4, 5, 6, tzinfo=UTC)
    badge = Badge(id="a")
    assert 59 < (inspect(badge).deadline - datetime.now(UTC)).total_seconds() <= 60
    store(engine, set_ttl(badge, moment), holder := Holder())
    assert (inspect(badge).deadline, inspect(holder).deadline) == (moment, None)
    with Session(engine) as session:
        badge = session.get_one(Badge, "a")
        with session.begin_nested() as savepoint:
            set_ttl(badge, None)
            assert badge in session.dirty
            savepoint.rollback()
        assert inspect(badge).deadline == moment
        set_ttl(set_ttl(badge, 5), moment)
        assert not session.dirty
        set_ttl(badge, 5)
        session.rollback()
        assert inspect(badge).deadline == moment
        set_ttl(badge, None).uses = 1
        session.flush()
        badge.uses = 0
        session.commit()
        assert (inspect(badge).deadline, inspect(badge).version) == (None, "1")


def test_a_ttl_travels_with_merges_copies_and_replacements(engine, wait):
    store(engine, *(stored := [LifeBadge(id=id) for id in "abc"]), set_ttl(Badge(id="d"), None))
    with Session(engine) as session, session.begin():
        session.merge(pickle.loads(pickle.dumps(set_ttl(stored[0], 10))))
        session.merge(pickle.loads(pickle.dumps(set_ttl(LifeBadge(id="b"), 10))))
        session.merge(Badge(id="d", uses=1))
        session.merge(Badge(id="e"))
        session.delete(session.get(Badge, "c"))
        session.add(set_ttl(LifeBadge(id="c"), 10))
        session.execute(insert(Badge), [{"id": "f"}])
    wait(11)
    assert visible(engine) == "def"
    wait(50)
    assert visible(engine) == "d"


@pytest.mark.parametrize("flush", [False, True])
def test_ids_and_values_are_free_afterwards(engine, wait, flush):
    store(engine, *(Badge(id=id, code=id.upper(), uses=7) for id in "abc"), LifeBadge(id="f", code="F"))
    wait(61)
    with pytest.raises(NotUnique, match="'f'"):
        store(engine, Badge(id="a", code="F"))
    with Session(engine) as session, session.begin():
        session.add_all([Badge(id="a", code="B"), Holder(id="b"), DayBadge(id="d", code="C")])
        if flush:
            session.flush()
        session.get_one(Badge, "f").code = "A"
    assert visible(engine) == "adf"
    wait(-61)  # nor does a slow clock see the former holders
    with Session(engine) as session:
        assert [inspect(each).version for each in session.scalars(select(Badge).order_by(Badge.id))] == list(
            "001"
        )
        assert session.scalars(select(Badge).where(Badge.uses == 7)).all() == []


def test_a_change_of_an_entity_that_has_run_out_conflicts(engine, wait):
    actions = [
        lambda session, badge: setattr(badge, "uses", 1),
        lambda session, badge: setattr(badge, "code", "new"),
        lambda session, badge: set_ttl(badge, None),
        lambda session, badge: session.delete(badge),
    ]
    for action in actions:
        store(engine, Badge(id="a"))
        with Session(engine) as session:
            badge = session.get_one(Badge, "a")
            wait(61)
            assert session.get(Badge, "a") is None
            action(session, badge)
            with pytest.raises(Conflict, match="'a' reached the end of its ttl"):
                session.commit()
        assert visible(engine) == ""


@pytest.mark.parametrize("how", ["guard", "get", "count"])
def test_a_commit_that_rests_on_a_read_conflicts(engine, wait, how):
    store(engine, Badge(id="a"))
    with Session(engine, isolation_level=None if how == "guard" else "SERIALIZABLE") as session:
        if how == "count":
            assert session.scalar(select(func.count()).select_from(Badge).where(Badge.level == 0)) == 1
        else:
            assert session.get(Badge, "a", with_for_update=how == "guard")
        session.add(Holder())
        wait(61)
        with pytest.raises(Conflict):
            session.commit()


def test_an_open_session_lets_go(engine, wait):
    store(engine, Badge(id="a"), Badge(id="b"), Badge(id="c"))
    with Session(engine) as session:
        _, b, c = session.get_many(Badge, ["a", "b", "c"])
        retime(engine, "c", 500)
        wait(61)
        store(engine, Badge(id="b", uses=2))
        assert session.get(Badge, "a") is None and session.get(Badge, "c") is c
        assert (session.get(Badge, "b").uses, b.uses) == (2, 0)
        session.add(Badge(id="a", uses=1))
        session.commit()
    assert visible(engine) == "abc"


@pytest.mark.parametrize("on_duplicate", ["error", "skip", "replace"])
def test_bulk_load(engine, wait, on_duplicate):
    def badges():
        return [Badge(id="a", code="B"), Badge(id="b", code="A"), set_ttl(Badge(id="c"), 100)]

    assert bulk_load(engine, [*badges()[:2], Badge(code="C"), Badge(), set_ttl(Holder(), 5)]) == 5
    wait(61)
    assert bulk_load(engine, badges(), on_duplicate) == 3
    assert visible(engine) == "abc"
    assert Session(engine).scalars(select(Holder)).all() == []
    wait(61)
    assert visible(engine) == "c"


@pytest.mark.parametrize("order", [(), (Badge.level,)])
def test_pages_pass_over_many_that_have_run_out(engine, wait, order):
    bulk_load(
        engine,
        [*(Badge(level=n) for n in range(600)), *(set_ttl(Badge(id=id, level=600), None) for id in "abc")],
    )
    wait(61)
    statement, store = select(Badge).order_by(*order), database_of(engine).store
    with Session(engine) as session:
        before = store.sent
        first = session.paginate(statement, size=2)
        assert store.sent - before < 120
        second = session.paginate(statement, size=2, cursor=first.next)
        assert sorted(each.id for each in [*first, *second]) == ["a", "b", "c"]
        assert list(session.paginate(statement, size=2, cursor=second.previous)) == list(first)


def test_of_rivals_for_what_has_run_out_one_wins(engine, wait):
    def take(id):
        try:
            store(engine, Badge(id=id, code="prize"))
        except NotUnique:
            return False
        return True

    with ThreadPoolExecutor(4) as threads:
        for _ in range(5):
            assert sum(threads.map(take, "aabb")) == 1
            assert visible(engine) in ("a", "b")
            wait(61)


def test_asyncio(engine, url, wait):
    async def main():
        async with AsyncSession(other := create_async_engine(url)) as session:
            set_ttl(await session.get_one(Badge, "a"), datetime.now(UTC))
            await session.commit()
            assert await session.get(Badge, "a") is None
        await other.dispose()

    store(engine, Badge(id="a"))
    asyncio.run(main())


def test_a_row_without_a_deadline_has_the_plain_meta(engine, wait):
    store(engine, LifeBadge(code="A"), set_ttl(Badge(), None))
    assert {row.meta[0] for table in ("entities", "claims") for row in contents(engine, table)} == {1}


@pytest.mark.parametrize("ttl", [0, -1, True, "60", float("nan"), 1e30, timedelta(0), datetime(2030, 1, 1)])
def test_a_bad_ttl_is_refused(ttl):
    with pytest.raises(InvalidValue, match=r"Badge 'a' cannot have the ttl .* Give a positive number"):
        set_ttl(Badge(id="a"), ttl)
    with pytest.raises(ModelError, match="Bad: its `ttl` is"):
        type(Entity)("Bad", (Entity,), {}, ttl=ttl)
