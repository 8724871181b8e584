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
from cassorm.store.requests import DeleteEntry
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


@pytest.mark.parametrize("url", ["cassandra"], indirect=True)
def test_a_partition_full_of_tombstones_hides_nothing_else(engine):
    bulk_load(engine, [Old(email=f"{n}@x") for n in range(20)])
    write(store_of(engine), *[DeleteEntry(b"graveyard", n.to_bytes(4), 5) for n in range(100_100)])
    report = check(engine, [Old])
    assert report.found == {"unexamined partition": 1}
    assert report.examined["entries"] >= 20
