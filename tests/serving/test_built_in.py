"""Models without a script, through a real server."""

import csv
import io
import json
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import mxtrain
from mxtrain.cli.main import main
from mxtrain.inference.loading import load_model
from mxtrain.serving.app import App
from mxtrain.serving.config import HandlerConfig, read_server_config
from mxtrain.serving.handlers import built_in
from mxtrain.serving.messages import Request
from tests.data.helpers import encoded, pixels, write_folders
from tests.serving.helpers import (
    CSV,
    JSON,
    JSON_LINES,
    NPY,
    Answer,
    Server,
    as_csv,
    as_npy,
    ask,
    assert_near,
    handler_of,
    rows,
    write_dense_model,
)
from tests.support.data import make_blobs
from tests.support.jobs import local

NAMES = ('<b>&"', "=1+1", "café")
IMAGE = "application/x-image"


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dense")
    for decoy in (folder, folder / "earlier"):
        write_dense_model(decoy, seed=1, epoch=3)
    reference = write_dense_model(folder)
    with Server(folder, workers=2, MXTRAIN_MAX_BODY_BYTES=1 << 20) as server:
        yield server, reference


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """A poor model, so that a change in preprocessing would change its accuracy."""
    root = tmp_path_factory.mktemp("photos")
    x, y = make_blobs(90, shape=(3, 4, 3))
    x = x.repeat(15, axis=1).repeat(15, axis=2)
    entries = [(f"{NAMES[y[n]]}/{n}.jpg", int(y[n]), encoded(x[n], "JPEG")) for n in range(90)]
    write_folders(root / "train", entries[:21])
    write_folders(root / "held", entries[21:])
    given = {"image_shape": 8, "resize": 10, "epochs": 2, "batch_size": 8, "lr": 0.01}
    result = mxtrain.fit("mlp", root / "train", root / "held", output=root / "out", **given)
    return root, entries[21:], result.final["validation_accuracy"]


def test_arrays_get_the_replies_of_awss_default_handlers(dense):
    server, reference = dense
    for batch in (rows(1), rows(70)):
        assert_near(server.invoke(batch).json, reference(batch))
        assert_near(server.invoke(as_npy(batch), "application/octet-stream").json, reference(batch))
        answer = server.invoke(as_csv(batch), CSV, CSV)
        assert answer.headers["Content-Type"] == CSV
        assert_near(np.loadtxt(answer.lines, delimiter=",", ndmin=2), reference(batch))
        scores = np.load(io.BytesIO(server.invoke(as_npy(batch), NPY, NPY).body))
        assert scores.dtype == np.float64
        assert_near(scores, reference(batch))
        lines = server.invoke("\n".join(map(str, batch.tolist())), JSON_LINES, JSON_LINES).lines
        assert_near([json.loads(line)["prediction"] for line in lines], reference(batch))


def test_concurrent_requests_each_get_their_own_answer(dense):
    server, reference = dense

    def check(seed):
        batch = rows(1 + seed % 3, seed=seed)
        if seed % 5:
            assert_near(server.invoke(batch).json, reference(batch))
        else:
            server.invoke(batch[:, 1:]).refusal(400)

    with ThreadPoolExecutor(16) as clients:
        list(clients.map(check, range(300)))


def test_routes_and_the_limit_on_bodies(dense):
    server, reference = dense
    assert server.request("POST", "/ping").json == {"status": "Healthy"}
    parameters = server.request("GET", "/execution-parameters").json
    assert parameters == {"MaxConcurrentTransforms": 2, "MaxPayloadInMB": 1}
    assert "accepts only POST" in server.request("GET", "/invocations").refusal(405)
    assert "/invocations" in server.request("POST", "/models", "{}").refusal(404)
    assert "1,048,576 bytes" in server.invoke(bytes(2 << 20)).refusal(413)
    assert "1,048,576 bytes" in server.invoke(iter([bytes(1 << 19)] * 3)).refusal(413)
    many = rows(9000)
    assert_near(server.invoke(iter([as_csv(many).encode()]), CSV).json, reference(many))
    server.invoke(rows(1), accept="text/html").refusal(406)
    assert "top_k='0'" in server.invoke(rows(1), accept=f"{JSON}; top_k=0").refusal(400)


@pytest.mark.slow
def test_every_way_to_predict_gives_the_jobs_validation_accuracy(photos, capfd):
    root, entries, accuracy = photos
    assert 0.4 < accuracy < 1
    model, labels = root / "out/model", [label for _, label, _ in entries]
    contents = [content for *_, content in entries]

    def accuracy_of(scores):
        return np.mean(np.argmax(scores, axis=1) == labels)

    with Server(model) as server, ThreadPoolExecutor(8) as clients:
        online = list(clients.map(lambda each: server.invoke(each, IMAGE).json, contents))
    with Server(model, SAGEMAKER_BATCH="true") as server:
        offline = [server.invoke(each, "image/jpeg").json["prediction"] for each in contents]
    loaded = mxtrain.load(model).predict(contents)
    capfd.readouterr()
    assert main(["predict", str(model), str(root / "held"), "--format=jsonl"]) == 0
    printed = [json.loads(line) for line in capfd.readouterr().out.splitlines()]
    assert np.mean([row["prediction"] == row["label"] for row in printed]) == accuracy
    assert accuracy_of(online) == accuracy_of(offline) == accuracy_of(loaded) == accuracy
    assert_near(online, loaded)


def test_class_names_and_the_top_k(photos):
    root, entries, _ = photos
    handler, photo = handler_of(root / "out/model"), entries[0][2]
    scores = ask(handler, photo, "").json
    assert ask(handler, photo, IMAGE, JSON_LINES).lines == [json.dumps({"prediction": scores})]
    order = np.argsort(scores)[::-1]
    best = ask(handler, photo, IMAGE, f"{JSON}; top_k=2").json
    assert best["classes"] == [NAMES[index] for index in order[:2]]
    assert_near(best["probabilities"], np.take(scores, order[:2]))
    (cells,) = csv.reader(ask(handler, photo, IMAGE, f"{CSV}; top_k=99").lines)
    assert cells[::2] == [NAMES[index].replace("=", "'=") for index in order]
    assert len(ask(handler, as_npy(rows(2, (3, 8, 8))), NPY, "*/*; top_k=1").json) == 2


def test_bad_images(photos):
    root, entries, _ = photos
    handler = handler_of(root / "out/model", max_pixels=10_000)
    assert "truncated" in ask(handler, entries[0][2][:-99], IMAGE).refusal(400)
    assert "empty" in ask(handler, b"", IMAGE).refusal(400)
    assert "set the Content-Type" in ask(handler, "[[1]]", "").refusal(400)
    for kind in ("PNG", "JPEG"):
        assert "10,000" in ask(handler, encoded(pixels(0, 101, 100), kind), IMAGE).refusal(413)


def test_batch_transform_gives_one_line_for_each_line(tmp_path):
    reference = write_dense_model(tmp_path)
    handler, batch = handler_of(tmp_path, batch_transform=True), rows(3)
    arrays = [f"{row}\n" for row in batch.tolist()]
    inputs = {CSV: as_csv(batch).splitlines(True), JSON_LINES: arrays, JSON: arrays}
    for content_type, lines in inputs.items():
        lines = [lines[0], "\r\n", *lines[1:]]
        for accept in ("", JSON, JSON_LINES, CSV, f"{JSON}; top_k=1"):
            together = ask(handler, "".join(lines), content_type, accept).lines
            alone = [ask(handler, line, content_type, accept).lines for line in lines]
            assert [len(each) for each in alone] == [1] * 4
            assert [bool(line) for line in together] == [True, False, True, True]
            assert [line[:5] for line in together] == [line[:5] for (line,) in alone]
        scores = ask(handler, "".join(lines), content_type, CSV).lines
        assert_near(np.loadtxt(scores, delimiter=","), reference(batch))
    assert "Line 1, column 1" in ask(handler, "a,b,c,d\n1,2,3,4\n", CSV).refusal(400)
    assert len(ask(handler, "400,410,420,430\n1,2,3,4\n", CSV).lines) == 2


def test_a_request_that_fails_spares_the_rest_of_its_batch(tmp_path, monkeypatch):
    reference = write_dense_model(tmp_path)
    model = load_model(tmp_path)
    handler, run = built_in.BuiltInHandler(model, HandlerConfig(), decoding_threads=2), model.run
    passes = []

    def fragile(inputs):
        batch = inputs["data"]
        passes.append(len(batch))
        if (batch == 13).any():
            raise RuntimeError("unlucky")
        return {n: np.where(batch[:, :1] == 7, np.nan, out) for n, out in run(inputs).items()}

    def replies(*bodies):
        requests = [Request({"content-type": CSV}, body) for body in bodies]
        return [Answer(*reply) for reply in handler.handle(requests)]

    monkeypatch.setattr(model, "run", fragile)
    first, bad, nan, last = replies(b"1,2,3,4", b"x", b"7,0,0,0", b"4,3,2,1\n0,0,0,1")
    assert passes == [4] and bad.refusal(400) and "NaN for sample 1" in nan.refusal(422)
    assert_near(first.json + last.json, reference([[1, 2, 3, 4], [4, 3, 2, 1], [0, 0, 0, 1]]))
    unlucky, other = replies(b"13,0,0,0", b"1,2,3,4")
    assert "unlucky" in unlucky.refusal(500)
    assert_near(other.json, first.json)
    monkeypatch.setattr(built_in, "MAX_REPLY_NUMBERS", 7)
    assert "at most 2 rows" in replies(b"1,2,3,4\n" * 3)[0].refusal(413)
    monkeypatch.setattr(model, "run", None)
    with pytest.raises(TypeError):  # which ends the worker
        replies(b"1,2,3,4")


@pytest.mark.parametrize("content_type", [JSON, JSON_LINES])
def test_a_record_gets_the_same_line_alone_and_among_others(tmp_path, content_type):
    write_dense_model(tmp_path)
    handler = handler_of(tmp_path, batch_transform=True)
    records = ['{"features": [1, 2, 3, 4]}\n', "[4, 3, 2, 1]\n", '{"features": [[0, 0, 1, 1]]}\n']
    for order in (records, records[1:] + records[:1]):
        alone = [json.loads(*ask(handler, each, content_type).lines) for each in order]
        assert_near(list(map(json.loads, ask(handler, "".join(order), content_type).lines)), alone)


def test_batch_transform_is_offered_only_a_size_whose_reply_fits(tmp_path, monkeypatch):
    write_dense_model(tmp_path)
    monkeypatch.setattr(built_in, "MAX_REPLY_NUMBERS", 3000)
    handler = handler_of(tmp_path, batch_transform=True)
    body = "1,2,3,4\n" * (handler.largest_body // 8)
    assert len(ask(handler, body, CSV).lines) == 1000
    assert "MaxPayloadInMB" in ask(handler, body + "1,2,3,4", CSV).refusal(413)
    models = SimpleNamespace(workers_per_model=2, loaded={"model": SimpleNamespace(pool=handler)})
    for handler.largest_body, megabytes in ((None, 6), (1 << 30, 6), (5 << 19, 2), (9, 1)):
        offer = App(models, read_server_config({}))._execution_parameters()
        assert offer == {"MaxConcurrentTransforms": 2, "MaxPayloadInMB": megabytes}


def test_an_archive_of_awss_built_in_algorithm(tmp_path):
    reference = write_dense_model(tmp_path, (3, 6, 6), prefix="image-classification", epoch=12)
    image = pixels(0, 6, 6) // 32
    expected = reference(image.transpose(2, 0, 1))[0]
    content = io.BytesIO()
    Image.fromarray(image).save(content, "PNG")
    assert_near(ask(handler_of(tmp_path), content.getvalue(), "image/png").json, expected)


@pytest.mark.slow
def test_a_dec_model_gives_each_clusters_share(tmp_path, blobs):
    short = {"autoencoder_steps": 5, "refine_steps": 0, "num_clusters": 3}
    local(tmp_path, {"train": blobs}, algorithm="dec", **short)
    handler, batch = handler_of(tmp_path / "model"), make_blobs(5)[0]
    shares = np.array(ask(handler, as_npy(batch), NPY).json)
    assert_near(shares, mxtrain.load(tmp_path / "model").predict(batch))
    assert_near(shares.sum(axis=1), np.ones(5))
    best = ask(handler, as_npy(batch), NPY, f"{JSON}; top_k=1").json
    assert [entry["classes"] for entry in best] == shares.argmax(axis=1)[:, None].tolist()
