"""Order keys: their exact bytes, and their agreement with Python's comparisons."""

import datetime as dt
import decimal
import enum
import itertools
import math
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import attrs
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cassorm.values import NULL_KEY, order_key, prefix_range
from cassorm_tests.values import strategies as some
from cassorm_tests.values.strategies import Access, Color, Level

seeded = settings(derandomize=True, deadline=None, max_examples=30, suppress_health_check=list(HealthCheck))
awkward_texts = st.text("\x00\x01a\x7f\xff\ud800\uffff\U0010ffff", max_size=3)
PLUS_ONE = dt.timezone(dt.timedelta(hours=1))


@attrs.frozen
class Point:
    y: int
    x: int
    note: str = attrs.field(default="", eq=False)


# Indexes hold these bytes. The rows are in ascending order.
PINNED = [
    (False, "10"),
    (True, "11"),
    (-math.inf, "20"),
    (Decimal("-1E+999999999999999999"), "21 00 721f494c589c0000 ce ff"),
    (-120, "21 7d cecd ff"),
    (Decimal("-0.5"), "21 80 ca ff"),
    (0, "22"),
    (Decimal("1E-127"), "23 00 7fffffffffffff81 31 00"),
    (1e-126, "23 02 31 00"),
    (0.1, "23 7f 31 00"),
    (Access.READ | Access.WRITE, "23 80 33 00"),
    (Level.HIGH, "23 81 31 00"),
    (Decimal("12.50"), "23 81 313235 00"),
    (10**126, "23 fe 31 00"),
    (10**5000, "23 ff 8000000000001388 31 00"),
    (math.inf, "24"),
    (math.nan, "25"),
    ("", "30 0001"),
    (Color.RED, "30 524544 0001"),
    ("a\x00é", "30 61 00ff c3a9 0001"),
    (b"\x00\xff", "31 00ff ff 0001"),
    (UUID(int=1), "32 00000000000000000000000000000001"),
    (dt.date(1970, 1, 1), "40 0af93b"),
    (dt.time(0, 0, 1), "41 00000f4240"),
    (dt.time(1, tzinfo=PLUS_ONE), "42 141dd76000"),
    (dt.datetime(1970, 1, 1), "43 00dcbffeff2bc000"),
    (dt.datetime(1970, 1, 1, 1, tzinfo=PLUS_ONE), "44 00dcc0131d032000"),
    (dt.timedelta(microseconds=-1), "45 7fffffffffffffffff"),
    ([], "50 00"),
    ([0, None], "50 22 fe 00"),
    ({True, False}, "51 10 11 00"),
    ({"b": 0, "a": True}, "52 30610001 11 30620001 22 00"),
    (Point(y=0, x=1), "53 30506f696e740001 30780001 23803100 30790001 22 00"),
    (None, "fe"),
]


def test_exact_bytes():
    keys = [order_key(value) for value, _ in PINNED]
    assert [key.hex() for key in keys] == [text.replace(" ", "") for _, text in PINNED]
    assert keys == sorted(keys) and keys[-1] == NULL_KEY


def as_decimal(number):
    return Decimal(repr(number) if isinstance(number, float) else number)


def instant(moment):
    return moment.replace(tzinfo=None) - dt.datetime.min - moment.utcoffset()


FAMILIES = {
    "numbers": (some.integers | some.floats | some.decimals, as_decimal),
    "near numbers": (st.integers(-12, 12) | st.decimals(-12, 12, places=1), as_decimal),
    "text": (awkward_texts, None),
    "bytes": (st.lists(st.sampled_from([0, 1, 255]), max_size=3).map(bytes), None),
    "uuids": (st.uuids(), None),
    "dates": (st.dates(), None),
    "naive times": (st.times(), None),
    "aware times": (st.times(timezones=some.offsets), None),
    "naive datetimes": (some.naive_datetimes, None),
    "aware datetimes": (some.aware_datetimes, instant),
    "timedeltas": (st.timedeltas(), None),
    "lists": (st.lists(st.lists(st.integers(-1, 1), max_size=2), max_size=2), None),
}


@pytest.mark.parametrize("family", FAMILIES)
@seeded
@given(st.data())
def test_keys_compare_as_values_do(family, data):
    values, comparable = FAMILIES[family]
    batch = data.draw(st.lists(values, min_size=8, max_size=8))
    rows = [(comparable(value) if comparable else value, order_key(value)) for value in batch]
    for (a, key_a), (b, key_b) in itertools.permutations(rows, 2):
        assert (a < b, a == b) == (key_a < key_b, key_a == key_b)
        assert key_a == key_b or not key_a.startswith(key_b)


@settings(seeded, max_examples=60)
@given(st.lists(some.annotations(depth=2).flatmap(lambda pair: pair[1]), min_size=4, max_size=4))
def test_keys_of_any_types_can_be_joined(values):
    for a, b in itertools.permutations(map(order_key, values), 2):
        assert b"\x01" <= a <= NULL_KEY
        assert a == b or not a.startswith(b)


@pytest.mark.parametrize(
    "equals",
    [
        [1, 1.0, Decimal("1.00"), Decimal("0.01E2"), Access.READ],
        [0, -0.0, Decimal("-0E+9")],
        [-(10**18), -1e18],
        [10**19 - 1, Decimal(10**19 - 1)],
        [1e23, 10**23],
        [math.nan, Decimal("-NaN")],
        ["a", type("Slug", (str,), {})("a"), enum.StrEnum("Letter", {"a": "x"}).a],
        [
            dt.datetime(2020, 10, 25, 1, 30, tzinfo=dt.UTC),
            dt.datetime(2020, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris")),
        ],
        [[1, "a"], (1.0, "a")],
        [{0, 8}, frozenset([8, 0])],
        [{"a": 1, "b": 2}, {"b": 2, "a": 1}],
        [Point(1, 2, "a"), Point(1, 2, "b")],
        list(map(attrs.make_class("Tag", {"name": attrs.field(eq=str.lower)}), ["a", "A"])),
    ],
)
def test_equal_values_share_a_key(equals):
    with decimal.localcontext(prec=1, capitals=0):
        assert len({order_key(value) for value in equals}) == 1


def test_instants_beyond_the_range_of_utc():
    first = dt.datetime.min.replace(tzinfo=dt.timezone(dt.timedelta(hours=23)))
    last = dt.datetime.max.replace(tzinfo=dt.timezone(dt.timedelta(hours=-23)))
    assert order_key(first) < order_key(dt.datetime.min.replace(tzinfo=dt.UTC)) < order_key(last)


@settings(seeded, max_examples=100)
@given(awkward_texts, awkward_texts, awkward_texts)
def test_prefix_range(prefix, rest, other):
    start, end = prefix_range(prefix)
    for text in (prefix + rest, prefix[:-1], prefix[:-1] + rest, other):
        for following in (b"", NULL_KEY):
            assert (start <= order_key(text) + following < end) == text.startswith(prefix)


def test_what_cannot_be_stored_has_no_key():
    with pytest.raises(TypeError, match="cannot be compared with a complex"):
        order_key([1j])
