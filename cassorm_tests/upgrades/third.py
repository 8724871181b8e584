"""The third release renames the type, and changes a unique value and the shape of a reference."""

from __future__ import annotations

from sqlalchemy import Index

from cassorm import Entity, backref, field, relationship, upgrade
from cassorm_tests.upgrades.second import STEPS


def restock(row):
    row.set("stock", int, row.get("stock", int) + 1)


class Shelf(Entity, type_name="shop.Shelf"):
    items: list[Item] = backref("place")


class Item(Entity, type_name="shop.Product"):
    sku: str = field(unique=True)
    title: str = field(index=True)
    price: int
    slug: str = field(index=True)
    stock: int = field(default=0)
    remark: str | None = field(default="none given", index=True)
    colour: str | None = field(default="grey", index=True)
    place: list[Shelf] = relationship(factory=list)
    __table_args__ = (
        Index("by_price", "price"),
        Index("by_stock", "stock", cassandra_covering=True),
    )
    __upgrades__ = STEPS | {
        3: [
            upgrade.rename_type("shop.Item"),
            upgrade.convert("sku", str, str, lambda sku: f"X-{sku}"),
            upgrade.convert("place", upgrade.One, upgrade.Many, lambda id: [id]),
            upgrade.run(restock, changes=["stock"]),
        ]
    }
