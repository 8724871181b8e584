"""The models before a change."""

from cassorm import Entity, field


class Member(Entity, type_name="club.Member"):
    email: str
    age: int = field(default=0)
    city: str = field(default="Oslo", index=True)
