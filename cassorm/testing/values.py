"""Strategies for the values of one field, made from its codec, its validators and its converter."""

from __future__ import annotations

import contextlib
import datetime as dt
import inspect
import math
import typing
from collections.abc import Callable, Iterable
from decimal import Decimal
from enum import Enum
from typing import Any, NoReturn
from zoneinfo import ZoneInfo

import attrs
from hypothesis import reject
from hypothesis import strategies as st
from hypothesis.errors import FailedHealthCheck, InvalidArgument

from cassorm.testing.bounds import Bounds, bounds_of
from cassorm.values import Codec, UnsupportedType, codec_for
from cassorm.values.containers import CollectionCodec, DictCodec, FixedTupleCodec
from cassorm.values.objects import Layout, ObjectCodec

Strategy = st.SearchStrategy[Any]

TRIES = 10
"""Draws of one thing before the whole example is given up."""

_STARVED = 200  # fewer than TRIES times the 50 lost examples at which Hypothesis gives up, naming nothing
_DEEPEST, _SPARE_ITEMS = 4, 4

_CHARACTERS = st.characters(codec="utf-8")
_OFFSETS = st.sampled_from([dt.UTC, dt.timezone(dt.timedelta(hours=-3, minutes=-30))])
_ZONES = _OFFSETS | st.sampled_from(["Europe/Paris", "America/New_York", "Australia/Lord_Howe"]).map(ZoneInfo)
_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)


class Judge:
    """Runs users' checks on what is drawn, and says so if they never let anything pass."""

    def __init__(self, subject: str) -> None:
        self._subject = subject
        self._refusals: int | None = 0

    def accepts(self, check: Callable[..., object], *arguments: object) -> bool:
        try:
            check(*arguments)
        except Exception as error:
            if self._refusals is not None:
                self._refusals += 1
                if self._refusals >= _STARVED:
                    raise FailedHealthCheck(
                        f"{self._subject} refused all {self._refusals} values drawn for it, the last with "
                        f"{error!r}. Give a strategy that fits, as in entities(User, email=st.emails())."
                    ) from error
            return False
        self._refusals = None
        return True


class _NeedsInstance(BaseException):
    """A validator or converter looks at other fields, and so can run only in the constructor."""


class _NoInstance:
    def __getattribute__(self, name: str) -> NoReturn:
        raise _NeedsInstance


def field_values(
    label: str, field: attrs.Attribute[Any], codec: Codec, given: Strategy | None = None, depth: int = 0
) -> Strategy:
    """Constructor arguments that pass the field's converter and validators, and can then be stored."""
    if given is None:
        given = _values(codec, [field.validator], depth)
        if (taken := _converter_input(field)) is not None and taken.python_type is not codec.python_type:
            given |= _values(taken, [], depth)
    judge = Judge(label)

    def check(value: Any) -> None:
        with contextlib.suppress(_NeedsInstance):
            value = attrs.setters.convert(_NoInstance(), field, value)
            if value is not None or not codec.optional:
                codec.encode(value)
            attrs.setters.validate(_NoInstance(), field, value)

    return _accepted(given, lambda value: judge.accepts(check, value))


@st.composite
def _accepted(draw: st.DrawFn, candidates: Strategy, accepts: Callable[[Any], bool]) -> Any:
    for _ in range(TRIES):
        if accepts(value := draw(candidates)):
            return value
    reject()


def _converter_input(field: attrs.Attribute[Any]) -> Codec | None:
    """The codec of what the converter's annotation says that it takes."""
    converter = getattr(field.converter, "converter", field.converter)
    if inspect.isfunction(converter):
        with contextlib.suppress(KeyError, NameError, UnsupportedType):
            first = next(iter(inspect.signature(converter).parameters), "")
            return codec_for(typing.get_type_hints(converter)[first])
    return None


def _values(codec: Codec, validators: Iterable[Any], depth: int) -> Strategy:
    return st.one_of([_within(codec, bounds, depth) for bounds in bounds_of(validators)])


def _within(codec: Codec, bounds: Bounds, depth: int) -> Strategy:
    if codec.optional and (inner := list(codec.parts())):
        if not bounds.nullable:
            return _within(inner[0], bounds, depth)
        return st.none() if depth >= _DEEPEST else st.none() | _within(inner[0], bounds, depth)
    if options := bounds.options or codec.choices:
        return st.sampled_from(options)
    if isinstance(codec, ObjectCodec):
        return st.deferred(lambda: _objects(codec, bounds, depth + 1))
    if isinstance(codec, FixedTupleCodec):
        return st.tuples(*(_values(part, [], depth + 1) for part in codec.parts()))
    if isinstance(codec, CollectionCodec | DictCodec):
        return _collections(codec, bounds, depth + 1)
    return _scalars(codec.python_type, bounds)


def _collections(codec: CollectionCodec | DictCodec, bounds: Bounds, depth: int) -> Strategy:
    least = bounds.min_size
    most = least + (_SPARE_ITEMS if depth < _DEEPEST else 0)
    if bounds.max_size is not None:
        most = min(most, bounds.max_size)
    items = _values(codec.element, bounds.items, depth)
    if isinstance(codec, DictCodec):
        keys = _values(codec.key, bounds.keys, depth).filter(_is_hashable)
        return st.dictionaries(keys, items, min_size=least, max_size=most)
    if codec.kind == "set":
        return st.sets(items.filter(_is_hashable), min_size=least, max_size=most).map(codec.python_type)
    return st.lists(items, min_size=least, max_size=most).map(codec.python_type)


def _is_hashable(value: object) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def _objects(codec: ObjectCodec, bounds: Bounds, depth: int) -> Strategy:
    def branches(layout: Layout) -> int:
        return sum(each.kind == "object" and not each.optional for each in layout.codecs.values())

    family = [
        layout
        for layout in codec.family()
        if not inspect.isabstract(layout.cls) and issubclass(layout.cls, bounds.classes or object)
    ]
    if not family:
        raise InvalidArgument(f"{codec.python_type.__name__} has no class that can be made. Import one.")
    family.sort(key=branches)
    return st.one_of([_instances(each, depth) for each in (family if depth < _DEEPEST else family[:1])])


def _instances(layout: Layout, depth: int) -> Strategy:
    cls, judge = layout.cls, Judge(layout.cls.__name__)
    arguments = {
        field.alias: field_values(
            f"{cls.__name__}.{field.name}", field, layout.codecs[field.name], None, depth
        )
        for field in attrs.fields(cls)
        if field.init
    }
    accepted = _accepted(st.fixed_dictionaries(arguments), lambda given: judge.accepts(lambda: cls(**given)))
    return accepted.map(lambda given: cls(**given))


def _scalars(cls: type[Any], bounds: Bounds) -> Strategy:
    if cls is str or cls is bytes:
        return _texts(cls, bounds)
    if issubclass(cls, Enum) or cls is bool:
        return st.from_type(cls)
    low: Any
    high: Any
    low, low_excluded = max(bounds.lows, default=(None, False))
    high, high_excluded = min(bounds.highs, key=lambda pair: (pair[0], not pair[1]), default=(None, False))
    given = {name: bound for name, bound in (("min_value", low), ("max_value", high)) if bound is not None}
    if cls in (int, float, Decimal):
        given = {name: bound for name, bound in given.items() if abs(bound) != math.inf}
    if cls is int:
        if "min_value" in given:
            given["min_value"] = math.floor(low) + 1 if low_excluded else math.ceil(low)
        if "max_value" in given:
            given["max_value"] = math.ceil(high) - 1 if high_excluded else math.floor(high)
        return st.integers(**given)
    # A NaN would not equal itself when it came back.
    if cls is float:
        given = {name: float(bound) for name, bound in given.items()}
        return st.floats(**given, allow_nan=False)
    if cls is Decimal:
        given = {name: Decimal(str(bound)) for name, bound in given.items()}
        return st.decimals(**given, allow_nan=False, allow_infinity=False)
    if cls is dt.datetime or cls is dt.time:
        return _moments(cls, given)
    if cls is dt.date:
        return st.dates(**given)
    if cls is dt.timedelta:
        return st.timedeltas(**given)
    return _JSON if cls is object else st.from_type(cls)


def _texts(cls: type[Any], bounds: Bounds) -> Strategy:
    if bounds.pattern is None:
        if cls is bytes:
            return st.binary(min_size=bounds.min_size, max_size=bounds.max_size)
        return st.text(_CHARACTERS, min_size=bounds.min_size, max_size=bounds.max_size)
    pattern, alphabet = bounds.pattern, _CHARACTERS if cls is str else None
    matches: Strategy = st.from_regex(pattern, fullmatch=bounds.matcher != "search", alphabet=alphabet)

    def stretched(text: Any) -> Any:
        """Matches are mostly short. Repeating a character or cutting the end often leaves one a match."""
        if 0 < len(text) < bounds.min_size:
            missing = bounds.min_size - len(text)
            longer = (text[:at] + text[at : at + 1] * missing + text[at:] for at in range(len(text)))
            return next(filter(getattr(pattern, bounds.matcher), longer), text)
        return text[: bounds.max_size]

    return matches.map(stretched)


def _moments(cls: type[Any], given: dict[str, Any]) -> Strategy:
    """A bound decides between naive and aware, since the two cannot be compared."""
    zones: Strategy = st.none() | (_ZONES if cls is dt.datetime else _OFFSETS)
    if given:
        zone = next(iter(given.values())).tzinfo
        zones = st.just(zone)
        if zone is not None and cls is dt.datetime:
            given = {name: bound.astimezone(zone) for name, bound in given.items()}
        given = {name: bound.replace(tzinfo=None) for name, bound in given.items()}
    if cls is dt.time:
        return st.times(**given, timezones=zones)
    return st.datetimes(**given, timezones=zones, allow_imaginary=False)
