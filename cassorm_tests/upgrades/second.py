"""The second release, which can run beside the first."""

from __future__ import annotations

from sqlalchemy import Index

from cassorm import Entity, backref, field, relationship, upgrade

STEPS = {
    "1.1": [upgrade.rename("name", "title"), upgrade.rename("code", "sku"), upgrade.rename("shelf", "place")],
    "2.0": [
        upgrade.convert("price", float, int, lambda price: round(price * 100)),
        upgrade.add("slug", str, lambda row: row.get("title", str).lower()),
        upgrade.rename("note", "remark"),
        upgrade.remove("fax"),
    ],
}


class Shelf(Entity, type_name="shop.Shelf"):
    items: list[Item] = backref("place")


class Item(Entity, type_name="shop.Item"):
    sku: str = field(unique=True)
    title: str = field(index=True)
    price: int
    slug: str = field(index=True)
    stock: int = field(default=0)
    remark: str | None = field(default="none given", index=True)
    colour: str | None = field(default="grey", index=True)
    place: Shelf | None = relationship(default=None)
    __table_args__ = (
        Index("by_price", "price"),
        Index("by_stock", "stock", cassandra_covering=True),
    )
    __upgrades__ = STEPS
