"""Samples' JSON is read as Python's own parser reads it."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mxtrain.job.json_text import NotJson, parse_json

TEXTS = st.text(max_size=5)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
)


@given(VALUES, st.booleans(), st.sampled_from([None, 2]))
def test_every_value_is_pythons(value, is_ascii, indent):
    text = json.dumps(value, ensure_ascii=is_ascii, indent=indent)
    assert repr(parse_json(text)) == repr(json.loads(text))


def test_a_text_may_end_in_half_an_emoji():
    assert parse_json('["cut \\ud83d"]') == ["cut \ud83d"]


@pytest.mark.parametrize("value", ["1", '"\\u00e9"', '"\\ud83d"'])
def test_lines_are_told_from_broken_json(value):
    for text, are_lines in ((f"[{value}]\n[2]", True), (f"[{value},\n[2]", False)):
        with pytest.raises(NotJson, match="line 2") as caught:
            parse_json(text)
        assert caught.value.has_several_values == are_lines
    with pytest.raises(NotJson, match="nested too deeply"):
        parse_json("[" * 201 + value + "]" * 201)
