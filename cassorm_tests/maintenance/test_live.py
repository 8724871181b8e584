"""Migrations, checks and repairs on the real stores, while programs write."""

import collections
import contextlib
import random
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import func, select

import cassorm
from cassorm import Session, bulk_load, check, repair
from cassorm.exc import Conflict, SchemaError
from cassorm.maintenance import migration
from cassorm.maintenance.findings import FAULTS
from cassorm.protocol.indexes.entries import SURE
from cassorm.protocol.layout import entry_key
from cassorm.store.requests import DeleteEntry, PutEntry, PutRow, Write
from cassorm_tests.maintenance.new_models import Member as New
from cassorm_tests.maintenance.old_models import Member as Old
from cassorm_tests.maintenance.raw import store_of
from cassorm_tests.maintenance.test_migrate import Stop, stop_at
from cassorm_tests.store.asking import write

MEMBERS = 200


@contextlib.contextmanager
def writing(url, cls):
    outcomes, stop, rng = collections.Counter(), threading.Event(), random.Random(cls.__module__)
    engine = cassorm.create_engine(url)

    def work():
        while not stop.wait(0.005):
            id = f"m{rng.randrange(MEMBERS)}"
            try:
                with Session(engine) as session, session.begin():
                    if (member := session.get(cls, id)) is None:
                        session.add(cls(id=id, email=uuid.uuid4().hex))
                    elif rng.random() < 0.2:
                        session.delete(member)
                    else:
                        member.email, member.age = uuid.uuid4().hex, rng.randrange(5)
                outcomes["stored"] += 1
            except (Conflict, SchemaError, cassorm.exc.NotUnique) as error:
                outcomes[type(error)] += 1

    with ThreadPoolExecutor(1) as pool:
        working = pool.submit(work)
        try:
            yield outcomes
        finally:
            stop.set()
    engine.dispose()
    working.result()


def test_a_build_under_old_and_new_writers_is_stopped_and_finished_by_two_runs(
    engine, url, migrate, monkeypatch
):
    monkeypatch.setattr(migration, "PAGE", 50)
    monkeypatch.setattr(migration, "_CHECKPOINT_EVERY", -1)
    bulk_load(engine, [Old(id=f"m{n}", email=f"{n}@x", age=n % 5) for n in range(MEMBERS)])
    with writing(url, Old) as old, writing(url, New) as new:
        while not (old["stored"] and new["stored"]):
            assert check(engine, [Old]).faults == 0
        with pytest.raises(Stop):
            migrate(New, request_life=0.5, progress=stop_at("Indexing", after=1))
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(migrate, [New, New]))
        for run in check, repair:
            assert [each for each in run(engine, [New]).findings if each.kind in FAULTS] == []
    assert old[SchemaError] and not new[SchemaError]
    assert check(engine, [New]).faults == 0
    with Session(engine) as session:
        ages = collections.Counter(member.age for member in session.scalars(select(New)))
        for age, count in ages.items():
            counting = select(func.count()).select_from(New).where(New.age == age)
            assert "by_age" in session.explain(counting) and session.scalar(counting) == count


def test_old_code_that_sleeps_through_a_build_leaves_no_query_wrong(
    engine, url, migrate, monkeypatch, caplog
):
    bulk_load(engine, [Old(email="early@x", age=7)])
    sleeper = cassorm.create_engine(url)
    execute = store_of(sleeper).execute

    def delayed(wave):
        match wave:
            case [Write(mutations=[PutRow()])]:
                migrate(New)
        return execute(wave)

    def aged_seven():
        with Session(engine) as session:
            statement = select(New).where(New.age == 7)
            return len(session.scalars(statement).all()), "by_age" in session.explain(statement)

    monkeypatch.setattr(store_of(sleeper), "execute", delayed)
    with Session(sleeper) as session, session.begin():
        session.add(Old(email="late@x", age=7))
    sleeper.dispose()
    assert "until `cassorm migrate` is run again" in caplog.text
    assert aged_seven() == (2, False)
    migrate(New)
    assert aged_seven() == (2, True)
    assert check(engine, [New]).faults == 0


@pytest.mark.parametrize("url", ["cassandra"], indirect=True)
@pytest.mark.parametrize("before", [0, 700], ids=["tombstones first", "entries first"])
def test_a_partition_full_of_tombstones_is_examined_like_any_other(engine, before):
    bulk_load(engine, [Old(email=f"{n}@x") for n in range(20)])
    partition = Old.__mapper__.layout.indexes[0].partitions(b"")[0]
    write(store_of(engine), *[DeleteEntry(partition, b"\1" + n.to_bytes(3), 5) for n in range(100_100)])
    strays = [entry_key(b"\0" if n < before else b"\xf0", f"gone{n}", bytes(8)) for n in range(before + 3)]
    write(store_of(engine), *[PutEntry(partition, key, SURE + (5).to_bytes(8), 5) for key in strays])
    report = check(engine, [Old])
    assert report.found == {"stale entry": len(strays)}
    assert report.examined["entries"] == 20 + len(strays)
