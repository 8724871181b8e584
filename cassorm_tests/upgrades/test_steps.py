"""Each step runs once on each row, and a row that it does not fit is left alone."""

import copy
import pickle
import re
import uuid

import pytest
from sqlalchemy import UniqueConstraint, select, update

import cassorm
from cassorm import Entity, Session, bulk_load, check, create_all, field, repair, upgrade
from cassorm.exc import Conflict, CorruptData, MigrationBlocked, ModelError, NotUnique, SchemaError
from cassorm.model.mapping.mapper import mapper_of
from cassorm.protocol.deadlines import deadline_of
from cassorm_tests.maintenance.raw import overwrite, store_of
from cassorm_tests.store.asking import read

DOUBLE = upgrade.convert("n", int, int, lambda n: 2 * n)
INCREASE = upgrade.convert("n", int, int, lambda n: n + 1)


def release(steps=None, **fields):
    """A class of the type "Counter". A field is an annotation, or a pair of that and its `field()`."""
    pairs = {name: each if isinstance(each, tuple) else (each, field()) for name, each in fields.items()}
    body = {name: declared for name, (_, declared) in pairs.items()}
    body["__annotations__"] = {name: annotation for name, (annotation, _) in pairs.items()}
    if steps is not None:
        body["__upgrades__"] = steps
    return type(Entity)("Counter", (Entity,), body, type_name="Counter")


def get(engine, cls, id="a"):
    with Session(engine) as session:
        return session.get_one(cls, id)


def change(engine, cls, id="a", **values):
    with Session(engine) as session, session.begin():
        entity = session.get_one(cls, id)
        for name, value in values.items():
            setattr(entity, name, value)


def stored(engine, id="a"):
    return read(store_of(engine), id)


@pytest.fixture
def old(engine):
    cls = release(n=int, label=str)
    bulk_load(engine, [cls(id="a", n=5, label="x"), cls(id="b", n=0, label="y")])
    return cls


def test_reading_and_guarding_store_nothing_new(engine, old):
    new, before = release({2: DOUBLE}, n=int, label=str), stored(engine)
    assert get(engine, new).n == 10
    assert stored(engine) == before
    with Session(engine, expire_on_commit=False) as session:
        entity = session.get_one(new, "a", with_for_update=True)
        session.commit()
        assert (stored(engine).props, stored(engine).version) == (before.props, before.version)
        entity.label, entity.n = "z", entity.n + 1
        session.commit()
    assert get(engine, new).n == 11


def test_a_refused_commit_puts_back_the_row_as_it_was(engine, old):
    new, before = release({2: DOUBLE}, n=int, label=str), stored(engine)
    with Session(engine) as session:
        session.get_one(new, "a").label = session.get_one(new, "b").label = "z"
        change(engine, old, "b", n=1)
        with pytest.raises(Conflict):
            session.commit()
    assert stored(engine).props == before.props
    assert (get(engine, new).n, get(engine, new, "b").n) == (10, 2)


def test_a_step_runs_once_whatever_the_writers_call_their_version(engine, old, migrate):
    new, partial = release({"1.0": DOUBLE}, n=int, label=str), release(label=str)
    for id, version in ("a", "1.0"), ("b", "9.9"):
        change(engine, old, id, n=3)
        overwrite(engine, id, appversion=version)
        change(engine, new, id, label="new")
        change(engine, partial, id, label="old")
        overwrite(engine, id, appversion="0.1")
        assert (get(engine, new, id).n, get(engine, new, id).label) == (6, "old")
    with pytest.raises(CorruptData, match=r"Counter\.n of the entity 'a' .* Deploy the newer model"):
        get(engine, old)
    migrate(new)
    assert get(engine, new).n == 6
    with pytest.raises(SchemaError, match=r"Counter has had the upgrade to 1\.0"):
        change(engine, partial, label="late")
    with pytest.raises(SchemaError, match="Deploy the newer model"):
        migrate(old, drop=True)


def test_steps_run_by_version_and_one_may_be_appended_to_the_last(engine, old):
    change(engine, release({"1.9": DOUBLE}, n=int, label=str), label="z")
    for steps in (
        {"1.10": INCREASE, "1.9": DOUBLE},
        {"1.9": [DOUBLE, upgrade.run(lambda row: INCREASE.apply(row))]},
    ):
        cls = release(steps, n=int, label=str)
        assert (get(engine, cls).n, get(engine, cls, "b").n) == (11, 1)


@pytest.mark.parametrize("steps", [{1: INCREASE, 2: DOUBLE}, {3: DOUBLE}, {2: upgrade.add("n", int, 1)}])
def test_an_edited_history_is_refused(engine, old, steps):
    change(engine, release({2: DOUBLE}, n=int, label=str), label="z")
    with pytest.raises(CorruptData, match="Counter 'a' has had other upgrade steps"):
        get(engine, release(steps, n=int, label=str))


def test_old_code_reads_and_keeps_what_was_added(engine, old):
    new = release(
        {2: upgrade.add("tags", list[str], lambda row: [row.id, row.app_version])}, n=int, tags=list[str]
    )
    change(engine, new, n=6)
    change(engine, old, n=7)
    assert (get(engine, new).n, get(engine, new).tags, get(engine, old).label) == (7, ["a", "1.0"], "x")


def test_statements_copies_and_replacements_see_the_new_form(engine, old):
    new = release({2: DOUBLE}, n=int, label=str)
    with Session(engine) as session, session.begin():
        session.execute(update(new).where(new.n == 10).values(n=new.n + 1))
    bulk_load(engine, [new(id="b", n=4, label="z")], on_duplicate="replace")
    assert (get(engine, new).n, get(engine, new, "b").n) == (11, 4)
    bulk_load(engine, [old(id="c", n=1, label="z")])
    with Session(engine) as session, session.begin():
        session.add(copied := copy.deepcopy(get(engine, new, "c")))
        copied.label = "copied"
    assert (get(engine, new, "c").n, get(engine, new, "c").label) == (2, "copied")


@pytest.mark.parametrize(
    ("step", "fields", "blamed"),
    [
        (upgrade.convert("n", int, int, lambda n: 10 // n), {"n": int}, "n"),
        (upgrade.convert("n", int, int, lambda n: n or "none"), {"n": int}, "n"),
        (
            upgrade.run(lambda row: row.set("n", list[int], [1]) if row.id == "a" else None),
            {"n": list[int]},
            "n",
        ),
        (
            upgrade.run(lambda row: row.id == "b" and row.set("label", str, ""), changes="n"),
            {"n": int},
            "label",
        ),
        (
            upgrade.convert("label", str, str, lambda text: text * (9 << 20) if text == "y" else text),
            {"label": str},
            "label",
        ),
    ],
    ids=["raises", "wrong type", "no fit", "undeclared change", "too large"],
)
def test_a_row_that_does_not_fit_is_named_and_never_written(engine, old, migrate, step, fields, blamed):
    new, before = release({2: step}, **fields), stored(engine, "b")
    message = rf"Counter\.{blamed} of the entity 'b'"
    with pytest.raises(CorruptData, match=message):
        get(engine, new, "b")
    with pytest.raises(CorruptData, match=message), Session(engine) as session:
        session.scalars(select(new)).all()
    with pytest.raises(MigrationBlocked, match=message):
        migrate(new)
    assert [(each.kind, each.id) for each in repair(engine, [new]).findings if each.is_fault] == [
        ("unreadable row", "b")
    ]
    assert stored(engine, "b") == before and "$upgrades" in stored(engine).props
    change(engine, old, "b", n=1)  # the earlier release may write again, and so correct it


def test_a_rename_overwrites_nothing(engine, old):
    with pytest.raises(CorruptData, match=r"Counter\.label of the entity 'a'.*already has a value"):
        get(engine, release({2: upgrade.rename("n", "label")}, label=int))


def test_a_removal_is_named_and_needs_leave(engine, old, migrate):
    new = release({2: [DOUBLE, upgrade.remove("label")]}, n=int)
    assert str(migrate(new, dry_run=True)).splitlines() == [
        "upgrade Counter to 2: convert n",
        "upgrade Counter to 2: remove label, deleting its values",
    ]
    with pytest.raises(MigrationBlocked, match=r"remove label, deleting its values.*--drop"):
        migrate(new)
    assert stored(engine).props == {"identity": "a", "n": "5", "label": "x"}
    migrate(new, drop=True)
    assert (stored(engine).props["n"], "label" in stored(engine).props) == ("10", False)
    later = release({2: [DOUBLE, upgrade.remove("label")], 3: INCREASE}, n=int)
    assert str(migrate(later)) == "upgrade Counter to 3: convert n"
    assert stored(engine).props["n"] == "11"


def test_a_type_without_rows_needs_no_leave_and_no_pass(engine, migrate):
    new, stages = release({2: [DOUBLE, upgrade.remove("label")]}, n=int), []
    migrate(new, progress=lambda stage, count: stages.append(stage))
    bulk_load(engine, [new(id="a", n=5)])
    assert (stages, get(engine, new).n, bool(migrate(new))) == ([], 5, False)


def test_values_that_a_step_makes_equal_are_listed_and_can_be_corrected(engine, migrate):
    old = release(label=(str, field(unique=True)))
    bulk_load(engine, [old(id="a", label="Ada"), old(id="b", label="ADA"), old(id="c", label="Cy")])
    new = release({2: upgrade.convert("label", str, str, str.lower)}, label=(str, field(unique=True)))
    with pytest.raises(MigrationBlocked, match="duplicate"):
        migrate(new)
    with pytest.raises(NotUnique, match="'c'"):
        change(engine, new, "b", label="cy")
    change(engine, new, "b", label="bo")
    migrate(new)
    assert not migrate(new, dry_run=True) and check(engine, [new]).faults == 0


def test_a_step_that_differs_each_time_is_fixed_by_migrate(engine, old, migrate):
    step = upgrade.add("token", str, lambda row: uuid.uuid4().hex)
    new = release({2: step}, token=(str, field(unique=True, index=True)))
    migrate(new)
    token = get(engine, new).token
    with Session(engine) as session:
        assert session.scalars(select(new.id).filter_by(token=token)).all() == ["a"]
    assert check(engine, [new]).faults == 0


def test_an_index_that_was_renamed_earlier_gives_way_to_a_conversion(engine, migrate):
    bulk_load(engine, [release(m=(int, field(index=True, unique=True)))(id="a", m=1)])
    steps = {2: upgrade.rename("m", "n")}
    migrate(release(steps, n=(int, field(index=True, unique=True))))
    new = release(steps | {3: DOUBLE}, n=(int, field(index=True, unique=True)))
    bulk_load(engine, [new(id="b", n=1)])
    assert [step.action for step in migrate(new).steps] == ["upgrade", "build", "build", "retire", "retire"]
    assert (get(engine, new).n, check(engine, [new]).faults) == (2, 0)


def test_serializable_sees_an_old_row_come_to_match(engine, old):
    new = release({2: DOUBLE}, n=int, label=str)
    with Session(engine.execution_options(isolation_level="SERIALIZABLE")) as session:
        session.scalars(select(new).filter_by(n=10)).one().label = "the only ten"
        change(engine, old, "b", n=5)
        with pytest.raises(Conflict):
            session.commit()


def test_an_upgrade_keeps_a_deadline(engine, old, migrate):
    bulk_load(engine, [cassorm.set_ttl(old(id="c", n=1, label="z"), 3600)])
    deadline = deadline_of(stored(engine, "c"))
    migrate(release({2: DOUBLE}, n=int))
    assert deadline and (deadline_of(stored(engine, "c")), stored(engine, "c").props["n"]) == (deadline, "2")


def test_a_constraint_that_no_step_replaces_is_not_dropped_unasked(engine, migrate):
    old = release(n=int, label=(str, field(unique=True)))
    bulk_load(engine, [old(id="a", n=1, label="x")])
    new = release({2: upgrade.run(lambda row: None)}, n=int, label=str)
    with pytest.raises(SchemaError, match=r"keeps Counter\.label"):
        change(engine, new, n=2)
    with pytest.raises(MigrationBlocked, match=r"drop constraint Counter\.label"):
        migrate(new)


def test_subclasses_inherit_steps_and_share_a_constraint(engine, migrate):
    class Pet(Entity, abstract=True, type_name="pets.Pet"):
        tag: str = field(unique=True)
        n: int

    class Cat(Pet, type_name="pets.Cat"): ...

    bulk_load(engine, [Cat(id="a", tag="A", n=1)])

    class Pet(Entity, abstract=True, type_name="pets.Pet"):
        tag: str = field(unique=True)
        n: int
        __upgrades__ = {2: upgrade.convert("tag", str, str, str.lower), 4: INCREASE}

    class Feline(Pet, type_name="pets.Feline"):
        __upgrades__ = {3: [upgrade.rename_type("pets.Cat"), DOUBLE]}

    class Dog(Pet, type_name="pets.Dog"): ...

    cat = get(engine, Pet)
    assert (type(cat), cat.tag, cat.n) == (Feline, "a", 3)
    for _ in range(2):
        with pytest.raises(NotUnique):
            bulk_load(engine, [Dog(tag="a", n=1)])
        migrate(Pet)
    assert check(engine, [Pet]).faults == 0


def test_an_optional_field_takes_its_default_only_from_a_row_that_is_older(engine, old, migrate):
    def new(default, **options):
        return release(n=int, bio=(str | None, field(default=default, **options)))

    assert get(engine, new("none yet")).bio == "none yet"
    change(engine, new("none yet"), bio=None)
    change(engine, old, n=6)
    bulk_load(engine, [new(None)(id="c", n=1), old(id="d", n=1, label="")])
    overwrite(engine, "d", storeversion="1")  # as Polygene writes it, so that None cannot be told from older
    change(engine, old, "d", n=2)
    indexed = new("none yet", index=True)
    for _ in range(2):
        with Session(engine) as session:
            assert session.scalars(select(indexed.id).filter_by(bio="none yet")).all() == ["b"]
            assert sorted(session.scalars(select(indexed.id).filter_by(bio=None))) == ["a", "c", "d"]
        migrate(indexed)
    assert check(engine, [indexed]).faults == 0


def test_an_index_stays_right_when_a_default_is_given_later(engine, old, migrate):
    migrate(release(bio=(str | None, field(default=None, index=True))))
    assert get(engine, release(bio=(str | None, field(default="later", index=True)))).bio is None


@pytest.mark.parametrize(
    ("steps", "fault"),
    [
        ([DOUBLE], "it is no dict"),
        ({"v2": DOUBLE}, "'v2' is no version"),
        ({1.1: DOUBLE}, "1.1 is no version"),
        ({2: len}, "Wrap it in upgrade.run()"),
        ({2: [DOUBLE, INCREASE]}, "Give it a version of its own"),
        ({2: DOUBLE, "2.0": INCREASE}, "Give it a version of its own"),
        ({2: upgrade.rename("n", "n")}, "the two names are the same"),
        ({2: upgrade.rename("m", "lable")}, "Did you mean 'label'?"),
        ({2: upgrade.add("gone", int, 1)}, "add upgrade.remove('gone')"),
        ({2: upgrade.remove(3)}, "3 is no name"),
        ({2: upgrade.remove("identity")}, "cassorm's own"),
        ({2: upgrade.add("n", int, "one")}, 'in the step "2: add n"'),
        ({2: upgrade.convert("n", object, int, int)}, 'in the step "2: convert n"'),
        ({2: upgrade.convert("n", Entity, int, int)}, "upgrade.One"),
        ({2: upgrade.convert("n", int, int, 2)}, "2 is no function"),
        ({2: upgrade.rename_type("Counter")}, "Give the former one"),
    ],
)
def test_a_bad_declaration_is_explained(steps, fault):
    with pytest.raises(ModelError, match=r"Counter\.__upgrades__: .*" + re.escape(fault)):
        mapper_of(release(steps, n=int, label=str))


def test_a_subclass_cannot_alter_a_shared_unique_value():
    class Base(Entity):
        n: int
        __table_args__ = (UniqueConstraint("n"),)

    class Odd(Base):
        __upgrades__ = {2: DOUBLE}

    with pytest.raises(ModelError, match="unique in all of Base"):
        mapper_of(Odd)


def test_a_former_type_name_is_not_free():
    class Tool(Entity):
        __upgrades__ = {2: upgrade.rename_type("Gadget")}

    class Gadget(Entity): ...

    with pytest.raises(ModelError, match="'Gadget' is also that of"):
        create_all(cassorm.create_engine("cassandra+embedded://"), [Tool, Gadget])


def pickled_across(monkeypatch, entity, later):
    """Pickle an entity under its own release, and load it under a later one."""
    for cls in type(entity), later:
        cls.__module__ = __name__
    monkeypatch.setitem(globals(), "Counter", type(entity))
    data = pickle.dumps(entity)
    monkeypatch.setitem(globals(), "Counter", later)
    return pickle.loads(data)


def test_a_pickle_from_before_a_step_is_refused(engine, old, monkeypatch):
    new = release({2: DOUBLE}, n=int, label=str)
    for entity in get(engine, old), old(n=1, label="unstored"):
        with pytest.raises(pickle.UnpicklingError, match='before the step "2: convert n"'):
            pickled_across(monkeypatch, entity, new)
    assert pickled_across(monkeypatch, get(engine, new), new).n == 10


@pytest.mark.parametrize("changed", [False, True])
def test_a_pickle_from_before_a_field_takes_its_default(engine, old, monkeypatch, changed):
    new = release(n=int, label=str, note=(str | None, field(default="new")))
    with Session(engine) as session:
        entity = session.get(old, "a")
        entity.label = "z" if changed else "x"
        session.flush()
    with Session(engine) as session, session.begin():
        session.add(entity := pickled_across(monkeypatch, entity, new))
        assert (entity.note, bool(session.dirty)) == ("new", changed)
        entity.n = 6
    assert get(engine, new).note == "new"


def test_the_default_that_is_stored_is_the_one_that_was_shown(engine, old):
    new = release(n=int, label=str, token=(uuid.UUID | None, field(factory=uuid.uuid4)))
    with Session(engine) as session:
        entity = session.get(new, "a")
        session.commit()
        session.get(new, "a").n = 6
        session.commit()
    assert get(engine, new).token == entity.token
