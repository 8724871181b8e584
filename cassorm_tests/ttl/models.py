from __future__ import annotations

from datetime import timedelta

from sqlalchemy import Index

from cassorm import Entity, backref, field, relationship


class Holder(Entity, type_name="ttl.Holder"):
    name: str = "Ada"
    favourite: Badge | None = relationship(default=None)
    shelf: list[Badge] = relationship(factory=list)
    badges: list[Badge] = backref("holder")


class Badge(Entity, type_name="ttl.Badge", ttl=timedelta(minutes=1)):
    code: str | None = field(default=None, unique=True)
    level: int = field(default=0, index=True)
    uses: int = 0
    holder: Holder | None = relationship(default=None)
    __table_args__ = (Index("by_uses", "uses", cassandra_covering=True),)


class DayBadge(Badge, type_name="ttl.DayBadge"):
    pass


class LifeBadge(Badge, type_name="ttl.LifeBadge", ttl=None):
    pass


MODELS = [Holder, Badge, DayBadge, LifeBadge]
