import re
import subprocess
import sys
from pathlib import Path

import pytest
from sqlalchemy import Index, delete, func, select

from cassorm import Entity, Session, create_all
from cassorm.exc import InvalidValue, UnsupportedQuery
from cassorm_tests.query.models import User, many, store


def by_age():
    return select(User).where(User.team.in_({"t0", "t1"}), User.email.like("%@x")).order_by(User.age)


@pytest.fixture
def session(engine):
    store(engine, many(10))
    with Session(engine) as session:
        yield session


def numbers(page):
    return [int(user.id[1:]) for user in page.items]


def test_pages_go_both_ways_through_equal_keys(session):
    first = session.paginate(by_age(), size=4)
    second = session.paginate(by_age(), size=4, cursor=first.next)
    last = session.paginate(by_age(), size=4, cursor=second.next)
    assert [numbers(page) for page in (first, second, last)] == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    assert (first.previous, last.next) == (None, None)
    assert re.fullmatch(r"[\w-]+", first.next)
    assert session.paginate(by_age(), size=4, cursor=last.previous) == second
    assert numbers(session.paginate(by_age(), size=9, cursor=second.previous)) == [0, 1, 2, 3]
    assert session.paginate(select(User.age), size=10).items == [n // 3 for n in range(10)]


def test_a_cursor_outlives_its_row(session):
    first = session.paginate(by_age(), size=4)
    session.delete(first.items[-1])
    session.commit()
    session.add(User(id="u0099", email="new@x", age=1, team=first.items[0].team))
    assert numbers(session.paginate(by_age(), size=4, cursor=first.next)) == [4, 5, 99, 6]
    session.execute(delete(User).where(User.age >= 1))
    beyond = session.paginate(by_age(), size=4, cursor=first.next)
    assert (beyond.items, beyond.next) == ([], None)
    assert numbers(session.paginate(by_age(), size=2, cursor=beyond.previous)) == [1, 2]


@pytest.mark.parametrize("url", ["embedded"], indirect=True)
def test_a_cursor_outlives_its_process(session, url):
    program = (
        "import sys, cassorm, cassorm_tests.query.test_pages as t\n"
        "session = cassorm.Session(cassorm.create_engine(sys.argv[1]))\n"
        "print(t.numbers(session.paginate(t.by_age(), size=2, cursor=sys.argv[2])))"
    )
    command = [sys.executable, "-c", program, url, session.paginate(by_age(), size=4).next]
    assert subprocess.check_output(command, text=True, cwd=Path(__file__).parents[2]).strip() == "[4, 5]"


def test_a_damaged_or_foreign_cursor_is_refused(session):
    cursor = session.paginate(by_age(), size=4).next
    changed = [cursor[:at] + ("A" if was != "A" else "B") + cursor[at + 1 :] for at, was in enumerate(cursor)]
    for damaged in [*changed, cursor[:-1], cursor + "!", "", "é", 7]:
        with pytest.raises(InvalidValue, match="damaged"):
            session.paginate(by_age(), cursor=damaged)
    young = select(User).where(User.age < 3).order_by(User.age)
    for other in [
        select(User).where(User.age < 4).order_by(User.age),
        select(User).where(User.age <= 3).order_by(User.age),
        select(User).where(User.age < 3).order_by(User.age.desc()),
        select(User).where(User.age < 3).order_by(User.email),
    ]:
        with pytest.raises(InvalidValue, match="another query"):
            session.paginate(other, cursor=session.paginate(young, size=1).next)


def test_pages_with_no_order_follow_an_index_on_the_id(engine, traffic):
    class Leaf(Entity, id_prefix="leaf:"):
        __table_args__ = (Index("by_id", "id"),)

    create_all(engine, [Leaf])
    with Session(engine) as session:
        session.add_all([Leaf(id=letter) for letter in "edcba"])
        session.commit()
        traffic.clear()
        cursor = session.paginate(select(Leaf.id), size=2).next
        assert session.paginate(select(Leaf.id), size=2, cursor=cursor).items == ["c", "d"]
        assert traffic.scans == 0


def test_what_cannot_be_paged(session):
    for statement in (
        by_age().limit(3),
        by_age().offset(1),
        select(func.max(User.age)),
        select(User.age).distinct(),
    ):
        with pytest.raises(UnsupportedQuery, match="paginate"):
            session.paginate(statement)
    with pytest.raises(InvalidValue, match="size"):
        session.paginate(by_age(), size=0)
