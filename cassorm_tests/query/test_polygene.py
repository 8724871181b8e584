"""The kinds of query that Apache Polygene asks of its index engines, on a model and data of our own."""

from __future__ import annotations

import datetime as dt
import enum
from decimal import Decimal
from zoneinfo import ZoneInfo

import attrs
from sqlalchemy import and_, bindparam, func, not_, or_, select

from cassorm import Entity, Session, create_all, field, relationship

PARIS = ZoneInfo("Europe/Paris")
BIG = 10**30


class Status(enum.Enum):
    ACTIVE = 1
    RETIRED = 2


@attrs.frozen
class Host:
    name: str
    port: int


@attrs.frozen
class Site:
    host: Host
    path: str


class Named(Entity, abstract=True):
    name: str = field(index=True)


class Town(Named, type_name="polygene.Town"):
    pass


class Hobby(Named, type_name="polygene.Hobby"):
    pass


class Person(Named, abstract=True):
    born: int = field(index=True)
    mail: str | None = field(default=None)
    status: Status = field(default=Status.ACTIVE)
    site: Site | None = field(default=None)
    hosts: list[Host] | None = field(default=None, index=True)
    moment: dt.datetime | None = field(default=None, index=True)
    local: dt.datetime | None = field(default=None)
    day: dt.date | None = field(default=None, index=True)
    big: int | None = field(default=None, index=True)
    exact: Decimal | None = field(default=None, index=True)
    town: Town = relationship(index=True)
    mother: Woman | None = relationship(default=None)
    hobbies: list[Hobby] = relationship(factory=list, index=True)
    favourites: dict[str, Hobby] = relationship(factory=dict)


class Woman(Person, type_name="polygene.Woman"):
    pass


class Man(Person, type_name="polygene.Man"):
    wife: Woman | None = relationship(default=None)


def times(year):
    local = dt.datetime(year, 3, 4, 13, 24)
    return {"moment": local.replace(tzinfo=PARIS), "local": local, "day": local.date()}


def test_polygenes_query_scenarios(engine):
    create_all(engine, [Town, Hobby, Woman, Man])
    oslo, lima, chess, golf = Town(name="Oslo"), Town(name="Lima"), Hobby(name="Chess"), Hobby(name="Golf")
    one, two = Host("one", 80), Host("two", 443)
    eva = Woman(name="Eva", born=1960, town=oslo, hobbies=[chess], favourites={"best": chess}, **times(2005))
    ian = Man(
        name="Ian", born=1990, town=oslo, mother=eva, mail="ian@x", status=Status.RETIRED, **times(2010)
    )
    max_ = Man(name="Max", born=1958, town=lima, wife=eva, hobbies=[golf, chess], favourites={"old": golf})
    eva.big, ian.big, eva.exact, ian.exact = BIG, BIG + 1, Decimal("2.50"), Decimal("2.500000000000000000001")
    ian.site, max_.site = Site(one, "/"), Site(two, "/")
    ian.hosts, max_.hosts = [one, two], [two]
    with Session(engine) as session:
        session.add_all([ian, max_])
        session.commit()

        def names(statement, **params):
            return " ".join(entity.name for entity in session.scalars(statement, params))

        moment, local, day = times(2010).values()
        for condition, expected in [
            (and_(True), "Eva Ian Max"),
            (Named.name == "Ian", "Ian"),
            (Person.town.has(Town.name == "Oslo"), "Eva Ian"),
            (Person.town.has(Town.name != "Oslo"), "Max"),
            (Person.mother.has(Woman.town.has(name="Oslo")), "Ian"),
            (Person.hobbies.any(Hobby.name == "Golf"), "Max"),
            (Person.born >= 1960, "Eva Ian"),
            (and_(Person.born >= 1900, Person.town.has(name="Lima")), "Max"),
            (or_(Person.born == 1958, Person.born == 1960), "Eva Max"),
            (not_(Person.born == 1960), "Ian Max"),
            (Person.mail.is_not(None), "Ian"),
            (Person.mail.is_(None), "Eva Max"),
            (Person.mail != "other@x", "Ian"),
            (Man.wife.is_not(None), "Max"),
            (Man.wife.is_(None), "Eva Ian"),
            (Person.name > "F", "Ian Max"),
            (Person.name.regexp_match("^.a[nx]$"), "Ian Max"),
            (Person.site["path"] == "/", "Ian Max"),
            (Person.site["host"]["port"] == 443, "Max"),
            (Person.hobbies.contains(chess), "Eva Max"),
            (Person.town == lima, "Max"),
            (Person.favourites.has_key("best"), "Eva"),
            (Person.favourites.contains(golf), "Max"),
            (Person.favourites.any(name="Chess"), "Eva"),
            (Person.status == Status.RETIRED, "Ian"),
            (Person.status != Status.RETIRED, "Eva Max"),
            (Person.moment == moment.astimezone(dt.UTC), "Ian"),
            (Person.moment != moment, "Eva"),
            (Person.moment != moment.replace(tzinfo=dt.UTC), "Eva Ian"),
            (and_(Person.moment > times(2005)["moment"], Person.moment < times(2015)["moment"]), "Ian"),
            (Person.local == local, "Ian"),
            (Person.local != local, "Eva"),
            (and_(Person.local > times(2000)["local"], Person.local < local), "Eva"),
            (Person.day == day, "Ian"),
            (Person.day != day, "Eva"),
            (and_(Person.day > dt.date(2005, 3, 4), Person.day < dt.date.max), "Ian"),
            (Person.big == BIG, "Eva"),
            (Person.big != BIG, "Ian"),
            (Person.big >= BIG + 1, "Ian"),
            (Person.exact == Decimal("2.5"), "Eva"),
            (Person.exact != Decimal("2.5"), "Ian"),
            (Person.exact >= Decimal("2.5"), "Eva Ian"),
            (Person.site == Site(Host("one", 80), "/"), "Ian"),
            (Person.site.is_distinct_from(Site(one, "/")), "Eva Max"),
            (Person.hosts == [one, two], "Ian"),
            (Person.hosts == [two, one], ""),
            (Person.hosts.is_distinct_from([one, two]), "Eva Max"),
            (Person.hosts.contains(two), "Ian Max"),
            (~Person.hosts.contains(one), "Max"),
            (Person.hosts.contains([two, one]), "Ian"),
            (or_(~Person.hosts.contains([two, one]), Person.hosts.is_(None)), "Eva Max"),
        ]:
            assert names(select(Person).where(condition).order_by(Person.name)) == expected, condition

        everything = select(Named).order_by(Named.name)
        assert names(everything) == "Chess Eva Golf Ian Lima Max Oslo"
        assert "ix_name" in session.explain(everything)
        assert names(everything.limit(2)) == "Chess Eva"
        assert names(everything.offset(3).limit(2)) == "Ian Lima"
        assert names(select(Person).order_by(Person.status.desc(), Person.born.desc())) == "Ian Eva Max"
        assert names(select(Woman).where(or_(Person.born == 1958, Person.born == 1960))) == "Eva"
        assert names(select(Man).where(Man.wife.is_(None))) == "Ian"
        assert names(select(Named).where(Named.name == bindparam("wanted")), wanted="Oslo") == "Oslo"
        assert session.scalar(select(func.count()).select_from(Person)) == 3
