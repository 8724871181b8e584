"""Bytes on one replica's disk. The node is its own, since stopping it is what flushes every table."""

import random
import string
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sqlalchemy import make_url

from cassorm import Mapped, bulk_load, create_all, create_engine, field, sessionmaker
from cassorm.dev import LocalCluster
from cassorm_tests.benchmarks.models import Covered, Listed, Stocked, values

KEYSPACE = "disk"


class Claimed(Stocked):
    email: Mapped[str] = field(unique=True)


def varied(number):
    """The usual fields, with random letters in the texts, which would otherwise compress to nothing."""
    letters = random.Random(number)
    texts = {"name": 16, "city": 9, "note": 40}
    return values(number) | {
        name: "".join(letters.choices(string.ascii_lowercase, k=size)) for name, size in texts.items()
    }


def load(engine, model, count):
    assert bulk_load(engine, (model(**varied(number)) for number in range(count))) == count


def insert_and_change(engine, model, count):
    """Leaves each entity a claim and a commit record, and Paxos state for those two and for its row."""

    def one(number):
        with sessionmaker(engine)() as session:
            session.add(entity := model(email=f"user{number}@example.org", **varied(number)))
            session.commit()
            entity.views += 1
            session.commit()

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(one, range(count)))


def run(paxos, count):
    fills = {"plain": (load, Listed), "covered": (load, Covered), "claimed": (insert_and_change, Claimed)}
    with tempfile.TemporaryDirectory() as directory:
        with LocalCluster(paxos=paxos, directory=Path(directory), heap="2g") as cluster:
            for table, (fill, model) in fills.items():
                engine = create_engine(make_url(cluster.url).set(database=KEYSPACE), table=table)
                create_all(engine, [model])
                fill(engine, model, count)
                engine.dispose()
            data = cluster.nodes[0].directory / "data"

        def size(table, files="*"):
            found = list(data.glob(f"{table}-*/{files}"))
            assert any(file.suffix == ".db" for file in found), f"{table} was not flushed"
            return sum(file.stat().st_size for file in found if file.is_file())

        by_type = size(f"{KEYSPACE}/plain", "*SAI*")
        sizes = {
            "row": size(f"{KEYSPACE}/plain") - by_type,
            "its share of the index on type": by_type,
            "index entry": size(f"{KEYSPACE}/plain_index"),
            "covering index entry": size(f"{KEYSPACE}/covered_index"),
            "claim": size(f"{KEYSPACE}/claimed_unique"),
            "commit record": size(f"{KEYSPACE}/claimed_commits"),
            "Paxos state of a row, a claim and a record": size("system/paxos"),
        }
    print("| stored | bytes each |\n|---|---|")
    for name, total in sizes.items():
        print(f"| {name} | {total / count:,.0f} |")
