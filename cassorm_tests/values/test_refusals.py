"""What is refused, and in which words."""

import collections
import dataclasses
import datetime as dt
import enum
import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, Literal
from uuid import UUID
from zoneinfo import ZoneInfo

import attrs
import pytest

from cassorm import exc, limits
from cassorm.values import Unfit, UnsupportedType, codec_for, order_key
from cassorm_tests.values.strategies import Access, Color, Level


@attrs.define
class Address:
    city: str
    next: "Address | None" = None


@attrs.define
class Team:
    __mapper__ = None


@attrs.define
class Badge:
    team: Team | None


@dataclasses.dataclass
class Plain:
    x: int


class Seasonal(dt.tzinfo):
    def utcoffset(self, moment):
        return dt.timedelta(hours=2 if moment and moment.month == 7 else 1)


JULY = dt.datetime(2020, 7, 1)


@pytest.mark.parametrize(
    ("annotation", "value", "message"),
    [
        (list[Address], [Address("a"), Address("b"), Address(3)], "[2].city is an int, not a str. Convert"),
        (Address, Address("a", Address(None)), "next.city is None, not a str. Give it a value"),
        (Address, {"city": "a"}, "the value is a dict, not an Address. "),
        (int, True, "the value is a bool, not an int, and would lose its type. "),
        (int, Level.LOW, "the value is a Level, not an int, and would lose its type. "),
        (int, 1.0, "the value is a float, not an int. "),
        (list[int], [1, True], "[1] is a bool, not an int"),
        (list[int], [10**4000], "[0] has more than 4000 digits. Store it as a Decimal or as bytes."),
        (bool, 1, "the value is an int, not a bool. "),
        (float, True, "the value is a bool, not a float. "),
        (float, 2**53 + 1, "the value is an int with more digits than a float keeps. "),
        (float, 2**70, "the value is an int with more digits than a float keeps. "),
        (float, 10**400, "the value is an int with more digits than a float keeps. "),
        (Decimal, 0.5, "the value is a float, not a Decimal, and may be inexact. "),
        (Decimal, Decimal("sNaN"), "the value is a signalling NaN"),
        (str, "a\ud800", "the value has a lone surrogate at index 1"),
        (list[str], ["\udfff"], "[0] has a lone surrogate at index 0"),
        (bytes, bytearray(), "the value is a bytearray, not a bytes. "),
        (UUID, "0" * 32, "the value is a str, not a UUID. "),
        (Color, "RED", "the value is a str, not a Color. "),
        (Access, 1, "the value is an int, not an Access. "),
        (Literal["a", "b"], "c", "the value is not one of ['a', 'b']. "),
        (Literal[1], True, "the value is not one of [1]. "),
        (Literal[1], [], "the value is not one of [1]. "),
        (dt.date, JULY, "the value is a datetime, not a date, and would lose its type. "),
        (dt.datetime, JULY.date(), "the value is a date, not a datetime. "),
        (dt.datetime, JULY.replace(tzinfo=Seasonal()), "the value has a Seasonal as its zone"),
        (
            dt.datetime,
            JULY.replace(tzinfo=dt.timezone(dt.timedelta.resolution)),
            "the value has a UTC offset",
        ),
        (dt.time, dt.time(tzinfo=ZoneInfo("Europe/Paris")), "the value has a named zone but no date. "),
        (dt.timedelta, 5, "the value is an int, not a timedelta. "),
        (list[str], ("a",), "the value is a tuple, not a list. "),
        (set[str], {1}, "{item} is an int, not a str. "),
        (tuple[int, str], (1,), "the value has length 1, not 2. "),
        (tuple[int, str], (1, 2), "[1] is an int, not a str. "),
        (dict[str, int], {1: 1}, "{key} is an int, not a str. "),
        (dict[str, int], {"a": "1"}, "['a'] is a str, not an int. "),
        (
            dict[str, int],
            collections.Counter(),
            "the value is a Counter, not a dict, and would lose its type",
        ),
        (Any, {"a": [(1,)]}, "['a'][0] is a tuple, but Any holds only "),
        (Any, [{1: 2}], "[0]{key} is an int, not a str. "),
        (Any, {"\ud800": 2}, "{key} has a lone surrogate"),
        (Any, [math.nan], "[0] is nan, which JSON lacks. "),
        (Any, 10**4000, "the value has more than 4000 digits. "),
        (dict, {"a": Decimal(1)}, "['a'] is a Decimal, but Any holds only "),
    ],
    ids=lambda each: type(each).__name__,
)
def test_unfit_values(annotation, value, message):
    with pytest.raises(Unfit) as caught:
        codec_for(annotation).encode(value)
    assert str(caught.value).startswith(message)


def test_the_caller_can_name_the_value():
    with pytest.raises(Unfit) as caught:
        codec_for(Address).encode(Address(1))
    assert caught.value.about("User.home").startswith("User.home.city is an int, not a str.")


@pytest.mark.parametrize(
    ("annotation", "message"),
    [
        (complex, "complex cannot be stored. Use an attrs class"),
        (list[Plain], "Plain cannot be stored. Use an attrs class"),
        (type("Slug", (str,), {}), "Slug cannot be stored. Use str."),
        (Sequence[int], "Sequence cannot be stored. Use list or tuple."),
        (Mapping[str, int], "Mapping cannot be stored. Use a plain dict"),
        (int | str, "int | str is not one type, with or without None. "),
        (dict[list[int], int], "list cannot be hashed"),
        (set[Address], "Address cannot be hashed"),
        (dict[str], "dict[str] is not a type that can be stored. "),
        (None, "None is not a type that can be stored. "),
        (enum.Enum, "Enum has no members. "),
        (Literal["RED", Color.RED], "Two of "),
        (
            list[Badge],
            "Badge.team: Team is an entity, and cannot be stored inside a value. Use relationship()",
        ),
        (attrs.make_class("Bare", ["x"]), "Bare.x: It has no annotation. "),
        (attrs.make_class("Lost", {"x": attrs.field(type="Gone")}), "Lost.x: Its annotation cannot be"),
        (attrs.make_class("Clash", {"_type": attrs.field(type=str)}), "Clash._type: That key holds the name"),
    ],
)
def test_unsupported_types(annotation, message):
    with pytest.raises(UnsupportedType) as caught:
        codec_for(annotation)
    assert str(caught.value).startswith(message)


@pytest.mark.parametrize(
    ("annotation", "text"),
    [
        (int, "42.0"),
        (int, "4_2"),
        (bool, "1"),
        (float, ""),
        (Decimal, "sNaN"),
        (Decimal, "1E" + "9" * 30),
        (bytes, "AQ!D"),
        (UUID, "abc"),
        (Color, "PINK"),
        (Access, "64"),
        (Literal["a"], "b"),
        (list[Literal[1]], "[true]"),
        (dt.datetime, ""),
        (dt.datetime, "2020-03-04T13:23[Europe/Paris]"),
        *[(dt.datetime, f"2020-03-04T13:23Z[{key}]") for key in ("", "Mars", "Europe", "../x", "a/" * 2000)],
        *[(dt.timedelta, text) for text in ("P", "PT", "P1Y", "PT" + "9" * 30 + "H")],
        (list[int], "[true]"),
        (list[int], "null"),
        (list[str], "[null]"),
        (set[Any], "[[]]"),
        (tuple[int, int], "[1]"),
        (dict[int, int], '[{"key":1}]'),
        (dict[Any, int], '[{"key":[],"value":1}]'),
        (Any, "bare"),
        (Any, "[" * 100_000),
        (Address, "{}"),
        (Address, '{"city":1}'),
        (Address, '{"city":"a","_type":[]}'),
        (Address, '{"city":"a","next":' * 600 + "null" + "}" * 600),
    ],
    ids=lambda each: str(each)[:30],
)
def test_corrupt_text(annotation, text):
    with pytest.raises(ValueError):
        codec_for(annotation).decode(text)


@pytest.mark.parametrize(
    ("annotation", "wrap"),
    [(Any, lambda inner: [inner]), (dict, lambda inner: {"k": inner}), (Address, lambda a: Address("x", a))],
)
def test_the_nesting_limit_is_exact(annotation, wrap):
    codec, value = codec_for(annotation), None
    for _ in range(limits.MAX_NESTING):
        value = wrap(value)
    assert order_key(codec.decode(codec.encode(value))) == order_key(value)
    for function in (codec.encode, order_key):
        with pytest.raises(exc.LimitExceeded, match="nested more than 100 deep"):
            function(wrap(value))


def test_a_cycle_is_refused():
    forked, address = [], Address("x")
    forked += [forked, forked]
    address.next = address
    for annotation, value in [(Any, forked), (Address, address)]:
        with pytest.raises(exc.LimitExceeded, match="contains itself"):
            codec_for(annotation).encode(value)
