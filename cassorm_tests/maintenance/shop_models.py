"""Models with every kind of index and reference. The format fixtures hold these, so they must not change."""

from __future__ import annotations

from sqlalchemy import Index

from cassorm import Entity, backref, field, relationship


class Maker(Entity, type_name="shop.Maker"):
    name: str = field(unique=True)
    wares: list[Ware] = backref("maker")


class Ware(Entity, type_name="shop.Ware"):
    code: str = field(unique=True)
    price: int = field(default=0, index=True)
    stock: int = field(default=0)
    tags: list[str] = field(factory=list, index=True)
    maker: Maker | None = relationship(default=None)
    parts: list[Ware] = relationship(factory=list)
    suppliers: dict[str, Maker] = relationship(factory=dict)
    __table_args__ = (Index("by_stock", "stock", cassandra_covering=True),)
