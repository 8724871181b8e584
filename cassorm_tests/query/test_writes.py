from decimal import Decimal

import pytest
from sqlalchemy import bindparam, delete, func, insert, select, update
from sqlalchemy.exc import ArgumentError

from cassorm import Session, limits, ref
from cassorm.exc import Conflict, InvalidValue, LimitExceeded, NotUnique
from cassorm_tests.query.models import Team, User, few, ids, store


@pytest.fixture
def session(engine):
    store(engine, few())
    with Session(engine) as session:
        yield session


def stored(engine, *columns):
    with Session(engine) as session:
        return session.execute(select(*columns).order_by(User.email)).all()


def test_insert(session, engine):
    one = session.execute(insert(User).values(email="E@z", team=ref(Team, "web")))
    assert one.rowcount == 1
    assert session.get(User, *one.inserted_primary_key).email == "e@z"
    several = insert(User).values([{"email": "f@z", "team": "core"}, {User.email: "g@z"}])
    assert session.execute(several.returning(User.email, User.team)).all() == [("f@z", "core"), ("g@z", None)]
    shared = insert(User).values(tags=["t"], age=bindparam("years")).returning(User)
    h, i = session.scalars(shared, [{"email": "h@z", "years": 1}, {"email": "i@z", "years": 2}])
    h.tags.append("own")
    assert (i.age, i.tags) == (2, ["t"])
    assert session.execute(insert(User), []).rowcount == 0
    assert len(stored(engine, User.id)) == 4
    session.commit()
    assert stored(engine, User.team)[4:] == [("web",), ("core",), (None,), (None,), (None,)]
    session.execute(insert(User), {"email": "ada@x"})
    with pytest.raises(NotUnique):
        session.commit()


def test_update(session, engine):
    ada = session.get(User, "ada")
    session.add(User(id="new", email="new@z", age=36))
    statement = update(User).filter_by(age=36).values(age=User.age + 1, balance=User.balance + User.age * 0.1)
    result = session.execute(statement.returning(User.id, User.age))
    assert (result.rowcount, sorted(result)) == (3, [("ada", 37), ("cy", 37), ("new", 37)])
    assert (ada.age, ada.balance) == (37, Decimal("3.6"))
    swap = update(User).where(User.nick.is_not(None)).values(nick=User.email, email=User.nick)
    assert session.execute(swap.returning(User.nick, User.email)).all() == [("bob@x", "b")]
    session.execute(update(User).filter_by(team="core").values(team="idle", tags=User.tags + ["moved"]))  # noqa: RUF005
    assert sorted(user.id for user in session.get(Team, "idle").members) == ["ada", "bob"]
    assert session.execute(update(User), [{"id": "di", "age": 1}, {"id": "cy", "age": 2}]).rowcount == 2
    by_name = update(User).where(User.id == bindparam("who"))
    assert session.execute(by_name, [{"who": "bob", "age": 3}, {"who": "nobody", "age": 4}]).rowcount == 1
    session.commit()
    assert stored(engine, User.age, User.team) == [
        (37, "idle"),
        (3, "idle"),
        (2, "web"),
        (1, None),
        (37, None),
    ]
    assert stored(engine, User.tags)[1] == (["b", "moved"],)


def test_delete(session, engine):
    result = session.execute(delete(User).where(User.age < 40, User.tags.contains("b")).returning(User.email))
    assert (result.rowcount, sorted(result.scalars())) == (2, ["ada@x", "bob@x"])
    assert session.get(User, "ada") is None
    session.rollback()
    assert session.execute(delete(Team).filter_by(name="Core")).rowcount == 1
    session.commit()
    assert stored(engine, User.team) == [(None,), (None,), ("web",), (None,)]


def test_a_failed_statement_leaves_nothing_of_itself(session, engine):
    session.get(User, "di").nick = "kept"
    for statement, params, error in [
        (update(User).values(age=45 - User.age, nick="lost"), None, ValueError),
        (update(User).values(age=User.age / 5, nick="lost"), None, InvalidValue),
        (update(User).values(height=1), None, ArgumentError),
        (update(User), None, ArgumentError),
        (update(User), [{"id": "ada", "nick": "lost"}, {"id": "nobody", "age": 1}], Conflict),
        (update(User), [{"nick": "lost"}], InvalidValue),
        (insert(User), [{"email": "fine@z"}, {"email": "unfit@z", "nick": 1}], InvalidValue),
        (delete(User), {"id": "ada"}, ArgumentError),
    ]:
        with pytest.raises(error):
            session.execute(statement, params)
    session.commit()
    assert stored(engine, User.age, User.nick) == [(36, None), (17, "B"), (36, None), (50, "kept")]


def test_an_update_loses_no_other(session, engine):
    older = update(User).filter_by(id="ada").values(age=User.age + 1)
    session.execute(older)
    with Session(engine) as other, other.begin():
        other.execute(older)
    with pytest.raises(Conflict):
        session.commit()
    assert stored(engine, User.age)[0] == (37,)


def test_an_update_back_to_an_outdated_value_is_not_dropped(session, engine):
    assert session.get(User, "ada").age == 36
    with Session(engine) as other, other.begin():
        other.get(User, "ada").age = 40
    with pytest.raises(Conflict, match="'ada'"):
        session.execute(update(User).filter_by(id="ada").values(age=36))


def test_more_than_a_commit_can_hold(session, monkeypatch):
    monkeypatch.setattr(limits, "MAX_COMMIT_ENTITIES", 3)
    rows = [{"email": f"{n}@z"} for n in range(4)]
    for statement in delete(User), update(User).values(age=0), insert(User).values(rows):
        with pytest.raises(LimitExceeded, match=r"bulk_load.*paginate"):
            session.execute(statement)
    assert session.scalar(select(func.min(User.age))) == 17
    assert len(ids(session, select(User))) == 4
