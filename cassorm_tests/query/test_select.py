import datetime as dt
import re
from decimal import Decimal

import pytest
import sqlalchemy as sa
from sqlalchemy import bindparam, case, func, orm, select

from cassorm import Entity, Session, create_all, create_engine, field, ref
from cassorm.exc import InvalidValue, ModelError, UnsupportedQuery
from cassorm_tests.query.models import DAY, Address, Level, Team, User, few, ids, store


@pytest.fixture
def session(engine):
    store(engine, few())
    with Session(engine) as session:
        yield session


@pytest.fixture(scope="module")
def offline():
    """For what is settled before any store is asked."""
    engine = create_engine("cassandra+embedded://")
    store(engine, few())
    with Session(engine) as session:
        yield session
    engine.dispose()


def test_filters_that_sql_lacks(session):
    core, ada = session.get(Team, "core"), session.get(User, "ada")
    for condition, expected in [
        (User.team == core, "ada bob"),
        (User.team == ref(Team, "web"), "cy"),
        (User.team == "web", "cy"),
        (User.team != core, "cy di"),
        (~(User.team == core), "cy"),
        (User.team.in_([core, "web"]), "ada bob cy"),
        (User.team == None, "di"),  # noqa: E711
        (User.team.startswith("co"), "ada bob"),
        (User.team.has(Team.members.any(User.age < 18)), "ada bob"),
        (User.follows.contains(ada), "bob cy"),
        (~User.follows.contains(ada), "ada di"),
        (User.follows.any(User.age < 18), "cy"),
        (~User.follows.any(), "ada di"),
        (User.follows[1] == "bob", "cy"),
        (User.roles.has_key("lead"), "cy"),
        (User.roles["lead"].has(name="Web"), "cy"),
        (User.tags.contains("b"), "ada bob"),
        (User.tags.contains(["a", "b"]), "ada"),
        (User.tags == ["b"], "bob"),
        (User.tags[0] == "b", "bob"),
        (User.home["city"].like("Lon%"), "ada"),
        (User.home["city"].is_(None), "bob cy di"),
        (User.home == Address("London"), "ada"),
        (User.extra["n"] > 1, "ada"),
        (User.extra["n"] < "z", "bob"),
        (User.extra["l"].contains(2), "ada"),
        (User.extra["n"].contains("iv"), "bob"),
        (User.extra.has_key("n"), "ada bob"),
        (User.level > Level.LOW, "di"),
        (User.level.in_(["HIGH", 2]), "di"),
        (User.balance == 0.1, "di"),
        (User.age < 17.5, "bob"),
        (User.age == Decimal("50.0"), "di"),
        (User.email.regexp_match("^[AB].*@x$", flags="i"), "ada bob"),
        (func.upper(User.email) == "DI@Y", "di"),
        (func.coalesce(User.nick, User.email) + "!" == "B!", "bob"),
        (User.joined + dt.timedelta(1) > DAY, "ada bob cy di"),
        (User.id.in_(["", "x" * 70_000, "\ud800", "core", "team:core", "di"]), "di"),
        (User.team == "", ""),
        (sa.false(), ""),
    ]:
        assert ids(session, select(User).where(condition).order_by(User.id)) == expected.split(), condition
    assert ids(session, select(Team).where(Team.members.contains(ada))) == ["core"]
    assert ids(session, select(Team).where(~Team.members.any())) == ["idle"]
    assert ids(session, select(User).filter_by(team=core, age=17)) == ["bob"]


def test_results_are_sqlalchemys(session):
    result = session.execute(select(User, User.team, (User.age + 1).label("next")).filter_by(id="ada"))
    assert isinstance(result, sa.Result)
    assert list(result.keys()) == ["User", "team", "next"]
    row = result.one()
    assert (row.User, row.team, row.next) == (session.get(User, "ada"), "core", 37)
    assert (row._mapping[User], row._mapping[User.team]) == (row.User, "core")
    assert session.execute(select(User.age).filter_by(id="bob")).mappings().all() == [{"age": 17}]
    assert session.execute(select(User).filter_by(id="bob")).unique().one().User.age == 17
    assert list(session.execute(select(User.id, User.id, -User.age)).keys()) == ["id", "id_1", "anon_1"]
    with pytest.raises(sa.exc.MultipleResultsFound):
        session.scalars(select(User)).one()


def test_aggregates(session):
    grown = case((User.age >= 18, 1), else_=0)
    totals = select(func.sum(User.balance), func.avg(User.age), func.sum(grown), func.max(User.level))
    assert session.execute(totals).one() == (Decimal("0.10"), 34.75, 3, Level.HIGH)
    assert session.execute(totals.where(User.age > 99)).one() == (None,) * 4
    assert session.scalar(select(func.count(User.id).filter(User.age == 36))) == 2
    decades = select((User.age // 10).label("decade"), func.count().label("n")).group_by("decade")
    assert session.execute(decades.order_by(sa.desc("n"), "decade")).all() == [(3, 2), (1, 1), (5, 1)]
    assert sorted(session.scalars(select(sa.distinct(User.age)))) == [17, 36, 50]
    assert ids(session, select(User).group_by(User).having(func.max(User.age) > 40)) == ["di"]
    for inner, count in (select(User).offset(1), 3), (select(User).limit(2), 2), (decades, 3):
        assert session.scalar(select(func.count()).select_from(inner.subquery())) == count


def test_sums_do_not_depend_on_order_or_context(offline):
    values = case((User.id == "ada", 1e100), (User.id == "cy", -1e100), else_=0.25)
    assert offline.scalar(select(func.sum(values))) == 0.5
    assert offline.scalar(select(func.sum(User.balance + 10**40))) == Decimal(f"{4 * 10**40}.1")


def test_parameters(offline):
    statement = select(User).where(User.age > bindparam("least")).order_by(User.id).limit(bindparam("n", 9))
    assert [user.id for user in offline.scalars(statement, {"least": 20, "n": 2})] == ["ada", "cy"]
    assert ids(offline, statement.params(least=40)) == ["di"]
    assert offline.scalars(select(User.id).where(User.age.in_(bindparam("ages"))), {"ages": [17]}).all() == [
        "bob"
    ]
    with pytest.raises(sa.exc.InvalidRequestError, match="required for bind parameter 'least'"):
        offline.execute(statement)


def test_a_statement_can_be_printed_and_then_run(offline):
    statement = select(User).where(User.team.has(name="Web"), User.home["city"].is_(None))
    assert '"User".team HAS' in str(statement)
    assert len(statement.selected_columns) > 5
    assert ids(offline, statement) == ["cy"]


def test_a_pattern_does_not_backtrack(offline):
    text = sa.literal("a" * 3000)
    assert ids(offline, select(User).where(text.like("%a" * 40 + "%b"))) == []
    assert len(ids(offline, select(User).where(text.like("%a" * 40)))) == 4


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        (lambda: select(User).join(Team, User.team == Team.id), "join().*has()"),
        (lambda: select(User).join(Team, User.team == Team.id).with_only_columns(User.id), "join()"),
        (lambda: select(User).join(User.team).where(Team.name == "x"), "join().*has()"),
        (lambda: select(User, Team), "User and Team"),
        (lambda: select(User).where(Team.name == "x"), "Team.name.*join"),
        (lambda: select(User).where(User.team.has(Team.name == User.nick)), "User.nick"),
        (lambda: select(User).union(select(User)), "or_"),
        (lambda: select(User).where(User.team.in_(select(Team.id))), "subquery"),
        (lambda: select(User).where(sa.exists().where(Team.name == "x")), "subquery"),
        (lambda: select(select(User).subquery()), "subquery"),
        (lambda: select(select(User).subquery().c.age), "select_from"),
        (lambda: select(User).where(sa.text("age > 1")), "text"),
        (lambda: select(User).where(sa.column("age") > 1), "'age'"),
        (lambda: select(User).where(sa.tuple_(User.age, User.id) > (1, "a")), "tuple_"),
        (lambda: select(User).where(User.age.op("&")(1) == 1), "&"),
        (lambda: select(User).where(User.email.match("a")), "match"),
        (lambda: select(User).where(func.count() > 1), "having"),
        (lambda: select(User).order_by(func.random()), "random"),
        (lambda: select(User).order_by(User.email.collate("C")), "collate"),
        (lambda: select(User).order_by("height"), "'height'"),
        (lambda: select(sa.cast(User.age, sa.Text)), "cast"),
        (lambda: select(func.rank().over(order_by=User.age)), "window"),
        (lambda: select(User).fetch(3), "limit()"),
        (lambda: select(User).prefix_with("X"), "prefix_with"),
        (lambda: select(User).with_statement_hint("X"), "hint"),
        (lambda: select(User).with_for_update(skip_locked=True), "skip_locked"),
        (lambda: select(User).options(orm.load_only(User.age)), "load_only"),
        (lambda: select(User).options(orm.contains_eager(User.team)), "contains_eager"),
        (lambda: select(User).options(orm.joinedload(User.team, innerjoin=True)), "innerjoin"),
        (lambda: select(User).options(orm.selectinload(User.follows.and_(User.age > 1))), "and_"),
        (lambda: select(User.email, func.count()), "User.email.*group_by"),
        (lambda: select(User.age + 2).group_by(User.age + 1), "User.age.*group_by"),
        (lambda: select(User).group_by(User.age), "group_by"),
        (lambda: select(Team.members), "backref"),
        (lambda: select(User.team.has()), "where"),
        (lambda: select(User).where(User.follows == "ada"), "contains"),
        (lambda: select(func.count()), "select_from"),
        (lambda: sa.text("SELECT 1"), "engine.connect"),
        (lambda: sa.insert(User).from_select(["email"], select(Team.name)), "from_select"),
        (lambda: sa.update(User).values(age=1).with_dialect_options(mysql_limit=1), "option"),
        (lambda: sa.update(User).values(joined=func.now()), "now"),
    ],
)
def test_what_cannot_be_run_is_named(offline, statement, message):
    with pytest.raises(UnsupportedQuery, match=message.replace("()", re.escape("()"))):
        offline.execute(statement())


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        (
            lambda: select(User).where(User.age == "3"),
            "User.age cannot be compared with a str. Give a number",
        ),
        (lambda: select(User).where(User.age.in_([1, True])), "a bool"),
        (lambda: select(User).where(User.id == 7), "User.id.*Give a str"),
        (lambda: select(User).where(User.joined > DAY.date()), "Give a datetime"),
        (lambda: select(User).where(User.level == "MIDDLE"), "Give a Level"),
        (lambda: select(User).where(User.team == ref(User, "ada")), "Give a Team"),
        (lambda: select(User).where(User.tags.contains(1)), "element of User.tags"),
        (lambda: select(User).where(User.tags == "a"), "User.tags is a str, not a list"),
        (lambda: select(User).where(User.extra == object()), "can be stored"),
        (lambda: select(User).where(User.age == User.email), "one type"),
        (lambda: select(User).where(User.age.like("1%")), "not text"),
        (lambda: select(User).where(User.age), "not a condition"),
        (lambda: select(User).where(User.age.has()), "not a relationship"),
        (lambda: select(User).where(User.home["town"] == "x"), "no member 'town'"),
        (lambda: select(User).where(User.email.regexp_match("(")), "regular expression"),
        (lambda: select(User).where(User.email.like("a/", escape="/")), "ends with its escape"),
        (lambda: select(User.email * 2), "not defined for str and int"),
        (lambda: select(func.sum(User.email)), "not a number"),
        (lambda: select(func.sum(User.extra["n"])), "'five'"),
        (lambda: select(User).limit(-1), "limit is -1"),
        (lambda: select(User).execution_options(yield_per=-1), "yield_per"),
    ],
)
def test_a_value_of_the_wrong_type_is_an_error(offline, statement, message):
    with pytest.raises(InvalidValue, match=message):
        offline.execute(statement())


def test_an_index_outside_its_class_is_refused():
    for declare in lambda: sa.Index("late", User.nick), lambda: sa.UniqueConstraint(User.nick):
        with pytest.raises(ModelError, match=r"User\.__table_args__"):
            declare()


def test_subclasses_with_their_own_prefixes_and_cells(engine):
    class Shape(Entity, abstract=True):
        size: int = field(index=True)

    class Square(Shape, id_prefix="sq:"):
        pass

    class Circle(Shape):
        size: int = field(name="radius")
        hollow: bool

    create_all(engine, [Square, Circle])
    with Session(engine) as session:
        session.add_all([Square(id="a", size=1), Circle(id="b", size=2, hollow=True), Square(id="c", size=3)])
        session.commit()
        assert ids(session, select(Shape).order_by(Shape.id.desc())) == ["c", "b", "a"]
        assert ids(session, select(Shape).where(Shape.size >= 2).order_by(Shape.size)) == ["b", "c"]
        assert ids(session, select(Shape).where(Shape.id.in_(["sq:a", "c"]))) == ["c"]
        assert ids(session, select(Shape).where(Circle.hollow)) == ["b"]
