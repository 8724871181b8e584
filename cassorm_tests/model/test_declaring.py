"""Declaring models. Annotations here are evaluated at once; the session tests' models postpone theirs."""

import datetime as dt
import gc
import itertools
import pickle
import weakref
from typing import ClassVar

import attrs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import Index, UniqueConstraint, select
from sqlalchemy.exc import InvalidRequestError

from cassorm import Entity, Mapped, backref, create_all, exc, field, inspect, relationship, sessionmaker
from cassorm_tests.session.models import row_of, store
from cassorm_tests.values.strategies import annotations, same


@pytest.fixture
def sessions(engine):
    return sessionmaker(engine)


class Coded:
    code: Mapped[str] = field(default="", convert=str.upper)
    __table_args__ = (UniqueConstraint("code"),)


@attrs.define
class Rated:
    stars: int = attrs.field(default=0, validator=attrs.validators.ge(0))


class Asset(Entity, abstract=True):
    made: Mapped[dt.date] = field(default=dt.date(2020, 1, 2), immutable=True)
    edits: Mapped[int] = field(default=0, onupdate=itertools.count(1).__next__)
    parts: Mapped[list[int]] = field(factory=list, validator=attrs.validators.max_len(2))
    unit: ClassVar[str] = "piece"


class Tool(Coded, Rated, Asset, type_name="com.example.Tool", id_prefix="tool:"):
    spare: Mapped["Tool | None"] = relationship(default=None, name="spareTool")
    kit: Mapped[list["Tool"]] = relationship(factory=list)
    uses: Mapped[dict[str, "Tool"]] = relationship(factory=dict)


class Drill(Tool):
    max_speed: Mapped[int | None] = field(default=None, name="maxSpeed")


def test_models_are_attrs_classes_that_compare_by_identity():
    drill = Drill(code="a", stars=2)
    assert {"id", "code", "stars", "made", "max_speed"} < attrs.fields_dict(Drill).keys()
    assert "unit" not in attrs.fields_dict(Drill)
    assert attrs.evolve(drill, code="b").code == "B"
    assert len({drill, Drill(code="a", stars=2)}) == 2
    assert pickle.loads(pickle.dumps(drill)).code == "A"
    with pytest.raises(InvalidRequestError, match="Asset is abstract"):
        Asset()


def test_the_stored_row_has_polygenes_form(sessions, engine, url, request):
    a, b = Tool(id="a"), Tool(id="b", code="b")
    with sessions(usecase="Stock") as session, session.begin():
        session.add(Drill(id="d", code="d", max_speed=9, spare=a, kit=[b, a, b], uses={"x": a}))
    expected = {
        "version": "0",
        "type": "Drill",
        "appversion": "1.0",
        "storeversion": "1[]",
        "usecase": "Stock",
        "props": {
            "identity": "tool:d",
            "code": "D",
            "stars": "0",
            "made": "2020-01-02",
            "edits": "0",
            "parts": "[]",
            "maxSpeed": "9",
        },
        "assocs": {"spareTool": "tool:a"},
        "manyassocs": {"kit": "tool:b,tool:a,tool:b"},
        "namedassocs": {"uses": '{"x":"tool:a"}'},
    }
    rows = [row_of(engine, "tool:d")]
    if "embedded" not in url:
        query = f"SELECT * FROM {engine.url.database}.entitystore WHERE id = 'tool:d'"
        rows.append(request.getfixturevalue("cql").execute(query).one())
    for row in rows:
        assert {name: getattr(row, name) for name in expected} == expected and row.modified
    assert row_of(engine, "tool:a").type == "com.example.Tool"
    with sessions() as session:
        drill = session.get(Asset, "d")
        assert (type(drill), drill.id, inspect(drill).ids["kit"]) == (Drill, "d", ["b", "a", "b"])
        assert session.get(Drill, "a") is None
        assert len(session.scalars(select(Asset)).all()) == 3


def test_mixins_bring_fields_and_constraints_and_hide_no_change(sessions):
    store(sessions, Tool(id="a", code="x"))
    with pytest.raises(exc.NotUnique):
        store(sessions, Drill(code="X"))
    with sessions.begin() as session:
        session.get(Tool, "a").stars = 4
    with sessions() as session:
        assert session.get(Tool, "a").stars == 4


def test_converters_validators_immutable_and_onupdate(sessions):
    overfull = Tool()
    overfull.parts += [1]
    overfull.parts.extend([2, 3])
    with pytest.raises(ValueError, match="'parts' must be <= 2"):
        store(sessions, overfull)
    store(sessions, Tool(id="a"))
    with sessions() as session:
        tool = session.get(Tool, "a")
        session.commit()
        assert tool.edits == 0
        tool.code = "new"
        session.commit()
        assert tool.code == "NEW" and tool.edits > 0
        with pytest.raises(ValueError, match="'stars' must be >= 0"):
            tool.stars = -1
        with pytest.raises(exc.ImmutableField, match=r"Tool\.made is immutable"):
            tool.made = dt.date.max
        with pytest.raises(exc.ImmutableField, match=r"Tool\.made is immutable"):
            session.merge(Tool(id="a", made=dt.date.max))
        with pytest.raises(exc.ImmutableField, match=r"Tool\.id cannot change"):
            tool.id = "b"


LOCAL = """
def declare():
    @attrs.frozen
    class Size:
        inches: int

    class Rack(Entity):
        size: Mapped[Size]
        hats: Mapped[list["Hat"]] = backref("rack")

    class Hat(Entity):
        rack: Mapped[Rack] = relationship()

    return Size, Rack, Hat
"""


@pytest.mark.parametrize("header", ["", "from __future__ import annotations"])
def test_classes_in_a_function_refer_to_those_of_the_same_call(sessions, header):
    names = {
        "attrs": attrs,
        "Entity": Entity,
        "Mapped": Mapped,
        "backref": backref,
        "relationship": relationship,
    }
    exec(header + LOCAL, names)
    for Size, Rack, Hat in [names["declare"](), names["declare"]()]:
        store(sessions, rack := Rack(size=Size(7), hats=[Hat()]))
        with sessions() as session:
            rack = session.get(Rack, rack.id)
            assert (rack.size, type(rack.hats[0])) == (Size(7), Hat)


def test_a_faulty_model_reports_all_its_faults(engine):
    class Faulty(Entity):
        bare = field()
        nothing: Mapped[int] = field(default=None)
        unknown: Mapped["Nowhere"]  # noqa: F821
        text: Mapped[str] = relationship()
        tools: Mapped[list[Tool]] = backref("spar")
        clash: Mapped[str] = field(name="identity")
        __table_args__ = (Index("by_text", "txt"),)

    with pytest.raises(exc.ModelError, match="The models have 7 faults") as caught:
        create_all(engine, [Faulty])
    for fault in [
        "Faulty.bare: it has no annotation. Write `bare: Mapped[...] = ...`.",
        "Faulty.nothing: its default is None, but it is not optional. Add `| None` to its annotation.",
        "Faulty.unknown: name 'Nowhere' is not defined. Define or import it before the model is used.",
        "Faulty.text: str is not an entity class.",
        "Faulty.tools: Tool has no relationship 'spar'. Did you mean 'spare'?",
        "Faulty.clash: its stored key 'identity' is that of the id. Set `name=`.",
        "Faulty.__table_args__: the index 'by_text' names 'txt', which is no field. Did you mean 'text'?",
    ]:
        assert fault in str(caught.value)
    del caught  # its traceback would keep the class declared


def test_a_model_with_a_value_object_keeps_no_other_class_declared():
    @attrs.frozen
    class Spot:
        x: int

    class Marker(Entity):
        spot: Mapped[Spot]

    class Discarded(Entity):
        pass

    Marker(spot=Spot(1))
    discarded = weakref.ref(Discarded)
    del Discarded
    gc.collect()
    assert discarded() is None


def test_generated_models_round_trip(sessions):
    @settings(max_examples=30)
    @given(st.lists(annotations(2), min_size=1, max_size=3), st.data())
    def check(fields, data):
        types = {f"f{n}": annotation for n, (annotation, _) in enumerate(fields)}
        cls = type(Entity)("Generated", (Entity,), {"__annotations__": types})
        values = st.fixed_dictionaries({f"f{n}": each for n, (_, each) in enumerate(fields)})
        first, second = data.draw(values), data.draw(values)
        store(sessions, entity := cls(**first))
        for expected in (first, second):
            with sessions.begin() as session:
                loaded = session.get(cls, entity.id)
                for name, value in expected.items():
                    assert same(getattr(loaded, name), value)
                    setattr(loaded, name, second[name])

    check()
