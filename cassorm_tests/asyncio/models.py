from __future__ import annotations

import attrs

from cassorm import Entity, Mapped, backref, field, relationship


@attrs.frozen
class Port:
    city: str


class Crew(Entity):
    name: Mapped[str] = field(default="")
    sailors: Mapped[list[Sailor]] = backref("crew", order_by="Sailor.name")


class Sailor(Entity):
    name: Mapped[str] = field(unique=True)
    coins: Mapped[int] = field(default=0, index=True)
    home: Mapped[Port | None] = field(default=None)
    knots: Mapped[list[str]] = field(factory=list)
    crew: Mapped[Crew | None] = relationship(default=None)
    mates: Mapped[list[Sailor]] = relationship(factory=list)
    posts: Mapped[dict[str, Crew]] = relationship(factory=dict)


class Captain(Sailor):
    pass


class Hull(Entity):
    planks: Mapped[list[Plank]] = relationship(factory=list, cascade="all, delete-orphan")


class Plank(Entity):
    nails: Mapped[list[Nail]] = backref("plank")


class Nail(Entity):
    plank: Mapped[Plank | None] = relationship(default=None)


class Barrel(Entity):
    number: Mapped[int]
