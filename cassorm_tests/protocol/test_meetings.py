"""Where the protocol's parts meet each other, a fork, or a datacenter that lags."""

import os

import pytest
from msgspec import structs

from cassorm import Entity, Session, create_all, create_engine, field, set_ttl, upgrade
from cassorm.engine.dialect import database_of
from cassorm.exc import Conflict
from cassorm.maintenance.backfill import Backfill
from cassorm.maintenance.job import Job
from cassorm.model.mapping.mapper import mapper_of
from cassorm.protocol.catalog.cache import Catalog
from cassorm.protocol.commits.changes import EntityChange
from cassorm.protocol.commits.commit import commit
from cassorm.protocol.indexes.walk import IndexRange
from cassorm.protocol.layout import Layout
from cassorm.protocol.reader import Reader
from cassorm.protocol.steps import Pause
from cassorm.store.cassandra import writes
from cassorm.store.requests import PutIntent, ReadRows, Write
from cassorm_tests.protocol.accounts import BY_GROUP, MEMO, draft
from cassorm_tests.protocol.program import Program
from cassorm_tests.protocol.test_joint import Pair
from cassorm_tests.store.asking import ask, ask_all


@pytest.mark.parametrize("behind", [0, 1], ids=["the row that is read", "another decider"])
def test_a_reader_in_a_datacenter_that_lags_undoes_no_commit(store, behind):
    pair = Pair(store)
    key = pair.keys[behind]
    stale = ask(store, ReadRows(pair.keys))[key]
    pair.set(1)
    assert all(ask_all(store, pair.intents(2)))
    seen = ask(store, ReadRows(pair.keys, True))
    seen[key] = structs.replace(stale, intent=seen[key].intent, intent_time=seen[key].intent_time)

    def answer(request):
        return {key: seen[key] for key in request.keys} if type(request) is ReadRows else ask(store, request)

    remote = Program(store)
    remote.send = lambda wave: [answer(request) for request in wave]
    remote.run(Reader(remote.client).rows(pair.keys[:1]))
    remote.catch_up()
    assert pair.balances() == [2, 2]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_that_ends_leaves_its_parents_commit_alone(tmp_path):
    """As when a process forks while one of its tasks commits, and the child's loop then cancels that."""
    engine = create_engine(f"cassandra+embedded:///{tmp_path / 'store.db'}")
    create_all(engine, [])
    database = database_of(engine)
    pair = Pair(database.store)
    rows = database.run(Reader(database.client).rows(pair.keys)).values()
    changes = [EntityChange(MEMO, row.key, row, draft(row.key, row, balance=1)) for row in rows]
    changes.append(EntityChange(MEMO, "new", None, draft("new", type="Memo", balance=1), fresh=True))
    steps, replies, forked = commit(database.client, changes), None, False
    with pytest.raises(StopIteration):
        while True:
            if type(wave := steps.send(replies)) is Pause:
                continue
            replies = database.store.execute(wave)
            sent = [each for request in wave if type(request) is Write for each in request.mutations]
            if not forked and PutIntent in map(type, sent):
                forked = True
                if not (child := os.fork()):
                    try:
                        steps.close()
                        engine.dispose()
                    finally:
                        os._exit(0)
                os.waitpid(child, 0)
    engine.dispose()
    pair.keys.append("new")
    assert forked and pair.balances() == [1, 1, 1]
    engine.dispose()


def test_late_tidying_after_a_refusal_spares_the_next_try_of_the_same_changes(store, monkeypatch):
    """`bulk_load` tries its changes again after a conflict."""
    pair, program, layout = Pair(store), Program(store), Layout("Card", (BY_GROUP,))
    row = program.run(Reader(program.client).rows(pair.keys))[pair.keys[0]]
    changes = [
        EntityChange(MEMO, row.key, row, draft(row.key, row, balance=1)),
        EntityChange(layout, "card", None, draft("card", type="Card"), fresh=True),
    ]

    def admit_until_planned(catalog, layouts):
        if not changes[1].fresh:
            raise Conflict("An index began to be resharded.")
        return admit(catalog, layouts)

    admit = Catalog.admit
    with monkeypatch.context() as patch, pytest.raises(Conflict):
        patch.setattr(Catalog, "admit", admit_until_planned)
        program.run(commit(program.client, changes))
    program.run(commit(program.client, changes))
    program.catch_up()
    hits = program.run(Reader(program.client).walk(IndexRange([BY_GROUP])).next(10))
    assert [hit.id for hit in hits] == ["card"]


def test_a_commit_whose_answers_cannot_be_read_finds_its_outcome(store, monkeypatch):
    def garbled(answer, columns):
        raise ValueError("cut short")

    pair = Pair(store)
    monkeypatch.setattr(writes, "parse_rows", garbled)
    pair.set(1)
    assert pair.balances() == [1, 1]


class Voucher(Entity, ttl=3600):
    pass


class Coupon(Entity):
    __upgrades__ = {1: upgrade.rename_type("Voucher")}  # noqa: RUF012


def test_a_row_takes_its_new_type_as_it_loses_its_deadline(engine, monkeypatch):
    """In a tie of timestamps the greater text wins, which is here the former name."""
    monkeypatch.setattr("cassorm.protocol.catalog.cache.LEASE", 0.2)
    create_all(engine, [Voucher])
    with Session(engine) as session:
        session.add(Voucher(id="gift"))
        session.commit()
    with Session(engine) as session:
        set_ttl(session.get(Coupon, "gift"), None)
        session.commit()
    assert ask(database_of(engine).store, ReadRows(["gift"]))["gift"].type == "Coupon"


class Badge(Entity):
    code: str | None = field(default=None, unique=True)
    floor: int = field(default=0, index=True)


def test_a_backfill_confirms_entries_only_of_rows_that_are_applied(engine):
    """A writer trusts the row in a covering entry to be on a quorum. Rows without a value commit jointly."""
    create_all(engine, [Badge])
    with Session(engine) as session:
        session.add_all([Badge(id="first"), Badge(id="second")])
        session.commit()
    database, mapper, keys = database_of(engine), mapper_of(Badge), ["first", "second"]
    job = Job(database.client, [mapper])
    backfill = Backfill(job, mapper, {each.id for each in mapper.layout.structures})
    done = database.run(backfill.run(list(database.run(job.read(keys)).values())))
    assert ask(database.store, ReadRows(keys)) == done
