"""A shop's first release."""

from __future__ import annotations

from sqlalchemy import Index

from cassorm import Entity, backref, field, relationship


class Shelf(Entity, type_name="shop.Shelf"):
    items: list[Item] = backref("shelf")


class Item(Entity, type_name="shop.Item"):
    code: str = field(unique=True)
    name: str = field(index=True)
    price: float
    stock: int = field(default=0)
    note: str | None = field(default=None, index=True)
    fax: str | None = field(default=None, index=True)
    shelf: Shelf | None = relationship(default=None)
    __table_args__ = (
        Index("by_price", "price"),
        Index("by_stock", "stock", cassandra_covering=True),
    )
