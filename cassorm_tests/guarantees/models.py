from __future__ import annotations

import datetime as dt
from decimal import Decimal

from sqlalchemy import Index, UniqueConstraint

from cassorm import Entity, Mapped, backref, field, relationship


class Login(Entity):
    email: Mapped[str | None] = field(default=None, unique=True)
    visits: Mapped[int] = field(default=0)


class StaffLogin(Login):
    pass


class GuestLogin(Login):
    pass


class Reading(Entity):
    amount: Mapped[Decimal | None] = field(default=None, unique=True)
    ratio: Mapped[float | None] = field(default=None, unique=True)
    at: Mapped[dt.datetime | None] = field(default=None, unique=True)


class Ward(Entity):
    medics: Mapped[list[Medic]] = backref("ward")


class Bed(Entity):
    ward: Mapped[Ward | None] = relationship(default=None)
    row: Mapped[str | None] = field(default=None)
    place: Mapped[str | None] = field(default=None)
    __table_args__ = (UniqueConstraint("ward", "row", "place", name="one_bed_a_place"),)


class Medic(Entity):
    ward: Mapped[Ward | None] = relationship(default=None)
    pager: Mapped[str | None] = field(default=None, unique=True)
    shift: Mapped[str] = field(default="day", index=True)
    grade: Mapped[int] = field(default=0)
    hours: Mapped[int] = field(default=0)
    remark: Mapped[str] = field(default="")
    __table_args__ = (Index("medics_by_grade", "grade", "hours", cassandra_covering=True),)
