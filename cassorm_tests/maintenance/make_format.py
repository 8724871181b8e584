"""Write the fixtures of the present format, unless they exist."""

import contextlib
import sqlite3
import tempfile
from datetime import UTC, datetime

import msgspec

import cassorm
from cassorm import Session, UniquenessConstraint, create_all, set_ttl
from cassorm.protocol.catalog.cache import FORMAT
from cassorm.store.requests import ReadCatalog, ReadRecords
from cassorm_tests.maintenance.raw import contents, die_in_commit, store_of
from cassorm_tests.maintenance.shop_models import Maker, Ware
from cassorm_tests.maintenance.test_formats import FAR_OFF, FORMATS, MODELS, Cells
from cassorm_tests.store.asking import ask


def fill(engine):
    create_all(engine, MODELS)
    with Session(engine) as session:
        acme = Maker(id="acme", name="Acme")
        a, b, _, d = wares = [
            Ware(id=id, code=id.upper(), price=5, tags=["é", id], maker=acme) for id in "abcd"
        ]
        d.parts, d.suppliers = [b, a, b], {"main": acme}
        session.add_all([*wares, *(Ware(id=id, code=id, price=8) for id in "wxyz")])
        session.commit()
        for ware in wares:
            ware.stock = 1
            session.commit()
        # Were "e" still seen, every query of the test would find it.
        e = Ware(id="e", code="E", price=5, stock=1, tags=["é"], maker=acme)
        session.add(set_ttl(e, datetime(2020, 1, 1, tzinfo=UTC)))
        set_ttl(b, FAR_OFF)
        set_ttl(d, FAR_OFF)
        session.commit()
    UniquenessConstraint(engine, [("scope", "key")], lock_id="holder").acquire()
    die_in_commit(engine, Ware, {"a": {"price": "7", "code": "Z"}, "b": {"price": "7"}}, decided=True)
    die_in_commit(engine, Ware, {"c": {"price": "7", "code": "Y"}}, decided=False)
    die_in_commit(engine, Ware, {id: {"price": "9"} for id in "wx"}, decided=True)
    die_in_commit(engine, Ware, {id: {"price": "9"} for id in "yz"}, decided=False)


def main():
    with tempfile.TemporaryDirectory() as directory, open(FORMATS / f"{FORMAT}.json", "xb") as file:
        engine = cassorm.create_engine(f"cassandra+embedded:///{directory}/store.db")
        fill(engine)
        store = store_of(engine)
        records = ask(store, ReadRecords([id for id, _ in contents(engine, "records")]))
        tables = [contents(engine, table) for table in ("entities", "claims", "entries")]
        cells = Cells(*tables, list(records.items()), ask(store, ReadCatalog()))
        file.write(msgspec.json.format(msgspec.json.encode(cells), indent=1) + b"\n")
        engine.dispose()
        with contextlib.closing(sqlite3.connect(f"{directory}/store.db")) as connection:
            connection.execute("PRAGMA page_size = 512")
            connection.execute("VACUUM INTO ?", [str(FORMATS / f"{FORMAT}.sqlite")])


if __name__ == "__main__":
    main()
