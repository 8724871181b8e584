"""The short forms of the fault tests, and proof that their audit notices damage."""

import math

from sqlalchemy import select

from cassorm import Session, create_engine
from cassorm.engine.dialect import database_of
from cassorm.model.mapping.mapper import mapper_of
from cassorm.model.state import state_of
from cassorm.store.requests import DeleteEntry, DeleteRow, Write
from cassorm_tests.guarantees.audit import Commit, audit, read_journals
from cassorm_tests.guarantees.faults import CLUSTER, Trial
from cassorm_tests.guarantees.workload import Baton, Purse, Receipt, Subscriber, Ticket


def test_three_nodes_keep_the_promises_while_clients_and_nodes_die(launch, tmp_path):
    cluster = launch(**CLUSTER)
    with Trial(cluster.url, tmp_path, seed=1, pause=0.05) as trial:
        trial.await_commits(30)
        trial.inflict(trial.lose_quorum, cluster.nodes)
    # Errors must come while the nodes are still down. The slowest answer is timed by the long form alone.
    counts, broken = trial.verdict(least=1, prompt=math.inf)
    assert broken == []
    assert counts["clients killed"] and counts["stored with 1 down"] and counts["errors with 2 down"]


def test_a_shared_file_keeps_the_promises_while_clients_die(tmp_path):
    url = f"cassandra+embedded:///{tmp_path / 'store.db'}"
    with Trial(url, tmp_path, seed=2, pause=0.005) as trial:
        trial.await_commits(400)
    counts, broken = trial.verdict(least=5)
    assert broken == []
    assert counts["clients killed"] >= 2

    engine, commits = create_engine(url), read_journals(tmp_path)
    acknowledged = next(each for each in commits.values() if each.kind == "transfer" and each.stored)
    acknowledged.stored = False
    commits["lost"] = Commit("transfer", 0, stored=True)
    commits["let"] = Commit("lease", 0, 0, "stored", True)
    damage(engine)
    found = "\n".join(audit(engine, commits))
    engine.dispose()
    for sign in [
        "is there",
        "is missing",
        "balances",
        "receipts differ",
        "in turn",
        "The index",
        "claimed by",
        "let to both",
        "one baton",
    ]:
        assert sign in found


def damage(engine):
    with Session(engine) as session:
        session.get(Purse, "account0").balance += 1
        session.add(Ticket(commit="forged", group=0, number=0))
        session.add(Baton(group=0))
        session.add_all(Receipt(commit="let", kind="lease", facts=[0, id, 1]) for id in "ab")
        subscriber = session.scalars(select(Subscriber)).first()
        subscriber.changes += 1
        session.commit()
        row, layout, later = state_of(subscriber).row, mapper_of(Subscriber).layout, 2**62
    database_of(engine).background.drain()
    entry, claim = layout.indexes[0].places(row)[0], layout.constraints[0].claim_of(row)
    database_of(engine).store.execute([Write([DeleteEntry(*entry, later), DeleteRow(claim, later)])])
