import datetime as dt

import pytest
from sqlalchemy import and_, delete, func, or_, select

from cassorm import Entity, Mapped, Session, field
from cassorm.exc import InvalidValue

NAIVE = dt.datetime(2024, 1, 1)
AWARE = NAIVE.replace(tzinfo=dt.UTC)


class Sighting(Entity):
    indexed: Mapped[dt.datetime] = field(index=True)
    plain: Mapped[dt.datetime]


@pytest.mark.parametrize("name", ["indexed", "plain"])
@pytest.mark.parametrize(
    ("stored", "given", "remedy"), [(AWARE, NAIVE, "with a"), (NAIVE, AWARE, "without a")]
)
def test_a_time_of_the_other_kind_is_an_error_and_not_an_empty_result(engine, name, stored, given, remedy):
    column = getattr(Sighting, name)
    with Session(engine) as session:
        session.add(Sighting(indexed=stored, plain=stored))
        session.commit()
        assert session.scalars(select(Sighting).where(column > stored)).all() == []
        assert len(session.scalars(select(Sighting).where(column >= stored)).all()) == 1
        for statement in [
            select(Sighting).where(column >= given).order_by(column).limit(1),
            select(func.count()).select_from(Sighting).where(column.between(given, given)),
            delete(Sighting).where(column <= given),
        ]:
            with pytest.raises(InvalidValue, match=f"Sighting.{name} holds .* {remedy} zone"):
                session.execute(statement)


@pytest.mark.parametrize("name", ["indexed", "plain"])
def test_another_branch_does_not_hide_it(engine, name):
    column = getattr(Sighting, name)
    with Session(engine) as session:
        session.add(Sighting(id="a", indexed=AWARE, plain=AWARE))
        session.commit()
        assert session.scalars(select(Sighting.id).where(or_(Sighting.id == "a", column > AWARE))).all() == [
            "a"
        ]
        for branch in column >= NAIVE, and_(Sighting.id != "b", or_(column < NAIVE, Sighting.id == "c")):
            with pytest.raises(InvalidValue, match=f"Sighting.{name} holds aware"):
                session.execute(select(Sighting).where(or_(Sighting.id == "a", branch)))


def test_two_fields_of_different_kinds_cannot_be_compared(engine):
    with Session(engine) as session:
        session.add(Sighting(indexed=AWARE, plain=NAIVE))
        session.commit()
        with pytest.raises(InvalidValue, match="one is a naive time and the other an aware one"):
            session.scalars(select(Sighting).where(Sighting.plain <= Sighting.indexed)).all()
