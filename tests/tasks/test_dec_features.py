"""Clustering on fixed features, from a spectral clustering."""

import dataclasses
import json

import cv2
import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

import mxtrain
from mxtrain.networks.gradient_histograms import CELLS, DIRECTIONS, gradient_histograms
from mxtrain.runtime.mxnet_import import mx
from mxtrain.tasks.dec import spectral
from mxtrain.tasks.dec.refinement import DecState
from mxtrain.training.checkpoint_format import decode, encode
from tests.support.data import make_blobs
from tests.support.jobs import assert_identical, metrics_of
from tests.support.transformers import install_tiny, reference
from tests.tasks.test_dec import AtStep, clusters_of

SHORT = {
    **{"algorithm": "dec", "num_clusters": 3, "report": False, "kmeans_restarts": 2},
    **{"autoencoder_steps": 10, "refine_steps": 8, "update_interval": 4, "tolerance": 0},
    "global_batch_size": 32,
}
SPECTRAL = SHORT | {"spectral_steps": 30}


def strokes(count=90):
    """Lines in three directions, whose brightness and position differ more than their direction."""
    random, labels = np.random.default_rng(0), np.arange(count) % 3
    images = np.zeros((count, 20, 20), np.uint8)
    for image, label in zip(images, labels, strict=True):
        centre, half = random.integers(8, 12, 2), np.array([(7, 0), (0, 7), (5, 5)][label])
        ends = (centre - half).tolist(), (centre + half).tolist()
        cv2.line(image, *ends, int(random.integers(20, 256)), 2)
    return images, labels


def chosen(output):
    return {name: each["value"] for name, each in metrics_of(output)["settings"].items()}


@pytest.mark.parametrize("limit", [1000, 400])
def test_spectral_clustering_follows_what_k_means_cuts(monkeypatch, limit):
    monkeypatch.setattr(spectral, "MOST_GRAPH_SAMPLES", limit)
    random, labels = np.random.default_rng(0), np.arange(600) % 3
    angles = random.uniform(0, 2 * np.pi, 600)
    rings = np.stack([np.cos(angles), np.sin(angles), 0.5 * labels], axis=1)
    assert adjusted_rand_score(labels, KMeans(3, random_state=0).fit_predict(rings)) < 0.5
    assert adjusted_rand_score(labels, spectral.spectral_clusters(rings, 3, 3, seed=0)) == 1


def test_a_histogram_holds_an_edge_at_its_position_and_direction():
    image = np.zeros((1, 1, 28, 21), np.float32)
    image[..., 6:, :] = 1  # brighter downwards, in the second row of cells
    symbol, weights = gradient_histograms(mx.sym.var("data"), image.shape[1:])
    (row,) = symbol.eval(**{k: mx.nd.array(v) for k, v in (weights | {"data": image}).items()})
    cells = row.asnumpy().reshape(DIRECTIONS, CELLS, CELLS)
    assert np.delete(cells, DIRECTIONS // 4, axis=0).max() < 0.01 * cells.max()
    assert cells[DIRECTIONS // 4].argmax(axis=0).tolist() == [1] * CELLS


@pytest.mark.slow
def test_small_grey_images_are_clustered_by_their_edges_and_resume_exactly(tmp_path):
    x, y = strokes()
    whole = mxtrain.fit(train=(x, y), output=tmp_path / "whole", **SPECTRAL)
    assert chosen(tmp_path / "whole")["features"] == "gradients"
    assert whole.final["train_accuracy"] == whole.final["kmeans_accuracy"] == 1
    soft = mxtrain.load(whole.model_dir).predict(x)
    confidences = [float(row["confidence"]) for row in clusters_of(tmp_path / "whole")]
    assert soft.max(axis=1) == pytest.approx(confidences, abs=1e-4)

    for step in (5, 10, 25, 40, 42):  # the stages end at 10, 40 and 48
        cut = AtStep(step, lambda progress: progress.stop())
        stopped = mxtrain.fit(train=(x, y), output=tmp_path / "cut", callbacks=[cut], **SPECTRAL)
        assert stopped.step == step
    resumed = mxtrain.fit(train=(x, y), output=tmp_path / "cut", **SPECTRAL)
    assert_identical(resumed.weights, whole.weights)
    assert resumed.final == whole.final


def test_photos_give_one_model_from_pixels_to_clusters(tmp_path, monkeypatch):
    published = install_tiny(monkeypatch, tmp_path)
    x, y = make_blobs(30, shape=(3, 70, 70))
    result = mxtrain.fit(train=(x, y), output=tmp_path / "job", **SPECTRAL)
    assert chosen(tmp_path / "job")["features"] == "dinov2_small"
    assert result.final["train_accuracy"] == 1

    z = reference(published, x)
    z /= np.sqrt(np.square(z).mean(axis=1, keepdims=True))
    z = (z - z.mean(axis=0)) / np.sqrt(z.var(axis=0).mean())
    for layer in (1, 2, 3):
        weight, bias = (result.weights[f"encoder{layer}_{kind}"] for kind in ("weight", "bias"))
        z = (np.maximum(z, 0) if layer > 1 else z) @ weight.T + bias
    paths = [str(result.model_dir / name) for name in ("model-symbol.json", "model-0000.params")]
    soft, embedding = mx.gluon.SymbolBlock.imports(paths[0], "data", paths[1])(mx.nd.array(x))
    np.testing.assert_allclose(embedding.asnumpy(), z, atol=1e-4)
    written = [int(row["cluster"]) for row in clusters_of(tmp_path / "job")]
    assert soft.asnumpy().argmax(axis=1).tolist() == written

    file = tmp_path / "facebook/dinov2-small/model.safetensors"
    given = SPECTRAL | {"features": "dinov2_small", "start_from": file}
    monkeypatch.delenv("MXTRAIN_WEIGHTS_DIR")
    again = mxtrain.fit(train=(x, y), output=tmp_path / "channel", **given)
    assert_identical(again.weights, result.weights)


@pytest.mark.parametrize(
    "given",
    [
        {"recipe": "plain"},
        {"encoder_units": "8,3", "lr": 0.01, "optimizer": "sgd"},
        {"preset": "paper"},
        {"max_rotation": 5},
    ],
)
def test_a_job_with_a_recipe_of_its_own_reads_pixels(command, tmp_path, given):
    np.save(data := tmp_path / "x.npy", strokes()[0])
    flags = [f"--set={name}={value}" for name, value in given.items()]
    shown = command(
        "inspect", data, "--json", "--set=algorithm=dec", "--set=num_clusters=3", *flags
    )
    assert not {"features", "spectral_steps"} & json.loads(shown.out)["settings"].keys()


@pytest.mark.parametrize(
    ("data", "given", "message"),
    [
        (strokes(), {"features": "gradients", "random_flip": True}, "cannot be augmented"),
        (make_blobs(9, shape=(5,)), {"features": "gradients"}, "needs images"),
        (strokes(), {"spectral_steps": 1, "num_clusters": 201}, "at most 200 clusters"),
        ((np.zeros((9, 20, 20), np.uint8), None), {}, "collapsed"),
    ],
)
def test_mistakes_are_named(tmp_path, data, given, message):
    with pytest.raises(mxtrain.JobError, match=message):
        mxtrain.fit(train=data, output=tmp_path, **SPECTRAL | given)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gradients", "dinov2_small"])
def test_the_whole_model_exports_to_onnx(tmp_path, monkeypatch, name):
    onnxruntime = pytest.importorskip("onnxruntime")
    install_tiny(monkeypatch, tmp_path)
    x, _ = make_blobs(12, shape=(3, 28, 28))
    given = SPECTRAL | {"features": name, "export_onnx": True}
    result = mxtrain.fit(train=(x, None), output=tmp_path / "job", **given)
    session = onnxruntime.InferenceSession(str(result.model_dir / "model.onnx"))
    soft, _ = session.run(None, {"data": x.astype(np.float32)})
    assert soft == pytest.approx(mxtrain.load(result.model_dir).predict(x), abs=1e-3)


@pytest.mark.slow
def test_a_released_checkpoint_goes_on_with_pixels(tmp_path):
    """It is one with no `recipe`, and none of the settings that came with it."""
    data, given = strokes(), SHORT | {"autoencoder_steps": 2, "refine_steps": 4}
    mxtrain.fit(train=data, output=tmp_path, recipe="plain", **given)
    (file,) = sorted((tmp_path / "checkpoints").glob("checkpoint-*"))[-1:]
    saved = decode(file.read_bytes(), DecState)
    for name in ("recipe", "features", "spectral_steps"):
        del saved.settings[name]
    file.write_bytes(encode(dataclasses.replace(saved, sources=None)))
    result = mxtrain.fit(train=data, output=tmp_path, **given | {"refine_steps": 8})
    assert (result.step, result.weights["encoder1_weight"].shape) == (10, (500, 400))
