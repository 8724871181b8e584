"""Building, resharding and dropping, on both stores."""

import itertools

import pytest
from sqlalchemy import Index, func, select
from sqlalchemy.exc import ArgumentError, SAWarning

import cassorm
from cassorm import Entity, Session, UniquenessConstraint, bulk_load, check, create_all, field
from cassorm.engine.dialect import database_of
from cassorm.exc import Conflict, MigrationBlocked, NotUnique, SchemaError
from cassorm.maintenance import migration
from cassorm.protocol.indexes.entries import SURE, written_at
from cassorm.protocol.indexes.walk import IndexRange
from cassorm.protocol.reader import Reader
from cassorm.store.requests import PutEntry, ReadCatalog, SetIntent
from cassorm_tests.maintenance.new_models import Member as New
from cassorm_tests.maintenance.old_models import Member as Old
from cassorm_tests.maintenance.raw import contents, overwrite, store_of
from cassorm_tests.store.asking import ask, write


class Bare(Entity, type_name="club.Member"):
    email: str
    age: int = field(default=0)
    city: str = field(default="Oslo")


class Resharded(Entity, type_name="club.Member"):
    email: str
    age: int = field(default=0)
    city: str = field(default="Oslo")
    __table_args__ = (Index("ix_city", "city", cassandra_shards=3),)


class Unique(Entity, type_name="club.Member"):
    email: str = field(unique=True)
    city: str = field(default="Oslo", index=True)


class Stop(Exception):
    pass


def stop_at(stage, after=0):
    calls = itertools.count()

    def progress(now, count):
        if now.startswith(stage) and next(calls) >= after:
            raise Stop

    return progress


@pytest.fixture
def members(engine):
    bulk_load(engine, [Old(id=f"m{n}", email=f"{n}@x", age=n % 3) for n in range(30)])


def change(engine, cls, id, **values):
    with Session(engine) as session, session.begin():
        member = session.get_one(cls, id)
        for name, value in values.items():
            setattr(member, name, value)


def add(engine, entity):
    with Session(engine) as session, session.begin():
        session.add(entity)
        session.flush()


def count(engine, cls, condition, by):
    with Session(engine) as session:
        statement = select(func.count()).select_from(cls).where(condition)
        assert by in session.explain(statement)
        return session.scalar(statement)


def assert_sound(engine, cls):
    assert [str(each) for each in check(engine, [cls]).findings if each.is_fault] == []


def test_it_builds_what_the_models_add(engine, members, migrate):
    before = ask(store_of(engine), ReadCatalog())
    assert str(migrate(New, dry_run=True)).splitlines() == [
        "build index ix_code on club.Member",
        "build index by_age on club.Member",
        "build constraint Member.email on club.Member",
    ]
    assert ask(store_of(engine), ReadCatalog()) == before
    assert count(engine, New, New.age == 1, "scan") == 10

    assert len(migrate(New).steps) == 3
    assert count(engine, New, New.age == 1, "by_age") == 10
    with pytest.raises(NotUnique, match="m7"):
        add(engine, New(email="7@x"))
    with pytest.raises(SchemaError, match="Deploy the newer model"):
        add(engine, Old(email="late@x"))
    assert not migrate(New)
    assert_sound(engine, New)


def test_it_confirms_what_writers_marked_behind_its_scan(engine, members, migrate):
    numbers = itertools.count()

    def write_behind_the_scan(stage, count):
        if stage.startswith("Indexing"):
            change(engine, New, "m1", age=9 + next(numbers))
            add(engine, New(email=f"{next(numbers)}@y"))
            store_of(engine)

    migrate(New, progress=write_behind_the_scan)
    assert check(engine, [New]).findings == []


def test_a_row_older_than_a_field_gets_one_value_for_good(engine, members, migrate):
    migrate(New)
    with Session(engine) as session:
        codes = [member.code for member in session.scalars(select(New))]
    assert len(set(codes)) == 30
    assert count(engine, New, New.code.in_(codes), "ix_code") == 30


def test_it_makes_a_store_from_nothing_without_waiting(url):
    engine = cassorm.create_engine(url)
    assert cassorm.migrate(engine, [New], dry_run=True).creates_tables
    assert cassorm.migrate(engine, [New], progress=stop_at("Waiting")).creates_tables
    assert count(engine, New, New.age == 1, "by_age") == 0
    engine.dispose()


def test_it_waits_for_an_empty_type_that_old_code_may_be_writing(engine, migrate):
    create_all(engine, [Old])
    with pytest.raises(Stop):
        migrate(New, progress=stop_at("Waiting"))
    assert count(engine, New, New.age == 0, "scan") == 0


def test_duplicates_are_listed_and_block_only_their_constraint(engine, members, migrate):
    for id in "m1", "m2", "m29":
        change(engine, Old, id, email="same@x")
    with pytest.raises(MigrationBlocked, match=r"Could not build constraint Member\.email") as blocked:
        migrate(New)
    twins = {each.id for each in blocked.value.findings}
    assert len(twins) == 2 and twins < {"m1", "m2", "m29"}
    assert count(engine, New, New.email == "same@x", "scan") == 3
    assert count(engine, New, New.age >= 0, "by_age") == 30

    [holder] = {"m1", "m2", "m29"} - twins
    change(engine, New, holder, email="holder@x")
    change(engine, New, twins.pop(), email="twin@x")
    migrate(New)
    with pytest.raises(NotUnique, match=twins.pop()):
        add(engine, New(email="same@x"))
    assert_sound(engine, New)


def test_a_constraint_that_cannot_be_built_does_not_shut_old_code_out(engine, members, migrate):
    class OnePerAge(Entity, type_name="club.Member"):
        age: int = field(unique=True)
        city: str = field(index=True)

    with pytest.raises(MigrationBlocked, match="and 7 more") as blocked:
        migrate(OnePerAge)
    assert len(blocked.value.findings) == 27
    add(engine, Old(email="still@x"))


def test_subclasses_share_a_new_constraint(engine, migrate):
    class Pet(Entity, type_name="club.Pet"):
        chip: int

    class Dog(Pet, type_name="club.Dog"):
        pass

    class ChippedPet(Entity, type_name="club.Pet"):
        chip: int = field(unique=True)

    class ChippedDog(ChippedPet, type_name="club.Dog"):
        pass

    bulk_load(engine, [Pet(id="pet", chip=1), Dog(id="dog", chip=1)])
    with pytest.raises(MigrationBlocked, match="'pet' has the same value"):
        migrate(ChippedPet)
    change(engine, ChippedDog, "dog", chip=2)
    migrate(ChippedPet)
    with pytest.raises(NotUnique, match="dog"):
        add(engine, ChippedPet(chip=2))


def test_an_unreadable_row_blocks_the_build_and_is_left_as_it_is(engine, members, migrate):
    overwrite(engine, "m3", props={"age": "three"})
    with pytest.raises(MigrationBlocked, match=r"Member\.age of the entity 'm3'"):
        migrate(New)
    assert [row.props["age"] for row in contents(engine, "entities") if row.key == "m3"] == ["three"]
    overwrite(engine, "m3", props={"age": "3"})
    migrate(New)
    assert count(engine, New, New.age == 3, "by_age") == 1


def test_claims_that_old_code_left_stale_block_nobody(engine, members, migrate):
    for name in "abcd":
        add(engine, New(id=name, email=f"{name}@x"))
        change(engine, Old, name, email=f"moved-{name}@x")
    add(engine, New(email="a@x"))
    assert bulk_load(engine, [New(email="b@x")], on_duplicate="skip") == 1
    with pytest.raises(NotUnique):
        add(engine, New(email="a@x"))
    add(engine, Old(id="heir", email="c@x"))
    lock = UniquenessConstraint(engine, [("scope", "key")])
    lock.acquire()

    migrate(New)
    add(engine, New(email="d@x"))
    with pytest.raises(NotUnique, match="heir"):
        add(engine, New(email="c@x"))
    assert lock.holders() == {("scope", "key"): lock.lock_id}
    assert_sound(engine, New)


def test_a_claim_backfilled_during_a_commit_that_gives_its_value_up_is_freed(engine, members, migrate):
    store = store_of(engine)

    def migrate_before_the_intents(wave):
        if any(type(request) is SetIntent for request in wave) and vars(store).pop("execute", None):
            migrate(Unique)
        return type(store).execute(store, wave)

    store.execute = migrate_before_the_intents
    change(engine, Unique, "m7", email="moved@x")
    assert count(engine, Unique, Unique.email == "moved@x", "email") == 1
    add(engine, Unique(email="7@x"))
    assert_sound(engine, Unique)


def test_an_interrupted_run_is_taken_up_where_it_stopped(engine, members, migrate, monkeypatch):
    monkeypatch.setattr(migration, "PAGE", 5)
    monkeypatch.setattr(migration, "_CHECKPOINT_EVERY", -1)
    with pytest.raises(Stop):
        migrate(New, progress=stop_at("Indexing", after=3))
    assert count(engine, New, New.age == 1, "scan") == 10
    stages = []
    migrate(New, progress=lambda *told: stages.append(told))
    assert sum(done for stage, done in stages if stage.startswith(("Indexing", "Waiting"))) == 15
    assert count(engine, New, New.age == 1, "by_age") == 10
    assert_sound(engine, New)


def test_dropping_is_named_and_needs_leave(engine, members, migrate):
    migrate(New)
    with pytest.raises(MigrationBlocked, match=r"drop index by_age .* drop constraint Member\.email.*--drop"):
        migrate(Old)
    assert count(engine, New, New.age == 1, "by_age") == 10

    migrate(Old, drop=True)
    assert (len(contents(engine, "entries")), contents(engine, "claims")) == (30, [])
    add(engine, Old(email="7@x", age=1))
    assert count(engine, New, New.age == 1, "scan") == 11
    assert not migrate(Old)


@pytest.mark.parametrize("purged", [False, True])
def test_an_index_declared_again_trusts_no_leftovers(engine, members, migrate, purged):
    before = contents(engine, "entries")
    if purged:
        migrate(Bare, drop=True)
        late = [(partition, key, written_at(state) + 1) for partition, key, state in before]
        write(
            store_of(engine),
            *[PutEntry(partition, key, SURE + at.to_bytes(8), at) for partition, key, at in late],
        )
    else:
        with pytest.raises(Stop):
            migrate(Bare, drop=True, progress=stop_at("Waiting for writers"))
    assert len(contents(engine, "entries")) == 30
    change(engine, Bare, "m0", city="Lima")
    with Session(engine) as session, session.begin():
        session.delete(session.get(Bare, "m1"))
    with pytest.warns(SAWarning, match="cassorm migrate"):
        create_all(engine, [Old])

    migrate(Old)
    assert count(engine, Old, Old.city == "Oslo", "ix_city") == 28
    assert count(engine, Old, Old.city == "Lima", "ix_city") == 1


def test_a_stream_does_not_go_on_in_a_dropped_index(engine, members, migrate):
    database = database_of(engine)
    walk = Reader(database.client).walk(IndexRange(Old.__mapper__.layout.indexes))
    assert len(database.run(walk.next(2))) == 2
    migrate(Bare, drop=True)
    with pytest.raises(Conflict, match="ix_city was dropped"):
        database.run(walk.next(100))


def test_both_models_write_and_count_before_during_and_after_a_resharding(engine, members, migrate):
    stages, added = set(), itertools.count(31)

    def write_and_count(stage, done):
        stages.add(stage)
        for cls in Resharded, Old:
            add(engine, cls(email="new@x"))
            total = next(added)
            for reader in Resharded, Old:
                assert count(engine, reader, reader.city == "Oslo", "") == total

    write_and_count("before", 0)
    plan = migrate(Resharded, progress=lambda stage, done: stage in stages or write_and_count(stage, done))
    write_and_count("after", 0)
    assert [step.action for step in plan.steps] == ["reshard", "retire"]
    assert len(stages) == 7
    assert count(engine, Resharded, Resharded.city == "Oslo", "ix_city") == 44
    assert_sound(engine, Resharded)


def test_a_build_that_another_run_has_undone_is_not_called_built(engine, members, migrate):
    def undo(stage, done):
        if stage == "Sweeping claims":
            migrate(Old, drop=True)
            add(engine, Old(email="7@x"))

    with pytest.raises(Conflict, match="Another migration"):
        migrate(New, progress=undo)
    assert count(engine, New, New.email == "7@x", "scan") == 2


@pytest.mark.parametrize("life", [-1, float("nan"), float("inf"), "3"])
def test_a_request_life_must_be_seconds(life):
    with pytest.raises(ArgumentError, match="number of seconds"):
        cassorm.migrate(cassorm.create_engine("cassandra+embedded://"), [New], request_life=life)
