"""The old models, with another number of shards."""

from sqlalchemy import Index

from cassorm import Entity, field


class Member(Entity, type_name="club.Member"):
    email: str
    age: int = field(default=0)
    city: str = field(default="Oslo")
    __table_args__ = (Index("ix_city", "city", cassandra_shards=2),)
