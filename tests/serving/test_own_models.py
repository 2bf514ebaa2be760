"""Bare exports with several inputs or outputs, served with no script."""

import io
import json
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mxtrain.inference.loading import load_model
from mxtrain.serving.config import HandlerConfig
from mxtrain.serving.handlers import named_bodies
from mxtrain.serving.handlers.built_in import BuiltInHandler
from mxtrain.serving.messages import Request
from tests.data.helpers import encoded, pixels
from tests.serving.helpers import (
    CSV,
    JSON,
    JSON_LINES,
    NPY,
    Answer,
    Server,
    as_npy,
    ask,
    assert_near,
    handler_of,
)
from tests.support import own_models
from tests.support.own_models import assert_outputs, exported

NPZ = "application/x-npz"
PAIRS = {"data0": [1, 5, 9], "data1": [2, 0, 7]}
LINES = '{"data0": 1, "data1": 2}\n{"data1": 0, "data0": 5}\n{"data0": [9], "data1": [7]}\n'


def as_npz(save=np.savez, **arrays):
    stream = io.BytesIO()
    save(stream, **arrays)
    return stream.getvalue()


@pytest.fixture(scope="module")
def recommender(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recommender")
    stock = exported(own_models.Recommender(), folder, *PAIRS.values())
    shapes = [{"name": name, "shape": [1]} for name in PAIRS]
    (folder / "model-shapes.json").write_text(json.dumps(shapes))
    return folder, handler_of(folder), stock(*PAIRS.values())


def test_inputs_and_outputs_go_by_name_in_every_format(recommender):
    _, handler, expected = recommender
    for body, content_type in (
        (json.dumps(PAIRS), JSON),
        (f"[{','.join(LINES.splitlines())}]", JSON),
        (f'{{"instances": [{",".join(LINES.splitlines())}]}}', JSON),
        (LINES, JSON_LINES),
        ("1,2\n5,0\n9,7\n", CSV),
        (as_npz(**PAIRS), NPZ),
        (as_npz(np.savez_compressed, **PAIRS), "application/octet-stream"),
    ):
        assert_outputs(ask(handler, body, content_type).json, expected)
    assert_outputs(np.load(io.BytesIO(ask(handler, json.dumps(PAIRS), JSON, NPZ).body)), expected)
    rows = list(map(json.loads, ask(handler, LINES, JSON_LINES, JSON_LINES).lines))
    assert_outputs({name: [row[name] for row in rows] for name in rows[0]}, expected)


def test_batch_transform_gives_each_line_what_it_would_get_alone(recommender):
    handler, lines = handler_of(recommender[0], batch_transform=True), LINES.splitlines(True)
    first, blank, *rest = ask(handler, "".join([lines[0], "\n", *lines[1:]])).lines
    assert not blank and ask(handler, "\n").lines == [""]
    for line, together in zip(lines, [first, *rest], strict=True):
        assert_outputs(json.loads(together), ask(handler, line).json.values())


@pytest.mark.parametrize(
    ("body", "content_type", "accept", "status", "words"),
    [
        ("[[1, 2]]", JSON, "", 400, "has the inputs data0, data1"),
        (as_npy(np.ones(2)), NPY, "", 400, "by name"),
        (encoded(pixels(0)), "image/png", "", 400, "by name"),
        ('{"data0": [1], "item": [1]}', JSON, "", 400, "names given are 'data0', 'item'"),
        ('{"data0": [1, 2], "data1": [1, 20]}', JSON, "", 400, "Sample 2: The input data1 has"),
        ('{"data0": [1], "data1": [null]}', JSON, "", 400, "must be numbers"),
        (f'{{"data0": {"[" * 32}1{"]" * 32}, "data1": 1}}', JSON, "", 400, "axes"),
        (LINES + "{\n", JSON_LINES, "", 400, "Line 4: The input is not JSON"),
        ("user,item\n1,2\n", CSV, "", 400, "Send no header"),
        (as_npz(**PAIRS)[:-30], NPZ, "", 400, "not a whole NPZ"),
        (as_npz(data0=[{}], data1=[1]), NPZ, "", 400, "Pickles are not accepted"),
        ("1", "text/html", "", 415, NPZ),
        (LINES, JSON_LINES, CSV, 406, "several outputs"),
        (LINES, JSON_LINES, f"{JSON}; top_k=1", 400, "not output a row of class scores"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_refusals(recommender, body, content_type, accept, status, words):
    assert words in ask(recommender[1], body, content_type, accept).refusal(status)


def test_an_npz_is_not_unpacked_beyond_the_limit(recommender, monkeypatch):
    monkeypatch.setattr(named_bodies, "MAX_NPZ_BYTES", 1 << 20)
    body = as_npz(np.savez_compressed, data0=np.zeros(1 << 20), data1=[1])
    assert "1 MiB unpacked" in ask(recommender[1], body, NPZ).refusal(413)
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("data0.npy", as_npy(np.ones(1)))
    assert "numpy.savez" in ask(recommender[1], stream.getvalue(), NPZ).refusal(400)


@given(st.data())
def test_a_damaged_body_is_answered_or_refused(recommender, data):
    bodies = {JSON: json.dumps(PAIRS).encode(), JSON_LINES: LINES.encode(), CSV: b"1,2\n3,4"}
    pieces = st.binary(max_size=3) | st.sampled_from(
        [b"\n", b'"', b"[", b"[]", b"{}", b"1e99", b"9" * 30]
    )
    for content_type, body in (bodies | {NPZ: as_npz(**PAIRS)}).items():
        start = data.draw(st.integers(0, len(body)))
        body = body[:start] + data.draw(pieces) + body[start + data.draw(st.integers(0, 3)) :]
        assert ask(recommender[1], body, content_type).status in (200, 400, 413)


def test_requests_of_different_lengths_are_answered_together(tmp_path):
    stock = exported(own_models.TextModel(), tmp_path, [[1, 2]])
    handler = BuiltInHandler(load_model(tmp_path, input_shape=(2,)), HandlerConfig())
    batches = [[[1, 2, 3]], [[4]], [[5, 6, 7], [8, 9, 1]], [[1], [2, 3]], [[4, 2]]]
    requests = [Request({"content-type": JSON}, json.dumps(each).encode()) for each in batches]
    for batch, reply in zip(batches, handler.handle(requests), strict=True):
        for tokens, row in zip(batch, Answer(*reply).json, strict=True):
            assert_near(row, stock([tokens])[0][0])
    assert "differ in shape" in ask(handler, "[[1], [2, 3]]", JSON, NPY).refusal(406)


def test_top_k_of_a_model_that_ends_in_a_dense_layer_has_probabilities(tmp_path):
    (logits,) = exported(own_models.nn.Dense(3), tmp_path, [[9, 8]])([[9, 8]])
    (best,) = ask(handler_of(tmp_path), "[[9, 8]]", JSON, f"{JSON}; top_k=3").json
    assert_near(best["probabilities"], np.sort(np.exp(logits[0]) / np.exp(logits[0]).sum())[::-1])


@pytest.mark.slow
def test_image_options_are_flags_and_variables(tmp_path):
    stock = exported(own_models.Detector(), tmp_path, np.ones((1, 3, 8, 8)))
    with Server(
        tmp_path, flags=["--rgb-std=64"], MXTRAIN_RGB_MEAN=128, MXTRAIN_RGB_STD=1
    ) as server:
        for image in (pixels(0, 20, 30), pixels(1, 9, 9)):
            expected = stock([(image.transpose(2, 0, 1) - 128.0) / 64])
            found = server.invoke(encoded(image), "image/png").json
            assert_outputs(found, [each[0] for each in expected])
        assert "does not take" in server.invoke(encoded(pixels(0, 1, 1)), "image/png").refusal(400)
    assert "image_shape" in Server(tmp_path, MXTRAIN_IMAGE_SHAPE="large").failure()
