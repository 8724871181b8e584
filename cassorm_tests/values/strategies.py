"""Hypothesis strategies that invent annotations together with their values."""

import datetime as dt
import enum
import math
from decimal import Decimal
from typing import Annotated, Any, Literal, NewType
from uuid import UUID
from zoneinfo import ZoneInfo

import attrs
from hypothesis import strategies as st


class Color(enum.Enum):
    RED = "r"
    GREEN = "g"
    BLUE = "b"


class Level(enum.IntEnum):
    LOW = -1
    MEDIUM = 2
    HIGH = 10


class Access(enum.Flag):
    READ = 1
    WRITE = 2
    ADMIN = 4


Name = NewType("Name", str)

texts = st.text(st.characters(exclude_categories=["Cs"]), max_size=8) | st.sampled_from(
    ["null", "\x00", 'a"b\\', "[1]", "//x", " a\n"]
)
integers = st.integers() | st.integers(-(10**40), 10**40)
floats = st.floats(allow_nan=False)
decimals = st.decimals(allow_nan=False) | st.builds(
    lambda digits, exponent: Decimal(f"{digits}E{exponent}"), st.integers(), st.integers(-400, 400)
)
offsets = st.just(dt.UTC) | st.integers(-86_399, 86_399).map(lambda s: dt.timezone(dt.timedelta(seconds=s)))
zones = st.sampled_from(["UTC", "Europe/Paris", "America/St_Johns", "Australia/Lord_Howe"]).map(ZoneInfo)
naive_datetimes = st.datetimes()
aware_datetimes = st.datetimes(timezones=offsets | zones)
json_values = st.recursive(
    st.none() | st.booleans() | integers | st.floats(allow_nan=False, allow_infinity=False) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)

SCALARS = [
    (str, texts),
    (bool, st.booleans()),
    (int, integers),
    (float, floats),
    (Decimal, decimals),
    (bytes, st.binary(max_size=8)),
    (UUID, st.uuids()),
    (Color, st.sampled_from(Color)),
    (Level, st.sampled_from(Level)),
    (Access, st.integers(0, 7).map(Access)),
    (Literal["a", "b"], st.sampled_from(["a", "b"])),
    (Literal[1, "1", False], st.sampled_from([1, "1", False])),
    (dt.date, st.dates()),
    (dt.time, st.times(timezones=st.none() | offsets)),
    (dt.datetime, naive_datetimes | aware_datetimes),
    (dt.timedelta, st.timedeltas()),
    (Name, texts),
    (Annotated[int, "a note"], integers),
]
_NOT_HASHABLE = [(Any, json_values), (float, st.floats()), (Decimal, decimals | st.just(Decimal("NaN")))]


@st.composite
def annotations(draw, depth=3, hashable=False):
    """Pairs of an annotation and a strategy for its values, which may give None if it is optional."""
    shapes = ["optional", "tuple", "fixed", "frozenset", "object"]
    if not hashable:
        shapes += ["list", "set", "dict"]
    if depth == 0 or draw(st.integers(0, 3)) == 0:
        return draw(st.sampled_from(SCALARS if hashable else SCALARS + _NOT_HASHABLE))
    shape = draw(st.sampled_from(shapes))
    inner = annotations(depth - 1, hashable or shape in ("set", "frozenset"))
    if shape == "object":
        return draw(_value_objects(inner, hashable))
    if shape == "fixed":
        pairs = draw(st.lists(inner, max_size=3))
        return tuple[tuple(annotation for annotation, _ in pairs)], st.tuples(*(each for _, each in pairs))
    annotation, values = draw(inner)
    if shape == "optional":
        return annotation | None, st.none() | values
    if shape == "dict":
        key, keys = draw(st.just((str, texts)) | annotations(depth - 1, hashable=True))
        return dict[key, annotation], st.dictionaries(keys, values, max_size=3)
    cls = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}[shape]
    return cls[(annotation, ...) if cls is tuple else annotation], st.lists(values, max_size=3).map(cls)


@st.composite
def _value_objects(draw, inner, hashable):
    """A class, with instances of it and of a subclass that has one more field."""
    options = {"frozen": hashable or draw(st.booleans()), "slots": draw(st.booleans())}
    pairs = draw(st.lists(inner, min_size=1, max_size=3))
    names = ["first", "_private", "last"][-len(pairs) :]
    fields = {name: attrs.field(type=annotation) for name, (annotation, _) in zip(names, pairs, strict=True)}
    extra = {"last": fields.pop("last")}
    base = attrs.make_class("Base", fields, **options)
    derived = attrs.make_class("Derived", extra, bases=(base,), **options)
    values = [each for _, each in pairs]
    return base, st.builds(base, *values[:-1]) | st.builds(derived, *values)


def same(a, b):
    """Equal and of the same type at every depth, with the same scale, sign of zero, zone and dict order."""
    cls = type(a)
    if cls is not type(b):
        return False
    if cls is float:
        return a.hex() == b.hex() or (math.isnan(a) and math.isnan(b))
    if cls is Decimal:
        return a.as_tuple() == b.as_tuple()
    if cls in (dt.datetime, dt.time):
        return a.isoformat() == b.isoformat() and a.tzinfo == b.tzinfo
    if cls in (list, tuple):
        return len(a) == len(b) and all(map(same, a, b))
    if cls in (set, frozenset):
        return len(a) == len(b) and all(any(same(x, y) for y in b) for x in a)
    if cls is dict:
        return same(list(a.items()), list(b.items()))
    if attrs.has(cls):
        return all(same(getattr(a, field.name), getattr(b, field.name)) for field in attrs.fields(cls))
    return a == b
