from __future__ import annotations

import datetime as dt
import enum
from decimal import Decimal
from typing import Any, Literal
from uuid import UUID

import attrs

from cassorm import Entity, Mapped, backref, field, relationship


class Rank(enum.Enum):
    JUNIOR = "jr"
    SENIOR = "sr"


class Rights(enum.Flag):
    READ = 1
    WRITE = 2


@attrs.frozen
class Spot:
    city: str = attrs.field(validator=attrs.validators.min_len(1))
    rent: Decimal | None = None


@attrs.frozen
class Berth(Spot):
    pier: int = 0


class Club(Entity, id_prefix="club:"):
    name: Mapped[str] = field(unique=True)
    members: Mapped[list[Rower]] = backref("club")


class Rower(Entity):
    full_name: Mapped[str]
    email: Mapped[str | None] = field(default=None, unique=True, convert=attrs.converters.optional(str.lower))
    age: Mapped[int] = field(default=0, index=True, validator=attrs.validators.ge(0))
    balance: Mapped[Decimal] = field(default=Decimal(0))
    joined: Mapped[dt.date | None]
    seen: Mapped[dt.datetime | None]
    active: Mapped[bool] = field(default=True)
    club: Mapped[Club | None] = relationship(default=None)


class Cox(Rower, id_prefix="cox:", type_name="org.example.Cox"):
    words: Mapped[list[str]] = field(factory=list, convert=lambda text: text.split() if text else [])


class Sampler(Entity):
    text: Mapped[str | None] = field(default="default", name="stored_text")
    whole: Mapped[int | None]
    real: Mapped[float | None]
    exact: Mapped[Decimal | None]
    raw: Mapped[bytes | None]
    uuid: Mapped[UUID | None]
    rank: Mapped[Rank | None]
    rights: Mapped[Rights | None]
    choice: Mapped[Literal[1, "1"] | None]
    day: Mapped[dt.date | None]
    clock: Mapped[dt.time | None]
    moment: Mapped[dt.datetime | None]
    span: Mapped[dt.timedelta | None]
    spot: Mapped[Spot | None]
    spots: Mapped[frozenset[Spot] | None]
    reals: Mapped[list[float] | None]
    pair: Mapped[tuple[int, Decimal] | None]
    by_day: Mapped[dict[dt.date, Spot] | None]
    anything: Mapped[Any]
    crew: Mapped[list[Rower]] = relationship(factory=list)
    clubs: Mapped[dict[str, Club]] = relationship(factory=dict)
