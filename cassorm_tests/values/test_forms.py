"""The exact text of each type, and what a codec says about its annotation."""

import datetime as dt
import decimal
import enum
import math
import typing
from decimal import Decimal
from typing import Annotated, Any, Literal, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from typing_extensions import TypeAliasType

from cassorm.values import codec_for
from cassorm_tests.values.strategies import Access, Color, Level, Name, same

PARIS = ZoneInfo("Europe/Paris")
T = TypeVar("T")


def offset(**parts):
    return dt.timezone(dt.timedelta(**parts))


def at(*clock, zone=None):
    return dt.datetime(2020, 3, 4, *clock, tzinfo=zone)


# Nested, these are JSON strings.
QUOTED = [
    ("Ann €", "Ann €"),
    ("", ""),
    ("null", "null"),
    (2**63, "9223372036854775808"),
    (-(10**4000) + 1, "-" + "9" * 4000),
    (math.nan, "NaN"),
    (-math.inf, "-Infinity"),
    (Decimal("12.50"), "12.50"),
    (Decimal("1E+3"), "1E+3"),
    (Decimal("1E-7"), "1E-7"),
    (Decimal("-0"), "-0"),
    (Decimal("NaN"), "NaN"),
    (Decimal("Infinity"), "Infinity"),
    (Decimal("1." + "7" * 5000), "1." + "7" * 5000),
    (b"\x01\x02\x03\xff", "AQID/w=="),
    (UUID(int=255), "00000000-0000-0000-0000-0000000000ff"),
    (Color.RED, "RED"),
    (Level.HIGH, "HIGH"),
    (dt.date.min, "0001-01-01"),
    (dt.time(19, 20), "19:20"),
    (dt.time(19, 20, 21, 500_000), "19:20:21.500"),
    (dt.time(19, 20, 0, 1, dt.UTC), "19:20:00.000001Z"),
    (dt.time(19, 20, tzinfo=offset(minutes=-210)), "19:20-03:30"),
    (at(13, 23), "2020-03-04T13:23"),
    (at(13, 24, zone=dt.UTC), "2020-03-04T13:24:00Z"),
    (at(13, 24, 35, 120_000, zone=dt.UTC), "2020-03-04T13:24:35.120Z"),
    (at(13, 23, zone=offset(hours=1)), "2020-03-04T13:23+01:00"),
    (at(13, 23, zone=offset(seconds=-1)), "2020-03-04T13:23-00:00:01"),
    (at(13, 24, 35, zone=PARIS), "2020-03-04T13:24:35+01:00[Europe/Paris]"),
    (at(13, 24, 35, zone=ZoneInfo("UTC")), "2020-03-04T13:24:35Z[UTC]"),
    (dt.datetime(2020, 10, 25, 2, 30, tzinfo=PARIS), "2020-10-25T02:30+02:00[Europe/Paris]"),
    (dt.datetime(2020, 10, 25, 2, 30, tzinfo=PARIS, fold=1), "2020-10-25T02:30+01:00[Europe/Paris]"),
    (dt.datetime(2020, 3, 29, 2, 30, tzinfo=PARIS), "2020-03-29T02:30+01:00[Europe/Paris]"),
    (dt.datetime(2020, 3, 29, 2, 30, tzinfo=PARIS, fold=1), "2020-03-29T02:30+02:00[Europe/Paris]"),
    (dt.datetime.min.replace(tzinfo=PARIS), "0001-01-01T00:00+00:09:21[Europe/Paris]"),
    (dt.timedelta(0), "PT0S"),
    (dt.timedelta(seconds=10), "PT10S"),
    (dt.timedelta(seconds=3661), "PT1H1M1S"),
    (dt.timedelta(days=2), "PT48H"),
    (dt.timedelta(seconds=-0.5), "PT-0.5S"),
    (dt.timedelta(seconds=-90.5), "PT-1M-30.5S"),
    (dt.timedelta.max, "PT23999999999H59M59.999999S"),
    (dt.timedelta.min, "PT-23999999976H"),
]
# Nested, these stay as they are.
BARE = [
    (bool, True, "true"),
    (int, -(2**63), "-9223372036854775808"),
    (float, 42.0, "42.0"),
    (float, 0.001, "0.001"),
    (float, 1e-4, "1.0E-4"),
    (float, 1e7, "1.0E7"),
    (float, -12345678.9, "-1.23456789E7"),
    (float, 1.5e300, "1.5E300"),
    (float, -0.0, "-0.0"),
    (Access, Access.READ | Access.ADMIN, "5"),
    (Access, Access(0), "0"),
    (Literal[1, "1"], "1", '"1"'),
    (Any, "null", '"null"'),
    (Any, {"b": [1, 1.0, None], "a": 2**70}, '{"b":[1,1.0,null],"a":1180591620717411303424}'),
    (list[str | None], ['a"\n', None], '["a\\"\\n",null]'),
    (set[int], {10, 9, -1}, "[-1,9,10]"),
    (frozenset[Color], frozenset(Color), '["BLUE","GREEN","RED"]'),
    (tuple[int, Decimal], (1, Decimal(2)), '[1,"2"]'),
    (tuple[()], (), "[]"),
    (dict[str, int | None], {"k": None, 'a"': 1}, '{"k":null,"a\\"":1}'),
    (dict[int, str], {}, "{}"),
    (dict[int, str], {1: "v"}, '[{"key":1,"value":"v"}]'),
    (dict[Color, Decimal], {Color.RED: Decimal("0.10")}, '[{"key":"RED","value":"0.10"}]'),
    (dict[str | None, int], {None: 1}, '[{"key":null,"value":1}]'),
]
FORMS = [(type(value), value, text, f'"{text}"') for value, text in QUOTED]
FORMS += [(annotation, value, text, text) for annotation, value, text in BARE]


@pytest.mark.parametrize(("annotation", "value", "text", "nested"), FORMS, ids=[f[2][:40] for f in FORMS])
def test_stored_text(annotation, value, text, nested):
    alone, listed = codec_for(annotation), codec_for(list[annotation])
    assert (alone.encode(value), listed.encode([value])) == (text, f"[{nested}]")
    assert same(alone.decode(text), value)
    assert same(listed.decode(f"[{nested}]"), [value])


@pytest.mark.parametrize(
    ("annotation", "text", "value"),
    [
        (float, "42", 42.0),
        (list[int], '["0",1]', [0, 1]),
        (list[Decimal], "[12.5,3]", [Decimal("12.5"), Decimal(3)]),
        (dict[str, str], '[{"key":"a","value":"b"}]', {"a": "b"}),
        (dt.timedelta, "P2DT1S", dt.timedelta(2, 1)),
        (dt.timedelta, "-PT0.5S", dt.timedelta(seconds=-0.5)),
        (dt.timedelta, "PT1.000001999S", dt.timedelta(0, 1, 1)),
        (dt.datetime, "2020-03-04T13:00+01:00[GMT+01:00]", at(13, zone=offset(hours=1))),
        # Under other rules for the zone, the instant stays.
        (dt.datetime, "2020-03-04T13:00+03:00[Europe/Paris]", at(11, zone=PARIS)),
    ],
)
def test_other_spellings_are_read(annotation, text, value):
    assert same(codec_for(annotation).decode(text), value)


def test_an_exact_int_comes_back_as_the_declared_type():
    codec = codec_for(tuple[float, float, Decimal])
    assert same(codec.decode(codec.encode((3, 10**20, 2**70))), (3.0, 1e20, Decimal(2**70)))


def test_any_fixed_offset_comes_back_as_a_timezone():
    class PlusTwo(dt.tzinfo):
        def utcoffset(self, moment):
            return dt.timedelta(hours=2)

    assert codec_for(dt.datetime).encode(at(13, zone=PlusTwo())) == "2020-03-04T13:00+02:00"


def test_the_decimal_context_changes_nothing():
    codec = codec_for(Decimal)
    with decimal.localcontext(prec=2, capitals=0, traps=[]):
        assert codec.encode(codec.decode("1.2345E+30")) == "1.2345E+30"
        with pytest.raises(ValueError, match="is not a Decimal"):
            codec.decode("many")


@pytest.mark.parametrize(
    ("annotation", "kind", "python_type", "optional", "mutable"),
    [
        (Name, "str", str, False, False),
        (Annotated[Decimal | None, "price"], "decimal", Decimal, True, False),
        (typing.Optional[Color], "enum", Color, True, False),  # noqa: UP045
        (Literal["a", None], "str", str, True, False),
        (Literal[1] | Literal[2], "int", int, False, False),
        (Literal["a", 1], "any", object, False, False),
        (Any, "any", object, True, True),
        (list, "list", list, False, True),
        (dict, "dict", dict, False, True),
        (tuple, "tuple", tuple, False, True),
        (frozenset[int], "set", frozenset, False, False),
        (tuple[int, ...], "tuple", tuple, False, False),
        (tuple[int, tuple[list[int], ...]] | None, "tuple", tuple, True, True),
        (TypeAliasType("Tags", set[str]), "set", set, False, True),
        (TypeAliasType("Pair", tuple[T, T], type_params=(T,))[int], "tuple", tuple, False, False),
    ],
)
def test_what_a_codec_says(annotation, kind, python_type, optional, mutable):
    codec = codec_for(annotation)
    assert (codec.kind, codec.python_type) == (kind, python_type)
    assert (codec.optional, codec.mutable) == (optional, mutable)


def test_elements_and_members():
    assert codec_for(str | None).decode is str
    assert codec_for(list[dt.date] | None).element.kind == "date"
    assert codec_for(tuple[int, str]).element is None
    assert (
        codec_for(dict[str, int] | None).member("x").kind == codec_for(dict[str, int]).element.kind == "int"
    )
    assert codec_for(Any).member("x").member("y").kind == "any"
    assert codec_for(list[int]).member("x") is None


def test_signatures_differ_only_where_keys_do():
    renumbered = enum.IntEnum("Level", {"LOW": 1, "MEDIUM": 2, "HIGH": 10})
    groups = {
        "number": [int, float, Decimal | None, Literal[1, 2], Access],
        "text": [str, Name, Color, Literal["a"]],
        "number(HIGH=10,LOW=-1,MEDIUM=2)": [Level],
        "number(HIGH=10,LOW=1,MEDIUM=2)": [renumbered],
        "list[number]": [list[int], tuple[float, ...]],
        "set[text]": [set[str], frozenset[str | None]],
        "dict[text,any]": [dict, dict[str, Any]],
        "tuple[bool,uuid,bytes]": [tuple[bool, UUID, bytes]],
        "tuple[date,time,datetime,timedelta]": [tuple[dt.date, dt.time, dt.datetime, dt.timedelta]],
    }
    for signature, members in groups.items():
        assert {codec_for(annotation).signature for annotation in members} == {signature}
