"""The text of references to many entities."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cassorm.values.references import decode_many, decode_named, encode_many, encode_named

ids = st.text('a,["]\\é ', max_size=4)


@pytest.mark.parametrize(
    ("many", "text"),
    [
        ([], ""),
        (["e2", "e1", "e2"], "e2,e1,e2"),
        (["[draft]", "b"], "[draft],b"),
        (["a,b"], '["a,b"]'),
        ([""], '[""]'),
        (['["a"]'], '["[\\"a\\"]"]'),
    ],
)
def test_stored_text(many, text):
    assert (encode_many(many), decode_many(text)) == (text, many)


@settings(derandomize=True, deadline=None)
@given(st.lists(ids, max_size=4), st.dictionaries(ids, ids, max_size=3))
def test_any_ids_come_back(many, named):
    assert decode_many(encode_many(many)) == many
    assert list(decode_named(encode_named(named)).items()) == list(named.items())


def test_empty_text_has_no_names():
    assert decode_named("") == {}


@pytest.mark.parametrize(
    ("decode", "text"),
    [(decode_many, text) for text in ('["a"', '["a",1]', "a,,b")]
    + [(decode_named, text) for text in ("{", "[]", '{"a":null}')],
)
def test_corrupt_text(decode, text):
    with pytest.raises(ValueError):
        decode(text)
