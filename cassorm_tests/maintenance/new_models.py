"""The models after it: a constraint, two indexes, and a field whose default differs each time."""

import uuid

from sqlalchemy import Index

from cassorm import Entity, field


class Member(Entity, type_name="club.Member"):
    email: str = field(unique=True)
    age: int = field(default=0)
    city: str = field(default="Oslo", index=True)
    code: str = field(factory=lambda: uuid.uuid4().hex, index=True)
    __table_args__ = (Index("by_age", "age", cassandra_covering=True),)
