"""The promise, on invented annotations: the same value comes back, or it is refused."""

import copy
import datetime as dt
from decimal import Decimal

import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from cassorm.values import Unfit, codec_for, order_key
from cassorm_tests.values.strategies import SCALARS, annotations, json_values, same

seeded = settings(derandomize=True, deadline=None, max_examples=250, suppress_health_check=list(HealthCheck))


@seeded
@given(annotations(), st.data())
def test_a_value_comes_back_the_same(pair, data):
    annotation, values = pair
    value = data.draw(values)
    codec = codec_for(list[annotation])
    assert same(codec.decode(codec.encode([value])), [value])
    if value is not None:
        codec = codec_for(annotation)
        text = codec.encode(value)
        back = codec.decode(text)
        assert same(back, value)
        assert codec.encode(back) == text == codec.encode(copy.deepcopy(value))
        assert order_key(back) == order_key(value)


@pytest.mark.parametrize(("annotation", "values"), SCALARS, ids=[str(pair[0]) for pair in SCALARS])
@settings(seeded, max_examples=15)
@given(st.data())
def test_every_scalar_comes_back_alone_and_nested(annotation, values, data):
    batch = data.draw(st.lists(values, min_size=5, max_size=5))
    alone, nested = codec_for(annotation), codec_for(list[annotation])
    assert same([alone.decode(alone.encode(value)) for value in batch], batch)
    assert same(nested.decode(nested.encode(batch)), batch)


@seeded
@given(annotations(depth=1), annotations(depth=1), st.data())
def test_a_value_of_another_type_is_refused_or_comes_back_with_its_key(declared, other, data):
    codec, value = codec_for(declared[0]), data.draw(other[1])
    assume(value is not None)
    try:
        text = codec.encode(value)
    except Unfit as error:
        assert ". " in str(error), "a reason and a remedy"
    else:
        back = codec.decode(text)
        assert same(back, value) or back == value
        assert order_key(back) == order_key(value)


@seeded
@given(annotations(depth=2), st.data())
def test_damaged_text_raises_only_value_errors_or_gives_a_value_that_fits(pair, data):
    codec, value = codec_for(pair[0]), data.draw(pair[1])
    assume(value is not None)
    text = codec.encode(value)
    start, length = data.draw(st.integers(0, len(text))), data.draw(st.integers(0, 4))
    damaged = [text[:start] + patch + text[start + length :] for patch in ("", "9" * 20, "null", "[]", '"')]
    for each in [*damaged, codec_for(list).encode([data.draw(json_values)])]:
        try:
            read = codec.decode(each)
        except ValueError:
            continue
        assert read is None or same(codec.decode(codec.encode(read)), read)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (1, True),
        ([1], [1.0]),
        (0.0, -0.0),
        (Decimal("1.0"), Decimal("1.00")),
        ({1}, {True}),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
        (dt.time(1, tzinfo=dt.UTC), dt.time(2, tzinfo=dt.timezone(dt.timedelta(hours=1)))),
    ],
)
def test_same_is_stricter_than_equality(a, b):
    assert a == b and same(a, copy.deepcopy(a)) and not same(a, b)
