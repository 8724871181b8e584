"""The store's space, and the tools, with entities that run out."""

import io
import json
import time
from datetime import UTC, datetime

import pytest
from sqlalchemy import func, select

from cassorm import Entity, Session, check, create_all, field, inspect, migrate, repair, set_ttl
from cassorm.engine.dialect import database_of
from cassorm.exc import NotUnique
from cassorm.maintenance.describing import describe_entities
from cassorm.protocol import deadlines
from cassorm.protocol.indexes.entries import SURE, SURE_UNTIL, split_deadline, written_at
from cassorm.store.embedded import tables
from cassorm.store.requests import PutEntry, PutRow
from cassorm.transfer.exporting import export_lines
from cassorm.transfer.faults import BadFile
from cassorm.transfer.importing import import_file
from cassorm_tests.maintenance.raw import contents, die_in_commit, now, store_of
from cassorm_tests.store.asking import write
from cassorm_tests.ttl.models import MODELS, Badge, Holder, LifeBadge
from cassorm_tests.ttl.test_sessions import retime, store, visible

MAPPERS = [cls.__mapper__ for cls in MODELS]


def entries(engine):
    return [each for each in contents(engine, "entries") if not each[0].startswith(b"departed")]


def test_the_store_reclaims_the_space_and_keeps_what_was_lengthened(engine, wait, monkeypatch):
    monkeypatch.setattr(deadlines, "MARGIN", 1)
    monkeypatch.setattr(tables, "PURGE_EVERY", 0)
    database = database_of(engine)
    database.store.close()
    store(engine, *(Badge(id=id, code=id) for id in "abc"))
    with Session(engine) as session, session.begin():
        for badge in session.get_many(Badge, ["a", "b", "c"]):
            set_ttl(badge, 3)
        session.add(set_ttl(Holder(), 3))
    store(engine, set_ttl(Holder(), 3))
    retime(engine, "b", None)
    die_in_commit(engine, Badge, {"c": {"uses": "1"}}, decided=True, deadline=0)
    time.sleep(4.1)
    write(store_of(engine))
    assert {row.key: row.version is not None for row in contents(engine, "entities")} == {
        "b": True,
        "c": False,
    }
    assert visible(engine) == "bc"
    assert sorted(row.owner for row in contents(engine, "claims")) == ["b", "c"]
    assert len(entries(engine)) <= 2 * len(Badge.__mapper__.layout.indexes) + 1  # and the one that "c" left


def test_repair_deletes_what_the_store_has_kept(engine, wait):
    store(engine, Holder(favourite=Badge(id="a", code="A")), LifeBadge(id="b", code="B"))
    kept = len(entries(engine)) // 2
    wait(100)
    assert check(engine, MODELS).found == {"loose reference": 1}
    wait(3600)
    report = check(engine, MODELS)
    assert (report.faults, report.found["past its ttl"]) == (0, 2 + kept)
    repair(engine, MODELS, clear_dangling=True)
    assert check(engine, MODELS).findings == []
    assert [len(contents(engine, "entities")), len(contents(engine, "claims")), len(entries(engine))] == [
        2,
        1,
        kept,
    ]


@pytest.mark.parametrize("deadline", [0, 1])
def test_wrong_deadlines_in_entries_and_claims_are_mended(engine, wait, deadline):
    store(engine, Badge(id="a", code="A"))
    (claim,), stored = contents(engine, "claims"), entries(engine)
    write(store_of(engine), PutRow(deadlines.with_deadline(claim, deadline), now()))
    for partition, key, state in stored:
        at, rest = written_at(state) + 1, split_deadline(state)[0][9:]
        head = SURE_UNTIL + at.to_bytes(8) + deadline.to_bytes(8) if deadline else SURE + at.to_bytes(8)
        write(store_of(engine), PutEntry(partition, key, head + rest, at))
    claim_fault = "missing claim" if deadline else "stale claim"
    assert check(engine, MODELS).found.items() >= {"stale entry": len(stored), claim_fault: 1}.items()
    assert repair(engine, MODELS).faults == 0
    assert visible(engine) == "a"
    with pytest.raises(NotUnique):
        store(engine, Badge(code="A"))
    wait(61)
    store(engine, Badge(id="b", code="A"))
    assert visible(engine) == "b"


def test_a_migration_builds_on_the_living(engine, wait):
    def release(**declared):
        body = {
            "__annotations__": {"code": str, "n": int},
            "code": field(**declared),
            "n": field(default=0, index=bool(declared)),
        }
        return type(Entity)("Slip", (Entity,), body, type_name="ttl.Slip", ttl=60)

    old, new = release(), release(unique=True)
    create_all(engine, [old])
    store(engine, set_ttl(old(code="twin"), 5), old(code="twin"), set_ttl(old(code="other"), None))
    wait(6)
    migrate(engine, [new], request_life=0)

    def count():
        return Session(engine).scalar(select(func.count()).select_from(new).where(new.n == 0))

    assert (count(), check(engine, [new]).faults) == (2, 0)
    with pytest.raises(NotUnique):
        store(engine, new(code="twin"))
    wait(60)
    assert count() == 1
    store(engine, new(code="twin"))


def test_export_and_import_carry_deadlines(engine, wait):
    def exported():
        export_lines(engine, MAPPERS, output := io.BytesIO())
        return output.getvalue()

    def load(data):
        import_file(engine, MAPPERS, io.BytesIO(data), on_duplicate="replace")

    moment = datetime(2100, 1, 1, 0, 0, 0, 1, tzinfo=UTC)
    store(engine, Badge(id="a"), set_ttl(Badge(id="b"), None), set_ttl(Badge(id="c"), 5))
    store(engine, set_ttl(Holder(id="h"), moment), Holder(id="i"))
    wait(6)
    first = exported()
    records = {each["id"]: each.get("$deadline", "absent") for each in map(json.loads, first.splitlines())}
    assert records | {"a": ""} == {"a": "", "b": None, "h": moment.isoformat(), "i": "absent"}
    database = database_of(engine)
    assert database.run(describe_entities(database.client, MAPPERS, "h"))[0]["deadline"] == moment.isoformat()
    retime(engine, "a", None)
    retime(engine, "b", 1)
    wait(2)
    load(first)
    assert exported() == first
    load(b'{"$type": "Badge", "id": "c"}')
    wait(55)
    assert visible(engine) == "bc"
    wait(10)
    assert visible(engine) == "b"
    with pytest.raises(BadFile, match="deadline"):
        load(b'{"$type": "Badge", "id": "d", "$deadline": "2100-01-01T00:00:00"}')
    assert inspect(Session(engine).get(Holder, "h")).deadline == moment
