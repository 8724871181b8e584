"""Inspecting, copying and exporting entities."""

import copy
import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import inspect, orm, select, text
from sqlalchemy.exc import ArgumentError

import cassorm
from cassorm import Session, asdict, evolve, ref, sessionmaker
from cassorm.exc import Conflict, NotUnique, UnsupportedQuery
from cassorm_tests.asyncio.models import Crew, Port, Sailor

COPIERS = [copy.deepcopy, lambda entity: pickle.loads(pickle.dumps(entity))]


@pytest.fixture
def session(engine):
    with sessionmaker(engine).begin() as session:
        crew = Crew(id="red", name="Red")
        ann = Sailor(id="ann", name="Ann", home=Port("Oslo"), knots=["reef"], crew=crew, posts={"cook": crew})
        ann.mates = [Sailor(id="bob", name="Bob", crew=crew, mates=[ann])]
        session.add_all([ann, Crew(id="blue")])
    with Session(engine) as session:
        yield session


def test_history_is_of_the_changes_since_the_last_commit(session):
    ann, bob = session.get_many(Sailor, ["ann", "bob"])
    attrs = inspect(ann).attrs
    assert not any(each.history.has_changes() for each in attrs)
    assert attrs.crew.history == ((), [ref(Crew, "red")], ())
    red, blue = ann.crew, session.get(Crew, "blue")
    assert red.sailors == [ann, bob]
    ann.name, ann.coins, ann.crew = "Anne", 0, blue
    ann.knots.append("bowline")
    ann.mates += [bob, ann]
    assert attrs.name.history == (["Anne"], (), ["Ann"])
    assert attrs.coins.history == ((), [0], ())
    assert attrs.knots.history == ([["reef", "bowline"]], (), [["reef"]])
    assert attrs.crew.history == ([blue], (), [red])
    assert attrs.mates.history == ([bob, ann], [bob], [])
    assert inspect(red).attrs.sailors.history == ([], [bob], [ann])
    assert inspect(blue).attrs.sailors.history == ([ann], [], [])
    bob.mates.clear()
    assert session.is_modified(bob) and not session.is_modified(bob, include_collections=False)
    session.commit()
    assert not any(each.history.has_changes() for each in attrs)
    assert inspect(Sailor(name="Cy")).attrs.name.history == (["Cy"], (), ())


def test_inspect_tells_of_an_entity_and_of_its_class(session):
    ann, new = session.get(Sailor, "ann"), Sailor(name="Cy")
    assert (inspect(ann).session, inspect(ann).identity, inspect(ann).async_session) == (
        session,
        ("ann",),
        None,
    )
    assert (inspect(new).session, inspect(new).identity) == (None, None)
    assert inspect(ann).unloaded == {"crew", "mates", "posts"}
    model = inspect(Sailor)
    assert inspect(ann).mapper is model and model.class_ is Sailor
    assert model.columns.keys() == ["id", "name", "coins", "home", "knots"]
    assert model.primary_key[0] is Sailor.id
    assert [(each.key, each.mapper.class_, each.uselist) for each in model.relationships] == [
        ("crew", Crew, False),
        ("mates", Sailor, True),
        ("posts", Crew, True),
    ]


@pytest.mark.parametrize("copier", COPIERS)
def test_a_copy_of_a_graph_with_cycles_is_detached_and_keeps_its_changes(engine, session, copier):
    ann = session.get(Sailor, "ann")
    assert ann.mates[0].mates == [ann] and ann in ann.crew.sailors and ann.posts["cook"] is ann.crew
    ann.coins = 5
    twin = copier(ann)
    assert inspect(twin).detached and twin.mates[0].mates == [twin] and twin in twin.crew.sailors
    assert twin.posts["cook"] is twin.crew is not ann.crew
    twin.knots.append("hitch")
    twin.mates[0].crew = None
    assert (ann.knots, twin.crew.sailors) == (["reef"], [twin])
    with sessionmaker(engine).begin() as other:
        other.add(twin)
    stored, bob = Session(engine).get_many(Sailor, ["ann", "bob"])
    assert (stored.coins, stored.knots, bob.crew) == (5, ["reef", "hitch"], None)
    with pytest.raises(Conflict):
        session.commit()


def test_a_shallow_copy_is_in_no_session_and_leaves_the_original_alone(session):
    ann = session.get(Sailor, "ann")
    twin = copy.copy(ann)
    twin.name = "Twin"
    assert (twin in session, ann.name, list(session.dirty)) == (False, "Ann", [])


@pytest.mark.parametrize(
    "copier",
    [*COPIERS, copy.copy, lambda crew: Crew(**asdict(crew)), lambda crew: evolve(crew, id=crew.id)],
)
def test_a_copy_cannot_overwrite_its_original(engine, copier):
    crew = Crew(name="original")
    twin = copier(crew)
    twin.name = "twin"
    sessions = sessionmaker(engine)
    sessions.run(lambda session: session.add(twin))
    with pytest.raises(NotUnique):
        sessions.run(lambda session: session.add(crew))


def test_asdict_follows_only_what_is_included(session):
    ann = session.get(Sailor, "ann")
    plain = {"id": "ann", "name": "Ann", "coins": 0, "home": {"city": "Oslo"}, "knots": ["reef"]}
    plain |= {"crew": "red", "mates": ["bob"], "posts": {"cook": "red"}}
    assert asdict(ann) == plain and inspect(ann).unloaded == {"crew", "mates", "posts"}
    deep = asdict(ann, include=["mates.mates", "crew.sailors", "posts"])
    assert deep["mates"][0]["mates"] == deep["crew"]["sailors"][:1] == [plain]
    assert deep["posts"] == {"cook": {"id": "red", "name": "Red"}}
    assert json.loads(json.dumps(deep)) == deep
    assert {type(deep[name]) for name in ("knots", "mates", "posts")} == {list, dict}
    deep["knots"].clear()
    assert not session.dirty
    with pytest.raises(ArgumentError, match="Crew has no relationship 'name'"):
        asdict(ann, include=["crew.name"])


def test_evolve_makes_a_new_entity_and_takes_nothing_from_the_old(engine, session):
    ann, red = session.get(Sailor, "ann"), session.get(Crew, "red")
    cy, green = evolve(ann, name="Cy"), evolve(red, name="Green")
    cy.knots.append("hitch")
    session.add_all([cy, green])
    session.commit()
    with Session(engine) as other:
        assert asdict(other.get(Sailor, cy.id)) == asdict(ann) | {
            "id": cy.id,
            "name": "Cy",
            "knots": ["reef", "hitch"],
        }
        assert [each.name for each in other.get(Crew, "red").sailors] == ["Ann", "Bob", "Cy"]
        assert other.get(Crew, green.id).sailors == []


def test_sqlalchemys_scoped_session_works(engine):
    assert cassorm.scoped_session is orm.scoped_session
    scoped = orm.scoped_session(sessionmaker(engine))
    with scoped.begin():
        scoped.add(crew := Crew(id="red"))
        with scoped.begin_nested():
            scoped.merge(Crew(id="blue"))
        scoped.flush()
    scoped.refresh(crew)
    assert scoped.get(Crew, "red") is scoped.get_one(Crew, "red") is crew and not scoped.is_modified(crew)
    scoped.delete(crew)
    scoped.commit()
    ids = select(Crew.id)
    assert (scoped.scalar(ids), scoped.scalars(ids).all(), scoped.execute(ids).all()) == (
        "blue",
        ["blue"],
        [("blue",)],
    )
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(scoped).result() is not scoped()
    with pytest.raises(TypeError, match="takes no `identity_token`"):
        scoped.get(Crew, "blue", identity_token="shard")
    blue = scoped.get(Crew, "blue")
    scoped.remove()
    assert inspect(blue).detached


def test_text_belongs_on_a_connection_which_gives_plain_types(engine, session):
    raw = text("SELECT id, props FROM entitystore WHERE id = 'red'")
    with pytest.raises(UnsupportedQuery, match=r"engine\.connect\(\)"):
        session.execute(raw)
    with engine.connect() as connection:
        assert {type(value).__module__ for value in connection.execute(raw).one()} == {"builtins"}
