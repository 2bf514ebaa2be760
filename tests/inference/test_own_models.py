"""`load`, `predict` and `evaluate` on models with several inputs or outputs, or varying shapes."""

import csv
import json

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

import mxtrain
from mxtrain.inference import signature
from mxtrain.runtime.mxnet_import import mx
from tests.data.helpers import encoded, pixels, write
from tests.support import own_models
from tests.support.own_models import assert_outputs, exported, saved

USER, ITEM = np.arange(7) * 4, np.arange(7) + 2
PAIRS = {"data0": USER, "data1": ITEM}
RATING, GENRE = "rec_rating_fwd_output", "rec_genre_fwd_output"
IMAGENET = np.array([123.675, 116.28, 103.53]), np.array([58.395, 57.12, 57.375])


@pytest.fixture(scope="module")
def recommender(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recommender")
    return folder, exported(own_models.Recommender(), folder, USER, ITEM)


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    stock = exported(own_models.TextModel(), folder, [[1, 2]])
    return folder, stock, mxtrain.load(folder, batch_size=4)


def lines_of(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def by_sample(**columns):
    rows = zip(*(np.asarray(each).tolist() for each in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def test_several_inputs_in_every_form_give_every_output(recommender):
    folder, stock = recommender
    model = mxtrain.load(folder, batch_size=4)
    assert (model.input_names, model.output_names) == (("data0", "data1"), (RATING, GENRE))
    backwards = {"data1": mx.nd.array(ITEM), "data0": USER.tolist()}
    for samples in (PAIRS, (USER, ITEM), backwards, by_sample(**PAIRS)):
        assert_outputs(model.predict(samples), stock(USER, ITEM))
    assert_outputs(model.predict({"data0": 3, "data1": 4}), stock([3], [4]))
    one = mxtrain.load(folder, network_output=1).predict(PAIRS)
    np.testing.assert_allclose(one, stock(USER, ITEM)[1], atol=1e-6)


@pytest.mark.parametrize(
    ("samples", "words"),
    [
        (USER, "has the inputs data0, data1. Pass them by name"),
        (encoded(pixels(0)), "Pass them by name"),
        ({"data0": USER, "item": ITEM}, "inputs are data0, data1, but the names given are"),
        ({"data0": USER, "data1": ITEM[:3]}, "a row for each sample"),
        ({"data0": [1, 30], "data1": [1, 1]}, "Sample 1: The input data0 has the id 30"),
        ({"data0": [1, np.nan], "data1": [1, 1]}, "Sample 1: The input data0 contains NaN"),
        ({"data0": [-1], "data1": [1]}, "has the id -1"),
        ({"data0": [1.7], "data1": [1]}, "must be whole numbers"),
        ({"data0": ["ann"], "data1": [1]}, "must be numbers"),
        ({"data0": [], "data1": []}, "a row for each sample"),
    ],
)
def test_bad_inputs_are_refused_with_the_cause(recommender, samples, words):
    with pytest.raises(mxtrain.JobError, match=words):
        mxtrain.load(recommender[0]).predict(samples)


def test_every_file_format_gives_every_output_in_every_format(recommender, tmp_path, command):
    (folder, stock), out = recommender, tmp_path / "out.npz"
    expected, records = stock(USER, ITEM), by_sample(**PAIRS, key=USER + 100)
    np.savez(tmp_path / "a.npz", **PAIRS)
    write(tmp_path / "b.json", json.dumps({n: v.tolist() for n, v in PAIRS.items()}, indent=1))
    write(tmp_path / "c.json", json.dumps(records))
    write(tmp_path / "d.jsonl", "\ufeff" + lines_of(*records).replace("\n", "\r\n\r\n"))
    write(tmp_path / "e.json", lines_of(*records).encode("utf-16"))
    write(tmp_path / "f.jsonl", json.dumps(by_sample(data0=USER.astype(str), data1=ITEM), indent=1))
    for name in ("a.npz", "b.json", "c.json", "d.jsonl", "e.json", "f.jsonl"):
        command("predict", folder, tmp_path / name, "--output", out)
        with np.load(out) as found:
            assert_outputs({key: found[key] for key in (RATING, GENRE)}, expected)
            assert len(found["sample"]) == 7
    printed = command("predict", folder, tmp_path / "d.jsonl", "--format=jsonl", "--id-column=key")
    rows = list(map(json.loads, printed.out.splitlines()))
    assert_outputs({n: [row["output"][n] for row in rows] for n in (RATING, GENRE)}, expected)
    assert (rows[1]["id"], rows[1]["sample"]) == ("104", f"{tmp_path}/d.jsonl, line 3")
    table = list(csv.DictReader(command("predict", folder, tmp_path / "a.npz").out.splitlines()))
    third = [float(row[f"output_2({GENRE})"]) for row in table]
    np.testing.assert_allclose(third, expected[1][:, 2], atol=1e-6)


def test_a_bad_line_is_named_or_skipped(recommender, tmp_path, command):
    folder, stock = recommender
    good = {"data0": 1, "data1": 2}
    write(
        file := tmp_path / "x.jsonl", lines_of(good, good | {"data1": 99}) + "{\n" + lines_of(good)
    )
    assert (
        "x.jsonl, line 2: The input data1 has the id 99"
        in command("predict", folder, file, code=1).err
    )
    out, err = command("predict", folder, file, "--format=jsonl", "--max-bad-samples=2")
    rows = list(map(json.loads, out.splitlines()))
    assert [row["sample"][-6:] for row in rows] == ["line 1", "line 4"] and "is not JSON" in err
    np.testing.assert_allclose(rows[1]["output"][GENRE], stock([1], [2])[1][0], atol=1e-6)


def test_evaluate_scores_each_output_against_its_labels(recommender, tmp_path, command):
    (folder, stock), file = recommender, tmp_path / "x.npz"
    (rating, genre), stars, kinds = stock(USER, ITEM), USER / 6, ITEM % 3
    np.savez(file, **PAIRS, y=stars, rec_genre_fwd=kinds)
    found = json.loads(command("evaluate", folder, file).out)["outputs"]
    assert found[RATING]["rmse"] == pytest.approx(metrics.mean_squared_error(stars, rating) ** 0.5)
    assert found[GENRE] == {"samples": 7, "accuracy": np.mean(genre.argmax(axis=1) == kinds)}
    np.savez(file, **PAIRS, y=ITEM % 2)
    found = json.loads(command("evaluate", folder, file).out)["outputs"]
    assert found[RATING]["auc"] == metrics.roc_auc_score(ITEM % 2, rating)
    for labels, words in (({}, "labels named"), ({"y": stars[:3]}, "7 samples, but 3 labels")):
        np.savez(file, **PAIRS, **labels)
        assert words in command("evaluate", folder, file, code=1).err


def test_masks_are_scored_by_pixel(tmp_path, command):
    random = np.random.default_rng(0)
    images, masks = random.normal(size=(5, 3, 6, 9)), random.integers(0, 3, (5, 6, 9))
    guesses = exported(own_models.segmenter(), tmp_path / "m", images)(images)[0].argmax(axis=1)
    masks[:, 0] = 255
    np.savez(tmp_path / "x.npz", x=images, y=masks)
    (found,) = json.loads(command("evaluate", tmp_path / "m", tmp_path / "x.npz").out)[
        "outputs"
    ].values()
    truth, guesses = masks[:, 1:].ravel(), guesses[:, 1:].ravel()
    assert found["accuracy"] == pytest.approx(metrics.accuracy_score(truth, guesses))
    assert found["mean_iou"] == pytest.approx(
        metrics.jaccard_score(truth, guesses, average="macro")
    )


@settings(max_examples=25)
@given(st.lists(st.lists(st.integers(0, 49), min_size=1, max_size=3), min_size=1, max_size=9))
def test_texts_of_any_lengths_each_get_what_they_would_alone(text, texts):
    _, stock, model = text
    for row, tokens in zip(model.predict(texts), texts, strict=True):
        np.testing.assert_allclose(row, stock([tokens])[0][0], atol=1e-5)


def test_only_one_shape_keeps_executors(text, monkeypatch):
    model, bound = mxtrain.load(text[0]), []
    bind = mx.sym.Symbol.bind
    monkeypatch.setattr(mx.sym.Symbol, "bind", lambda *a, **k: bound.append(1) or bind(*a, **k))
    shapes = [model.predict(np.ones((1, length))).shape for length in range(1, 40)]
    assert shapes == [(1, length, 3) for length in range(1, 40)] and len(bound) == 1


def test_a_sample_too_large_for_the_memory_is_refused(text, monkeypatch):
    monkeypatch.setattr(signature, "half_the_memory", lambda: 1 << 20)
    with pytest.raises(mxtrain.JobError, match="over half of this machine's memory"):
        text[2].predict(np.ones((1, 100_000)))


def test_outputs_that_differ_in_shape_need_json_lines(text, tmp_path, command):
    write(file := tmp_path / "x.jsonl", lines_of([1, 2], {"data": [3]}))
    for name in ("out.csv", "out.npz"):
        refusal = command("predict", text[0], file, "--output", tmp_path / name, code=1).err
        assert "--format jsonl" in refusal and not (tmp_path / name).exists()
    lines = command("predict", text[0], file, "--format=jsonl").out.splitlines()
    assert [np.shape(json.loads(line)["output"]) for line in lines] == [(2, 3), (1, 3)]


@pytest.mark.parametrize("channels_last", [False, True])
def test_a_detector_takes_each_image_at_its_own_size(tmp_path, command, channels_last):
    def batch(image):
        scaled = ((image - IMAGENET[0]) / IMAGENET[1]).transpose(2, 0, 1)
        return [image if channels_last else scaled]

    images = [pixels(1, 20, 30), pixels(2, 25, 10)]
    stock = exported(own_models.Detector(channels_last), tmp_path, batch(images[0]))
    options = {} if channels_last else {"normalization": "imagenet"}
    found = mxtrain.load(tmp_path, **options).predict(list(map(encoded, images)))
    assert_outputs(
        found, list(map(np.concatenate, zip(*(stock(batch(i)) for i in images), strict=True)))
    )
    for given_size, size in (({"resize": 10}, (15, 10)), ({"image_shape": 8}, (8, 8))):
        found = mxtrain.load(tmp_path, **options, **given_size).predict(encoded(images[0]))
        assert_outputs(
            found, stock(batch(cv2.resize(images[0], size, interpolation=cv2.INTER_AREA)))
        )
    write(tmp_path / "a.png", encoded(images[0]))
    if channels_last:
        header = command("predict", tmp_path, tmp_path / "a.png").out.splitlines()[0]
        assert header.count("output_") == 12 and "prediction" not in header
    else:
        assert "Set normalization" in command("predict", tmp_path, tmp_path / "a.png", code=1).err


def test_a_classifier_with_its_channels_last_takes_images(tmp_path):
    means = mx.sym.mean(mx.sym.var("data").transpose((0, 3, 1, 2)), axis=(2, 3))
    saved(
        mx.sym.FullyConnected(means, num_hidden=3, no_bias=True, name="fc"),
        tmp_path,
        fc_weight=np.eye(3),
    )
    image, scaling = pixels(0, 8, 8), {"rgb_mean": "1,2,3", "rgb_std": "2,4,8"}
    expected = (image.mean(axis=(0, 1)) - (1, 2, 3)) / (2, 4, 8)
    for options in ({"image_shape": 8}, {"input_shape": (8, 8, 3)}):
        model = mxtrain.load(tmp_path, **options, **scaling)
        for samples in (encoded(image), image[None]):
            np.testing.assert_allclose(model.predict(samples), [expected], rtol=1e-5)


def test_plain_numbers_are_class_scores_only_when_that_is_said(tmp_path, command):
    x = np.float32([[1, 5, 2], [3, 0, 1]])
    dense = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=3, no_bias=True, name="fc")
    saved(dense, tmp_path / "dense", fc_weight=np.eye(3))
    saved(mx.sym.L2Normalization(dense), tmp_path / "embedding", fc_weight=np.eye(3))
    np.savez(bare := tmp_path / "x.npz", x=x)
    np.savez(labelled := tmp_path / "xy.npz", x=x, y=[1, 2])

    def first(model, *arguments):
        out = command("predict", tmp_path / model, *arguments, "--format=jsonl").out
        return json.loads(out.splitlines()[0])

    assert first("dense", bare) | {"sample": ""} == {
        "sample": "",
        "prediction": 1,
        "output": [1, 5, 2],
    }
    assert list(first("embedding", bare)) == ["sample", "output"]
    for arguments in ([bare, "--num-classes=3"], [bare, "--probabilities"], [labelled]):
        confidence = first("dense", *arguments)["confidence"]
        assert confidence == pytest.approx(np.exp(5) / np.exp(x[0]).sum(), abs=1e-5)


def test_integers_stay_integers_where_the_graph_needs_them(tmp_path):
    total = mx.sym.var("data") + mx.sym.ones_like(mx.sym.var("data")).astype("int64")
    model = mxtrain.load(saved(total, tmp_path, unused=[0]))
    assert model.predict([[2**40 + 1]]).tolist() == [[2**40 + 2]]
    with pytest.raises(mxtrain.JobError, match="whole numbers"):
        model.predict([[1.5]])


def test_integer_weights_keep_their_type(tmp_path):
    symbol = mx.sym.broadcast_add(mx.sym.var("data").astype("int32"), mx.sym.var("offset"))
    weights = {"offset": mx.nd.array([[2**24 + 1]], dtype="int32")}
    mx.model.save_checkpoint(str(tmp_path / "model"), 0, symbol, weights, {})
    assert mxtrain.load(tmp_path).predict([[2]]).tolist() == [[2**24 + 3]]


def test_an_output_with_no_row_for_each_sample_is_given_whole_to_each(tmp_path):
    data = mx.sym.var("data")
    model = mxtrain.load(saved(mx.sym.Group([data * 2, data.reshape(-1)]), tmp_path, unused=[0]))
    x = np.arange(12.0).reshape(3, 2, 2)
    assert_outputs(model.predict(x), [x * 2, x.reshape(3, 4)])


def test_a_checkpoints_losses_are_left_out(tmp_path):
    fit = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=1, no_bias=True, name="fc")
    loss = mx.sym.MakeLoss(mx.sym.square(fit - mx.sym.var("fit_label")))
    saved(mx.sym.Group([loss, mx.sym.BlockGrad(fit)]), tmp_path, fc_weight=[[2, 3]])
    assert mxtrain.load(tmp_path).predict([[1, 1]]).tolist() == [[5]]


def test_a_missing_weight_is_not_taken_for_an_input(tmp_path):
    saved(
        mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=1, name="fc"),
        tmp_path,
        fc_weight=[[1]],
    )
    with pytest.raises(mxtrain.JobError, match="lacks the weights fc_bias"):
        mxtrain.load(tmp_path)


def test_rows_that_depend_on_each_other_are_never_cut_or_padded(tmp_path):
    block, x = own_models.nn.HybridSequential(), np.random.default_rng(0).normal(size=(5, 2, 3))
    block.add(mx.gluon.rnn.GRU(2, bidirectional=True))  # its first axis is time
    (expected,) = exported(block, tmp_path / "gru", x)(x)
    found = mxtrain.load(tmp_path / "gru", batch_size=2).predict(x)
    np.testing.assert_allclose(found, expected, atol=1e-6)
    data, rows = mx.sym.var("data"), x[:3, 0]
    saved(mx.sym.dot(data, data, transpose_b=True), tmp_path / "pairs", unused=[0])
    found = mxtrain.load(tmp_path / "pairs", batch_size=2).predict(rows)
    np.testing.assert_allclose(found, rows @ rows.T, atol=1e-6)


@pytest.mark.parametrize("shape", [(0, 2, 3), (-1, 2, 3)])
@pytest.mark.parametrize("width", [3, 5, 7, 12])
def test_a_sample_that_a_reshape_does_not_fit_is_refused(tmp_path, shape, width):
    saved(mx.sym.var("data").reshape(shape).max(axis=1), tmp_path, unused=[0])
    with pytest.raises(mxtrain.JobError, match=r"takes samples of shape \(6,\)"):
        mxtrain.load(tmp_path, input_shape=(6,)).predict(np.ones((2, width)))
    if width != 12:  # which are two samples to a graph that has no known shape
        with pytest.raises(mxtrain.JobError, match="does not take that"):
            mxtrain.load(tmp_path).predict(np.ones((3, width + 8)))


def test_rows_of_the_wrong_width_are_not_joined_into_one_sample(tmp_path):
    exported(own_models.nn.Dense(2), tmp_path, np.ones((1, 6)))
    assert mxtrain.load(tmp_path).predict(np.ones(6)).shape == (1, 2)
    with pytest.raises(mxtrain.JobError, match="does not take that"):
        mxtrain.load(tmp_path).predict(np.ones((2, 3)))
    with pytest.raises(mxtrain.JobError, match="Correct image_shape"):
        mxtrain.load(tmp_path, image_shape=20)


def test_a_checkpoint_is_taken_by_its_own_names_and_not_by_position(tmp_path, command):
    item, user, score = map(mx.sym.var, ("item", "user", "score"))
    saved(mx.sym.LinearRegressionOutput(item - user, score), tmp_path, unused=[0])
    with pytest.raises(mxtrain.JobError, match="by name"):
        mxtrain.load(tmp_path).predict((USER, ITEM))
    np.savez(tmp_path / "x.npz", user=USER[:, None], item=ITEM[:, None], score=ITEM - USER + 2)
    assert json.loads(command("evaluate", tmp_path, tmp_path / "x.npz").out)["rmse"] == 2


def test_ids_in_the_columns_of_one_input_are_checked(tmp_path):
    second = mx.sym.var("data").slice_axis(1, 1, 2)
    rows = mx.sym.Embedding(second, input_dim=3, output_dim=1, name="e")
    model = mxtrain.load(saved(rows, tmp_path, e_weight=[[1], [2], [3]]))
    assert model.predict([[99, 2]]).item() == 3
    with pytest.raises(mxtrain.JobError, match="has the id 3"):
        model.predict([[0, 3]])


def test_tags_are_scored_by_token_whatever_the_texts_lengths(text, tmp_path, command):
    texts, tags = ([1, 2, 3], [4, 5]), ([0, 1, 2], [2, 2])
    records = ({"data": each, "label": label} for each, label in zip(texts, tags, strict=True))
    write(file := tmp_path / "x.jsonl", lines_of(*records))
    (found,) = json.loads(command("evaluate", text[0], file).out)["outputs"].values()
    guesses = np.concatenate([text[1]([each])[0][0].argmax(axis=1) for each in texts])
    assert found == {"samples": 2, "accuracy": np.mean(guesses == np.concatenate(tags))}
