import asyncio

import pytest
from sqlalchemy import event, orm, select
from sqlalchemy.exc import InvalidRequestError

from cassorm import Entity, Mapped, Session, inspect, relationship, scoped_session, sessionmaker
from cassorm.asyncio import AsyncEngine, AsyncSession, async_sessionmaker
from cassorm.exc import NotUnique
from cassorm_tests.asyncio.models import Captain, Crew, Sailor

SESSION_EVENTS = ("before_flush", "before_commit", "after_commit", "after_rollback")
WRITE_EVENTS = ("before_insert", "before_update", "before_delete")


@pytest.fixture
def listen():
    added = []

    def listen(target, name, listener, **options):
        event.listen(target, name, listener, **options)
        added.append((target, name, listener))

    yield listen
    for each in added:
        event.remove(*each)


def hear(listen, target, names, **options):
    heard = []
    for name in names:
        listen(target, name, lambda *arguments, name=name: heard.append(name), **options)
    return heard


class Audited(Session):
    pass


@pytest.mark.parametrize("target", ["class", "subclass", "maker", "scoped", "instance"])
def test_session_events_come_in_order_and_only_to_their_target(engine, listen, target):
    maker = sessionmaker(engine, class_=Audited)
    session = maker()
    targets = {"class": Session, "subclass": Audited, "maker": maker, "scoped": scoped_session(maker)}
    heard = hear(listen, targets.get(target, session), SESSION_EVENTS)
    session.add(Sailor(name="ann"))
    session.commit()
    assert heard == ["before_commit", "before_flush", "after_commit"]
    heard.clear()
    session.rollback()
    session.add(Sailor(name="ann"))
    with pytest.raises(NotUnique):
        session.commit()
    session.rollback()
    session.add(Sailor(name="bob"))
    session.rollback()
    assert heard == ["before_commit", "before_flush", "after_rollback", "after_rollback"]
    heard.clear()
    Session(engine).commit()
    assert heard == (["before_commit", "after_commit"] if target == "class" else [])


@pytest.mark.parametrize("target", ["Session", "class", "maker", "instance", "sync_session"])
def test_listeners_of_an_async_session_get_a_session_that_needs_no_await(engine, listen, target):
    maker = async_sessionmaker(AsyncEngine(engine))
    session = maker()
    targets = {"Session": Session, "class": AsyncSession, "maker": maker, "instance": session}

    def audit(given, flush_context, instances):
        assert given is session.sync_session is inspect(sailor).session
        assert given.get(Sailor, "ann") is sailor
        with pytest.raises(InvalidRequestError, match="cannot wait"):
            given.get(Sailor, "unread")
        given.add(Crew(name=f"{len(given.new)} new"))

    listen(targets.get(target, session.sync_session), "before_flush", audit)
    session.add(sailor := Sailor(id="ann", name="ann"))
    asyncio.run(session.commit())
    assert inspect(sailor).async_session is session
    assert Session(engine).scalars(select(Crew.name)).all() == ["1 new"]


def test_what_listeners_change_is_stored_and_each_change_is_heard_once(engine, listen):
    heard = hear(listen, Sailor, WRITE_EVENTS)
    listen(Sailor, "before_insert", lambda mapper, _, target: target.knots.append(mapper.class_.__name__))
    listen(Sailor, "before_update", lambda mapper, _, target: setattr(target, "coins", target.coins + 1))
    with Session(engine) as session:
        session.add(sailor := Sailor(id="ann", name="ann"))
        session.scalars(select(Sailor)).all()
        session.flush()
        session.commit()
        sailor.name = "ann"
        session.commit()
        sailor.knots.append("reef")
        session.flush()
        with pytest.raises(KeyError), session.begin_nested():
            sailor.name = "undone"
            raise KeyError
        session.commit()
        stored = Session(engine).get(Sailor, "ann")
        assert (stored.knots, stored.coins) == (["Sailor", "reef"], 1)
        session.delete(sailor)
        session.flush()
        session.commit()
    assert heard == list(WRITE_EVENTS)


def test_a_listener_that_raises_stops_the_commit(engine, listen):
    listen(Sailor, "before_insert", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError), sessionmaker(engine).begin() as session:
        session.add_all([Crew(), Sailor(name="ann")])
    listen(session, "before_flush", lambda session, *_: session.flush())
    session.add(Crew())
    with pytest.raises(InvalidRequestError, match="already flushing"):
        session.commit()
    assert Session(engine).scalars(select(Crew)).all() == []


def test_propagate_reaches_subclasses_and_load_is_heard_once_for_each_object(engine, listen):
    own = hear(listen, Sailor, ["before_insert"])
    family = hear(listen, Sailor, ["before_insert"], propagate=True)
    everyone = hear(listen, Entity, ["before_insert"], propagate=True)
    once = hear(listen, Entity, ["before_insert"], propagate=True, once=True)
    loaded = []
    listen(Sailor, "load", lambda target, context: loaded.append(target.name), propagate=True)
    with sessionmaker(engine).begin() as session:
        session.add_all([Sailor(id="ann", name="ann"), Captain(name="bob"), Crew()])
    assert [len(each) for each in (own, family, everyone, once)] == [1, 2, 3, 1]
    with Session(engine) as session:
        session.get(Sailor, "ann")
        session.scalars(select(Sailor)).all()
    assert loaded == ["ann", "bob"]


def test_a_model_takes_listeners_before_the_classes_it_names_exist(listen):
    class Early(Entity):
        later: "Mapped[Later | None]" = relationship(default=None)

    listen(Early, "load", print)

    class Later(Entity):
        pass

    assert event.contains(Early, "load", print)
    assert inspect(Early).relationships.later.mapper is inspect(Later)


async def awaited(session):
    pass


@pytest.mark.parametrize(
    ("target", "name", "listener", "message"),
    [
        (Sailor, "after_insert", print, "no 'after_insert' event.*before_insert"),
        (Sailor, "refresh", print, "no 'refresh' event"),
        (Sailor, "after_commit", print, "no 'after_commit' event"),
        (Sailor.name, "set", print, "no 'set' event"),
        (Session, "after_flush", print, "no 'after_flush' event.*before_flush"),
        (async_sessionmaker(), "do_orm_execute", print, "no 'do_orm_execute' event"),
        (Entity, "load", print, "propagate=True"),
        (AsyncSession, "after_commit", awaited, "never awaited"),
    ],
)
def test_a_listener_that_would_never_run_is_refused(target, name, listener, message):
    with pytest.raises(InvalidRequestError, match=message):
        event.listen(target, name, listener)


def test_sqlalchemys_own_events_still_work(listen):
    heard = hear(listen, orm.Session, ["after_commit"])
    with orm.Session() as session, session.begin():
        pass
    assert heard == ["after_commit"]
