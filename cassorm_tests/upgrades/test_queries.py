"""Queries against an oracle before, during and after `migrate`, while both releases write."""

import contextlib
import random

import pytest
from sqlalchemy import func, select

import cassorm
from cassorm import Session, bulk_load, check, ref
from cassorm.exc import CorruptData, NotUnique, SchemaError
from cassorm.maintenance import migration
from cassorm_tests.maintenance.raw import contents
from cassorm_tests.upgrades import first, second, third

SHELVES = ["s0", "s1", "s2"]
WORDS = ["Axe", "Bolt", "Cog", "Drill"]


class Shop:
    """`items` has each entity's values as the newer release must read them."""

    def __init__(self, engine, release, seed):
        self.engine, self.release, self.rng = engine, release, random.Random(seed)
        self.items, self.made = {}, 0
        bulk_load(engine, [first.Shelf(id=id) for id in SHELVES])
        bulk_load(engine, [self.old_item() for _ in range(24)])

    def old_item(self):
        rng, self.made = self.rng, self.made + 1
        shelf = rng.choice([None, *SHELVES])
        item = first.Item(
            id=f"i{self.made:03}",
            code=f"c{self.made}",
            name=rng.choice(WORDS),
            price=rng.randrange(8) / 2,
            stock=rng.randrange(4),
            note=rng.choice([None, "worn"]),
            fax=rng.choice([None, "123"]),
            shelf=shelf and ref(first.Shelf, shelf),
        )
        self.expect(item, shelf)
        return item

    def expect(self, old, shelf):
        last = self.release is third
        self.items[old.id] = {
            "sku": "X-" * last + old.code,
            "title": old.name,
            "price": int(old.price * 100),
            "slug": old.name.lower(),
            "stock": old.stock + last,
            "remark": old.note,
            "colour": "grey",
            "place": shelf,
        }

    def write_old(self):
        """Tells whether the first release got its write in."""
        before, id = dict(self.items), self.rng.choice(sorted(self.items))
        try:
            with Session(self.engine) as session, session.begin():
                if self.rng.random() < 0.5:
                    session.add(self.old_item())
                elif item := session.get(first.Item, id):
                    item.price, item.name = self.rng.randrange(8) / 2, self.rng.choice(WORDS)
                    self.expect(item, before[id]["place"])
        except (CorruptData, SchemaError):
            self.items = before
            return False
        return True

    def write_new(self):
        rng, cls, id = self.rng, self.release.Item, self.rng.choice(sorted(self.items))
        self.made += 1
        values = {
            "sku": f"n{self.made}",
            "title": rng.choice(WORDS),
            "price": 50 * rng.randrange(8),
            "slug": "new",
            "stock": rng.randrange(4),
            "remark": rng.choice([None, "worn"]),
            "colour": rng.choice([None, "red"]),
        }
        with Session(self.engine) as session, session.begin():
            match rng.choice(["add", "change", "change", "guard", "delete"]):
                case "add":
                    session.add(cls(id=f"i{self.made:03}", **values))
                    self.items[f"i{self.made:03}"] = values | {"place": None}
                case "change":
                    name = rng.choice(sorted(values))
                    setattr(session.get_one(cls, id), name, values[name])
                    self.items[id] = self.items[id] | {name: values[name]}
                case "guard":
                    session.get_one(cls, id, with_for_update=True)
                case "delete":
                    session.delete(session.get_one(cls, id))
                    del self.items[id]

    def ids(self, test):
        return sorted(id for id, values in self.items.items() if test(values))

    def compare(self):
        cls, rng = self.release.Item, self.rng
        some = self.items[rng.choice(sorted(self.items))]
        with Session(self.engine) as session:
            for name in "sku", "title", "price", "slug", "stock", "remark", "colour":
                where, expected = (
                    getattr(cls, name) == some[name],
                    self.ids(lambda v, n=name: v[n] == some[n]),
                )
                assert sorted(session.scalars(select(cls.id).where(where))) == expected, name
                assert session.scalar(select(func.count()).select_from(cls).where(where)) == len(expected)
            for name in "price", "stock", "title":
                column = getattr(cls, name)
                query = (
                    select(cls.price, cls.id).where(column >= some[name]).order_by(column, cls.id).limit(7)
                )
                ids = sorted(
                    self.ids(lambda v, n=name: v[n] >= some[n]), key=lambda id, n=name: self.items[id][n]
                )
                assert session.execute(query).all() == [(self.items[id]["price"], id) for id in ids[:7]]
            for id in SHELVES:
                items = session.get_one(self.release.Shelf, id).items
                assert [item.id for item in items] == self.ids(lambda v, id=id: v["place"] == id)
            assert session.scalar(select(func.count()).select_from(cls)) == len(self.items)
        with Session(self.engine) as session:
            page = session.paginate(select(cls), 9)
            found = page.items
            while page.next:
                found += (page := session.paginate(select(cls), 9, page.next)).items
            assert sorted(item.id for item in found) == sorted(self.items)
            for item in found:
                expected = {name: value for name, value in self.items[item.id].items() if name != "place"}
                assert {name: getattr(item, name) for name in expected} == expected

    def refuse_a_twin(self):
        sku = self.items[self.rng.choice(sorted(self.items))]["sku"]
        with pytest.raises(NotUnique), Session(self.engine) as session, session.begin():
            session.add(self.release.Item(sku=sku, title="Twin", price=1, slug="twin"))


class Stop(Exception):
    pass


@pytest.mark.parametrize(("release", "seed"), [(second, 1), (third, 2)], ids=["second", "third"])
def test_queries_are_exact_throughout(engine, migrate, monkeypatch, release, seed):
    monkeypatch.setattr(migration, "PAGE", 7)
    shop, classes = Shop(engine, release, seed), [release.Item, release.Shelf]
    assert shop.write_old()
    shop.compare()
    for _ in range(12):
        shop.write_new()
    old_writes = [shop.write_old() for _ in range(8)]
    assert any(old_writes) == (release is second)
    shop.compare()
    shop.refuse_a_twin()
    assert check(engine, classes).faults == 0

    pages = []

    def between_pages(stage, count):
        if stage.startswith("Upgrading") and len(pages) < 3:
            pages.append(count)
            assert not shop.write_old()
            shop.write_new()
            shop.write_new()
            shop.compare()
            shop.refuse_a_twin()
            if len(pages) == 2:
                raise Stop

    with contextlib.suppress(Stop):
        migrate(*classes, drop=True, progress=between_pages)
    assert check(engine, classes).faults == 0
    assert migrate(*classes, drop=True, progress=between_pages)
    assert len(pages) == 3

    shop.compare()
    for _ in range(6):
        shop.write_new()
    shop.compare()
    shop.refuse_a_twin()
    assert not cassorm.migrate(engine, classes, dry_run=True)
    assert check(engine, classes).faults == 0
    rows = [row for row in contents(engine, "entities") if row.type != "shop.Shelf"]
    mapper = release.Item.__mapper__
    assert {(row.type, row.props["$upgrades"]) for row in rows} == {(mapper.type_name, mapper.upgrader.mark)}
    assert not any({"name", "fax"} & row.props.keys() for row in rows)
    with Session(engine) as session:
        assert "by_price" in session.explain(select(release.Item).filter_by(price=50))


def test_a_rename_keeps_its_index_and_a_conversion_does_not(engine, brief_lease):
    Shop(engine, second, 0)
    cls = second.Item
    with Session(engine) as session:
        assert "ix_title" in session.explain(select(cls).filter_by(title="Axe"))
        assert "scan" not in session.explain(select(cls).filter_by(sku="c1"))
        assert "scan" in session.explain(select(cls).filter_by(price=50))
        assert "by_price" in session.explain(select(first.Item).filter_by(price=0.5))
        session.get_one(cls, "i001").price = 50
        session.commit()
        assert "scan" in session.explain(select(first.Item).filter_by(price=0.5))
        with pytest.raises(CorruptData, match=r"Item\.\w+ of the entity 'i001'.*Deploy the newer model"):
            session.scalars(select(first.Item).filter_by(price=0.5)).all()


def test_a_stream_meets_each_row_once_while_its_type_is_renamed(engine, brief_lease):
    Shop(engine, third, 0)
    bulk_load(engine, [first.Item(id=f"m{n}", code=f"m{n}", name="Axe", price=1.0) for n in range(150)])
    with Session(engine) as reading, Session(engine) as writing:
        stream = reading.scalars(select(third.Item.id).execution_options(yield_per=10))
        ids = stream.fetchmany(5)
        for item in writing.scalars(select(third.Item)):
            item.slug = "moved"
        writing.commit()
        ids += stream.all()
        assert len(ids) == len(set(ids)) == 174
        with pytest.raises(SchemaError, match=r"shop\.Item has been renamed shop\.Product"):
            reading.scalars(select(first.Item)).all()
