"""What a SQLAlchemy user may write is right, or is refused with the nearest thing that works."""

from __future__ import annotations

import functools

import pytest
from sqlalchemy import String, and_, bindparam, cast, delete, exists, extract, insert, or_, select, update
from sqlalchemy.orm import Load, aliased, join, with_parent, with_polymorphic

from cassorm import Entity, Mapped, Session, field, ref, relationship
from cassorm.exc import InvalidValue, UnsupportedQuery
from cassorm_tests.query.models import Team, User, few, ids, store


class Node(Entity, type_name="near.Node", id_prefix="node:"):
    parent: Mapped[Node | None] = relationship(default=None)
    peers: Mapped[list[Node]] = relationship(factory=list)


class Leaf(Node, type_name="near.Leaf", id_prefix="leaf:"):
    size: Mapped[int] = field(default=3)


@pytest.fixture
def session(engine):
    store(engine, few())
    with Session(engine) as session:
        yield session


def nested(depth):
    condition = User.age == 17
    for n in range(depth):
        condition = or_(and_(condition, User.nick != str(n)), User.email == str(n))
    return select(User).where(condition)


def test_refusals_name_the_remedy(session):
    users = select(User)
    for build, remedy in [
        (lambda: delete(User).where(User.team.name != "Core"), r"User\.team\.has\(name="),
        (lambda: users.where(Team.members.type == "x"), r"any\(\)"),
        (lambda: users.where(User.team.parent != "x"), r"has\(parent="),
        (lambda: users.where(User.home.name == "x"), r"User\.home\['name'\]"),
        (lambda: users.where(User.team_id == "core"), "User.team stands for the id"),
        (lambda: users.where(User.team.contains("or")), "=="),
        (lambda: users.where(User.extra.contains({"n": 5})), "entry"),
        (lambda: users.where(User.extra["n"].as_integer() == 5), "Leave it out"),
        (lambda: users.where(User.tags.overlap(["a"])), "contains"),
        (lambda: users.where(with_parent(ref(Team, "core"), Team.members)), "=="),
        (lambda: users.where(cast(User.age, String) == "17"), "own type"),
        (lambda: users.where(extract("year", User.joined) == 2024), "first and last"),
        (lambda: select(aliased(User)), "has"),
        (lambda: select(with_polymorphic(User, "*")), "subclasses"),
        (lambda: select(join(User, Team)), "has"),
        (lambda: users.options(Load(User).raiseload("*")), "raiseload"),
        (lambda: select(exists().where(User.age > 3)), "limit"),
        (lambda: select().select_from(User), "columns"),
        (lambda: update(User).values({Team.id: "x"}), "one class"),
        (lambda: nested(400), "100 deep"),
        (lambda: select(functools.reduce(lambda a, _: a - 1, range(900), User.age)), "100 deep"),
        (lambda: select(functools.reduce(lambda a, _: a + User.age, range(900), User.age)), "100 deep"),
    ]:
        with pytest.raises(UnsupportedQuery, match=remedy):
            session.execute(build())
    assert not hasattr(User, "team_id") and not hasattr(User.team, "name")
    assert ids(session, nested(45)) == ["bob"]


def test_patterns_that_python_cannot_compile(session):
    for pattern in ("(" * 2000 + ")" * 2000, "a{99999999999999999999}"):
        with pytest.raises(InvalidValue, match="regular expression"):
            session.execute(select(User).where(User.email.regexp_match(pattern)))


def test_a_relationship_serves_as_a_column(session):
    session.execute(insert(User).values([{User.id: "ed", User.email: "e", User.team: "web"}]))
    session.execute(update(User).filter_by(id="di").values({User.team: "idle"}))
    row = session.execute(select(User.team, User.home).filter_by(id="ed")).one()
    assert (row._mapping[User.team], row._mapping[User.home], row.team) == ("web", None, "web")
    assert ids(session, select(User).where(User.roles["lead"] == User.team)) == ["cy"]
    assert ids(session, select(User).where(User.team == "idle")) == ["di"]


def test_an_update_by_id_obeys_where_and_values(session):
    changes = [{"id": "ada", "age": 1}, {"id": "di", "age": 2}]
    assert session.execute(update(User).where(User.age > 40).values(nick="old"), changes).rowcount == 1
    by_name = update(User).where(User.id == bindparam("id")).values(age=User.age + bindparam("more"))
    session.execute(by_name, [{"id": "bob", "more": 3}])
    found = session.execute(select(User.age, User.nick).order_by(User.id)).all()
    assert found == [(36, None), (20, "B"), (36, None), (2, "old")]


def test_an_insert_with_none_for_the_id_generates_one(session):
    id = session.scalar(insert(User).values(id=None, email="e").returning(User.id))
    assert session.get(User, id).email == "e"


def test_a_family_with_several_id_prefixes(session):
    leaf = Leaf(id="same")
    session.add(node := Node(id="same", peers=[leaf]))
    assert session.execute(select(Node.id, Leaf.size)).all() == [("same", 3)]
    assert session.execute(select(Leaf.size, Node.id)).all() == [(3, "same")]
    assert set(session.scalars(select(Leaf.size).select_from(Node))) == {3, None}
    session.execute(update(Node).values(parent=Node.peers[0]))
    assert (node.parent, leaf.parent) == (leaf, None)
