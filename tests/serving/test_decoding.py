"""A body gives the right samples, or a 4xx with the cause."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from mxtrain.serving.config import HandlerConfig
from mxtrain.serving.handlers.decoding import BodyDecoder
from mxtrain.serving.handlers.media_types import choose_reply_format
from mxtrain.serving.messages import HttpError
from tests.serving.helpers import CSV, JSON, JSON_LINES, NPY, as_csv, as_npy

SHAPE = (1, 2, 2)
TWO = np.arange(8, dtype=np.float32).reshape(2, *SHAPE)


def decode(body, content_type, shape=SHAPE, **config):
    body = body.encode() if isinstance(body, str) else body
    return BodyDecoder(shape, HandlerConfig(**config)).decode(body, content_type)


def npy_that_claims(shape):
    header = f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}".encode()
    return b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header + bytes(16)


@given(
    st.integers(1, 4).flatmap(
        lambda count: arrays(
            np.float32,
            (count, *SHAPE),
            elements=st.floats(width=32, allow_nan=False, allow_infinity=False),
        )
    )
)
def test_every_format_keeps_every_bit(batch):
    bodies = {
        JSON: json.dumps(batch.tolist()),
        JSON_LINES: "\n".join(map(json.dumps, batch.tolist())),
        CSV: as_csv(batch),
        NPY: as_npy(batch),
    }
    for content_type, body in bodies.items():
        assert decode(body, content_type).array.tobytes() == batch.tobytes()


@pytest.mark.parametrize(
    ("body", "content_type"),
    [
        ("[[0,1,2,3],[4,5,6,7]]", "Application/JSON; charset=UTF-8"),
        ("[[[0,1],[2,3]],[[4,5],[6,7]]]", JSON),
        ('{"features": [0,1,2,3]}\r\n\r\n[[4,5,6,7]]\r\n', "application/x-ndjson"),
        ('\ufeff"0","1","2","3"\r\n4, 5.0, 6e0, +7\r\n\r\n', CSV),
        ("0,1\n2,3\n4,5\n6,7", CSV),
        ("0,1,2,3\n4,5,6,7".encode("utf-16"), f'{CSV}; charset="utf-16"'),
        (as_npy(np.asfortranarray(TWO.astype(">i2"))), NPY),
    ],
)
def test_other_ways_to_write_the_same(body, content_type):
    samples = decode(body, content_type).array
    assert samples.dtype == np.float32 and samples.tolist() == TWO.tolist()


def test_one_sample_needs_no_list_around_it():
    assert decode("[0,1,2,3]", JSON).array.tolist() == TWO[:1].tolist()
    assert decode("[1,2,3]", JSON, shape=(1,)).array.tolist() == [[1], [2], [3]]


@pytest.mark.parametrize(
    ("body", "content_type", "status", "words"),
    [
        ("a,b,c,d\n0,1,2,3", CSV, 400, "Line 1, column 1: 'a' is not a finite number"),
        ("# a title\n0,1,2,3", CSV, 400, "no header or title"),
        ("0,1,2,3\n\n0,1,,3", CSV, 400, "Line 3, column 3: ''"),
        ("0,1,2,nan", CSV, 400, "column 4: 'nan'"),
        ("0,1,2,1e39", CSV, 400, "column 4: '1e39'"),
        ("0,1,2,3\n0,1,2", CSV, 400, "Line 2 has 3 values"),
        ("0,1,2,3,4\n" * 4, CSV, 400, "5 values, but the model takes 4"),
        ("0;1;2;3", CSV, 400, "comma-separated"),
        ('0,1,2,"3\n"', CSV, 400, "Line 1 is not one row"),
        ("0,1,2,3\n" * 11, CSV, 413, "11 rows; the limit is 10"),
        ("\n", CSV, 400, "empty"),
        (b"\xff\xd8", CSV, 400, "not 'utf-8' text"),
        ("0", f"{CSV}; charset=zip", 415, "charset 'zip'"),
        ("0", f"{CSV}; charset=punycode", 415, "charset 'punycode'"),
        ("0", f"{CSV}; charset=unicode_escape", 415, "charset 'unicode_escape'"),
        ("[[0,1,2,3]", JSON, 400, "line 1 column 10"),
        ("[0,1,2,3]\n[0,1,2,3]", JSON, 400, "trailing characters"),
        ('{"instances": []}', JSON, 400, "nothing around it"),
        ("[[0,1,2,3],[0]]", JSON, 400, "differ in length"),
        ("[[0,1,2,3],[0,1,2,null]]", JSON, 400, "Sample 2 has a null"),
        ("[[0,1,2]]", JSON, 400, "(N, 1, 2, 2) or (N, 4)"),
        ("[]", JSON, 400, "no numbers"),
        pytest.param("[" * 100_000, JSON, 400, "nested too deeply", id="deep"),
        pytest.param(f"[{'9' * 5000}]", JSON, 400, "not JSON", id="long"),
        ("[0,1,2,3]\n[0,1]", JSON_LINES, 400, "Line 2 has the shape (2,)"),
        (as_npy(np.array([{}])), NPY, 400, "Pickles are not accepted"),
        (as_npy(TWO)[:-1], NPY, 400, "needs 32 bytes, but has 31"),
        (as_npy(np.zeros((11, 4))), NPY, 413, "11 rows"),
        (npy_that_claims((1 << 50, 4)), NPY, 400, "but has 16"),
        (npy_that_claims((-1, -4)), NPY, 400, "no samples"),
        (npy_that_claims((4,) + (1,) * 99), NPY, 400, "damaged"),
        ("0", "application/x-www-form-urlencoded", 415, "Send one of"),
    ],
)
def test_refusals(body, content_type, status, words):
    with pytest.raises(HttpError) as raised:
        decode(body, content_type, max_rows=10)
    assert raised.value.status == status and words in str(raised.value)


@given(st.data(), st.sampled_from([SHAPE, None]), st.booleans())
def test_a_damaged_body_never_raises_anything_else(data, shape, batch_transform):
    text = json.dumps(TWO.tolist()).encode()
    bodies = {JSON: text, JSON_LINES: text, CSV: as_csv(TWO).encode(), NPY: as_npy(TWO)}
    pieces = st.binary(max_size=3) | st.sampled_from([b"\n", b"\r", b'"', b"[", b"]", b",", b"{}"])
    for content_type, body in bodies.items():
        start = data.draw(st.integers(0, len(body)))
        body = body[:start] + data.draw(pieces) + body[start + data.draw(st.integers(0, 3)) :]
        try:
            samples = decode(body, content_type, shape, batch_transform=batch_transform)
        except HttpError as error:
            assert error.status == 400
        else:
            assert np.isfinite(samples.array).all()
            assert samples.lines is None or sum(samples.lines) == len(samples.array)


@pytest.mark.parametrize(
    ("accept", "default", "attributes", "expected"),
    [
        ("", None, "", (None, None)),
        ("*/*", CSV, "", (CSV, None)),
        (f"text/html, {NPY};q=0.9, */*", CSV, "", (NPY, None)),
        (f"{JSON}; top_k=3", None, "top_k=5", (JSON, 3)),
        ("*/*; top_k=2", CSV, "", (CSV, 2)),
        ("", None, "user=a,top_k=5", (None, 5)),
        ("", None, "stop_k=x", (None, None)),
    ],
)
def test_the_replys_format(accept, default, attributes, expected):
    assert choose_reply_format(accept, default, attributes) == expected
