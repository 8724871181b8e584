"""Damage of each kind is planted, found and mended, on both stores."""

import zlib

import pytest
from msgspec import structs
from sqlalchemy import func, select

from cassorm import Session, UniquenessConstraint, check, create_all, repair
from cassorm.exc import NotUnique
from cassorm.maintenance import audit, tally
from cassorm.protocol.indexes.entries import UNSURE, written_at
from cassorm.protocol.layout import entry_key, id_in
from cassorm.store.requests import RECORD_TTL, DeleteEntry, DeleteRow, PutEntry, PutRow, Row, SetIntent, Slice
from cassorm_tests.maintenance.raw import contents, die_in_commit, now, overwrite, store_of
from cassorm_tests.maintenance.shop_models import Maker, Ware
from cassorm_tests.store.asking import ask, read, write

MODELS = [Maker, Ware]


@pytest.fixture(autouse=True)
def shop(engine):
    create_all(engine, MODELS)
    with Session(engine) as session, session.begin():
        acme = Maker(id="acme", name="Acme")
        wares = [Ware(id=id, code=id.upper(), price=5, stock=1, tags=["x", id], maker=acme) for id in "abc"]
        session.add_all(wares)
    store_of(engine)


def faults(report):
    return sorted({(each.kind, each.id) for each in report.findings if each.is_fault})


def mend(engine, expected, **options):
    assert faults(check(engine, MODELS)) == expected
    assert repair(engine, MODELS, **options).faults == 0
    assert check(engine, MODELS).findings == []


def ids(engine, condition):
    with Session(engine) as session:
        found = sorted(ware.id for ware in session.scalars(select(Ware).where(condition)))
        assert session.scalar(select(func.count()).select_from(Ware).where(condition)) == len(found)
        return "".join(found)


def add(engine, **values):
    with Session(engine) as session, session.begin():
        session.add(Ware(**values))


def test_a_sound_store_has_no_findings_and_repair_leaves_it_alone(engine):
    UniquenessConstraint(engine, [("scope", "key")]).acquire()
    before = [contents(engine, table) for table in ("entities", "claims", "entries")]
    report = check(engine, MODELS)
    assert (
        report.findings == []
        and report.examined.items() >= {"entities": 4, "claims": 5, "entries": 15}.items()
    )
    assert repair(engine, MODELS).findings == []
    assert [contents(engine, table) for table in ("entities", "claims", "entries")] == before


def test_only_the_entities_that_disagree_are_read_by_key(engine, monkeypatch):
    store, read_by_key = store_of(engine), []
    execute = store.execute

    def recording(wave):
        read_by_key.extend(id_in(each.start) for each in wave if isinstance(each, Slice))
        return execute(wave)

    monkeypatch.setattr(store, "execute", recording)
    monkeypatch.setattr(tally, "hash", lambda item: zlib.crc32(repr(item).encode()), raising=False)
    assert check(engine, MODELS).findings == read_by_key == []
    overwrite(engine, "b", props={"price": "9"})
    assert check(engine, MODELS).faults and set(read_by_key) == {"b"}


def test_missing_entries(engine):
    lost = [entry for entry in contents(engine, "entries") if id_in(entry[1]) == "b"]
    write(store_of(engine), *[DeleteEntry(at, key, written_at(state)) for at, key, state in lost])
    assert ids(engine, Ware.price == 5) == "ac"
    mend(engine, [("missing entry", "b")])
    assert ids(engine, Ware.price == 5) == ids(engine, Ware.tags.contains("x")) == "abc"


def test_a_missing_claim(engine):
    [claim] = [claim for claim in contents(engine, "claims") if claim.owner == "a"]
    write(store_of(engine), DeleteRow(claim.key, now()))
    mend(engine, [("missing claim", "a")])
    with pytest.raises(NotUnique):
        add(engine, code="A")


def test_an_update_by_polygene(engine):
    overwrite(engine, "a", props={"price": "9", "code": "Z"})
    kinds = ["missing claim", "missing entry", "stale claim", "stale entry"]
    mend(engine, [(kind, "a") for kind in kinds])
    assert [ids(engine, each) for each in (Ware.price == 5, Ware.price == 9, Ware.code == "Z")] == [
        "bc",
        "a",
        "a",
    ]
    add(engine, code="A")


def test_a_stale_image_in_a_covering_index(engine):
    overwrite(engine, "a", manyassocs={"parts": "b"})
    mend(engine, [("stale entry", "a")])
    with Session(engine) as session:
        assert [
            len(ware.parts) for ware in session.scalars(select(Ware).where(Ware.stock == 1).order_by(Ware.id))
        ] == [1, 0, 0]


def test_a_delete_and_an_insert_by_polygene(engine):
    heir = Row("d", "0", type="shop.Ware", props={"identity": "d", "code": "C", "price": "5"})
    write(store_of(engine), DeleteRow("c", now()), PutRow(heir, now()))
    mend(engine, [("missing claim", "d"), ("missing entry", "d"), ("stale claim", "c"), ("stale entry", "c")])
    assert (ids(engine, Ware.price == 5), ids(engine, Ware.code == "C")) == ("abd", "d")


def test_duplicates_are_named_and_left(engine):
    overwrite(engine, "b", props={"code": "A"})
    assert faults(repair(engine, MODELS)) == faults(check(engine, MODELS)) == [("duplicate", "b")]
    for id in "ac":
        overwrite(engine, id, props={"code": "twin"})
    assert [kind for kind, _ in faults(repair(engine, MODELS))] == ["duplicate"]
    assert len(contents(engine, "entities")) == 4


def test_dangling_references_are_taken_out_only_on_request(engine):
    suppliers = '{"main":"acme","spare":"gone"}'
    overwrite(
        engine,
        "a",
        assocs={"maker": "gone"},
        manyassocs={"parts": "b,lost,b"},
        namedassocs={"suppliers": suppliers},
    )
    report = repair(engine, MODELS)
    assert (report.found["loose reference"], faults(report)) == (2, [("dangling reference", "a")])
    mend(engine, [("dangling reference", "a")], clear_dangling=True)
    row = read(store_of(engine), "a")
    assert (row.assocs, row.manyassocs, row.namedassocs) == (
        {},
        {"parts": "b,b"},
        {"suppliers": '{"main":"acme"}'},
    )


@pytest.mark.parametrize("looked_first", [False, True])
@pytest.mark.parametrize("decided", [False, True])
def test_what_a_crash_leaves_is_no_fault_and_is_finished(engine, decided, looked_first):
    die_in_commit(engine, Ware, {"a": {"price": "7", "code": "Z"}, "b": {"price": "7"}}, decided=decided)
    if looked_first:
        report = check(engine, MODELS)
        assert report.faults == 0 and "unfinished commit" in report.found
        assert ("lasting records" in report.found) == decided
    assert repair(engine, MODELS).faults == 0
    assert all(expires for _, expires in contents(engine, "records"))
    assert not any(row.intent for table in ("entities", "claims") for row in contents(engine, table))
    assert check(engine, MODELS).findings == []
    assert (ids(engine, Ware.price == 7), ids(engine, Ware.code == "Z")) == (
        ("ab", "a") if decided else ("", "")
    )


def test_a_mark_without_a_row_is_kept_for_a_week(engine):
    partition = contents(engine, "entries")[0][0]
    for id, at in ("recent", now()), ("ancient", now() - RECORD_TTL * 1_000_001):
        write(
            store_of(engine),
            PutEntry(partition, entry_key(b"", id, b"12345678"), UNSURE + at.to_bytes(8), at),
        )
    assert check(engine, MODELS).found == {"unsure entry": 2}
    repair(engine, MODELS)
    assert [each.id for each in check(engine, MODELS).findings] == ["recent"]


def test_unreadable_rows_are_named_and_never_written(engine):
    store = store_of(engine)
    overwrite(engine, "a", props={"price": "dear"})
    write(store, PutRow(structs.replace(read(store, "b"), meta=b"junk"), now()))
    assert ask(store, SetIntent("c", "0", read(store, "c").meta, b"junk"))
    before = [read(store, id) for id in "abc"]
    for run in check, repair:
        assert faults(run(engine, MODELS)) == [("unreadable row", id) for id in "abc"]
    assert [read(store, id) for id in "abc"] == before


def test_an_oversize_partition_and_a_type_without_a_model_are_noted(engine, monkeypatch):
    write(store_of(engine), PutRow(Row("stray", "0", type="Other"), now()))
    monkeypatch.setattr(audit, "MOST_PARTITION_BYTES", 100)
    report = check(engine, MODELS)
    noted = {(each.kind, each.subject) for each in report.findings}
    assert report.faults == 0 and noted >= {("oversize partition", "Ware.ix_maker"), ("other type", "Other")}
