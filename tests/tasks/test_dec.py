"""Clustering, in one process. tests/end_to_end/test_clustering.py has hosts and signals."""

import csv
import itertools
import json
import re
import types
from importlib.resources import files

import numpy as np
import pytest

import mxtrain
from mxtrain.engines import open_engine
from mxtrain.engines.protocol import Input, Multipliers, Step, UpdateRule
from mxtrain.job.channels import Channels
from mxtrain.job.communicator import NoHeartbeat, SingleHost
from mxtrain.job.errors import UserError
from mxtrain.model.input import ModelInput
from mxtrain.networks.preprocessing import UNSCALED
from mxtrain.runtime.mxnet_import import mx
from mxtrain.tasks.dec.assignments import Assignments
from mxtrain.tasks.dec.decoder import cluster_scores
from mxtrain.tasks.dec.graphs import CENTRES, Graphs
from mxtrain.tasks.registry import metric_definitions, parse_hyperparameters
from mxtrain.tasks.run import run_task
from mxtrain.training.context import FitOptions, JobContext
from tests.support.data import make_blobs
from tests.support.datasets import config_of
from tests.support.jobs import assert_close, assert_identical, without_times

BLOBS = make_blobs(101)
TINY = {
    "algorithm": "dec",
    "num_clusters": 3,
    "encoder_units": "16,4",
    "global_batch_size": 32,
    "autoencoder_steps": 40,
    "refine_steps": 12,
    "update_interval": 4,
    "tolerance": 0,
    "kmeans_restarts": 2,
    "learning_rate": 0.01,
    "normalization": "data",
    "report": False,
}


def cluster(output, pair=BLOBS, callbacks=(), heartbeat=None, **given):
    settings = parse_hyperparameters(TINY | given)
    folders = (output / name for name in ("model", "checkpoints", "output/data"))
    inputs = FitOptions(arrays=(pair, None), callbacks=callbacks)
    hosts = (SingleHost(), heartbeat or NoHeartbeat())
    context = JobContext(Channels(output, {}), *hosts, *folders, output / "events", inputs)
    return run_task(settings, context)


def clusters_of(output):
    with (output / "output/data/clusters.csv").open(newline="") as file:
        return list(csv.DictReader(file))


class AtStep(mxtrain.Callback):
    def __init__(self, step, act):
        self.step, self.act = step, act

    def on_step_end(self, progress):
        if progress.step == self.step:
            self.act(progress)


@pytest.mark.slow
def test_the_digits_are_clustered_and_stock_mxnet_agrees(tmp_path, caplog):
    digits = np.load(files("mxtrain.local") / "digits.npz")
    x, y = digits["x_train"], digits["y_train"]
    short = {"encoder_units": "128,128,256,10", "autoencoder_steps": 1000, "learning_rate": 0.003}
    refine = {"refine_steps": 300, "update_interval": 25, "kmeans_restarts": 20}
    short |= {"global_batch_size": 128, "normalization": None}
    result = cluster(tmp_path, (x, y), num_clusters=10, **short, **refine)
    assert result.final["train_accuracy"] >= 0.70
    assert result.final["empty_clusters"] == 0

    paths = [str(result.model_dir / name) for name in ("model-symbol.json", "model-0000.params")]
    model = mx.gluon.SymbolBlock.imports(paths[0], "data", paths[1])
    soft, embedding = (each.asnumpy() for each in model(mx.nd.array(x).reshape(-1, 1, 8, 8)))
    rows = clusters_of(tmp_path)
    assert embedding.shape == (len(x), 10)
    assert [int(row["cluster"]) for row in rows] == soft.argmax(axis=1).tolist()
    assert [float(row["confidence"]) for row in rows] == pytest.approx(soft.max(axis=1), abs=1e-4)
    assert rows[5]["sample"] == "The training array, sample 5"
    regex = next(each["Regex"] for each in metric_definitions() if each["Name"] == "train:nmi")
    assert re.findall(regex, caplog.text)[-1] == f"{result.final['train_nmi']:.6f}"


def test_two_clusters_of_rows(tmp_path):
    x, y = make_blobs(80, classes=2, shape=(64,))
    assert cluster(tmp_path, (x, y), num_clusters=2).final["train_accuracy"] > 0.95


@pytest.mark.parametrize("alpha", [1.0, 2.5])
def test_gradients_match_the_papers_closed_form(alpha):
    """Equations 1 to 5, with an encoder of one linear layer whose input is the identity."""
    rng, count = np.random.default_rng(0), 6
    z, centres = (rng.normal(size=(rows, 4)).astype(np.float32) for rows in (count, 3))
    differences = z[:, None].astype(float) - centres
    inverse = 1 / (1 + np.square(differences).sum(axis=2) / alpha)
    q = inverse ** ((alpha + 1) / 2)
    q /= q.sum(axis=1, keepdims=True)
    p = q**2 / q.sum(axis=0)
    p /= p.sum(axis=1, keepdims=True)
    terms = (alpha + 1) / alpha * (inverse * (p - q))[..., None] * differences

    config = config_of(**TINY | {"alpha": alpha, "encoder_units": "4"})
    rows = ModelInput((count,), "float32")
    data = types.SimpleNamespace(input=rows, inputs={"data": rows}, local_batch=count)
    weights = {"encoder1_weight": z.T, "encoder1_bias": np.zeros(4, np.float32), CENTRES: centres}
    rule = UpdateRule("sgd", {}, 0.0, None, dict.fromkeys(weights, Multipliers()))
    source = types.SimpleNamespace(inputs={"data": Input((count,), "float32")})
    graph = Graphs(config, data, UNSCALED, source).refinement()
    trainer = open_engine(config.cluster, SingleHost()).trainer(graph, rule, weights, {})
    target = Assignments(z, centres, alpha).target(slice(None))
    inputs = {"data": np.eye(count, dtype=np.float32), "target": -target.astype(np.float32)}
    trainer.step(inputs, Step(0, 0.0, 0, keep_gradients=True))()
    np.testing.assert_allclose(target, p, atol=1e-7)
    gradients = trainer.gradients()
    np.testing.assert_allclose(gradients["encoder1_weight"].T, terms.sum(axis=1), atol=1e-5)
    np.testing.assert_allclose(gradients[CENTRES], -terms.sum(axis=0), atol=1e-5)


@pytest.mark.slow
def test_labels_decide_nothing(tmp_path):
    x, y = BLOBS
    runs = {"true": y, "wrong": y[::-1] % 2, "unusable": y + 0.5, "none": None}
    results = {name: cluster(tmp_path / name, (x, labels)) for name, labels in runs.items()}
    for result in results.values():
        assert_identical(result.weights, results["true"].weights)
    assert ["train_accuracy" in each.final for each in results.values()] == [
        True,
        True,
        False,
        False,
    ]


def test_resume_is_exact_in_every_stage_and_at_every_boundary(tmp_path):
    """Stages end at steps 5, 10, 50 and 62; the target is refreshed at 54 and 58."""
    whole = cluster(tmp_path / "whole", layerwise_steps=5)
    for step in (3, 5, 7, 10, 25, 50, 51, 54, 56, 62):
        heartbeat = NoHeartbeat()
        stop = AtStep(
            step, lambda _, heartbeat=heartbeat: setattr(heartbeat, "stop_requested", True)
        )
        result = cluster(tmp_path / "cut", callbacks=[stop], heartbeat=heartbeat, layerwise_steps=5)
        assert (result.interrupted, result.step) == (True, step)
    resumed = cluster(tmp_path / "cut", layerwise_steps=5)
    assert_identical(resumed.weights, whole.weights)
    assert without_times(resumed.history) == without_times(whole.history)
    assert resumed.final == whole.final == cluster(tmp_path / "cut", layerwise_steps=5).final
    assert [(entry["epoch"], entry["step"]) for entry in whole.history] == list(
        enumerate((5, 10, 50, 54, 58, 62))
    )
    with pytest.raises(UserError, match=r"what changed: .*stages was"):
        cluster(tmp_path / "cut")


def test_each_stage_trains_its_own_weights(tmp_path, caplog):
    seen, changed = [], {}

    class Watcher(mxtrain.Callback):
        def on_step_start(self, progress):
            seen.append(progress.weights())

        def on_step_end(self, progress):
            moved = [n for n, a in progress.weights().items() if (a != seen[-1][n]).any()]
            changed[progress.stage] = {name.partition("_")[0] for name in moved}

    given = {"preset": "paper", "layerwise_steps": 2, "lr_mult": "encoder1_bias=0", "monitor": 56}
    cluster(tmp_path, callbacks=[Watcher()], normal_std=0.1, monitor_activations=True, **given)
    assert changed == {
        "layer 1": {"encoder1", "decoder1"},
        "layer 2": {"encoder2", "decoder2"},
        "autoencoder": {"encoder1", "encoder2", "decoder1", "decoder2"},
        "refinement": {"encoder1", "encoder2", "cluster"},
    }
    assert not seen[-1]["encoder1_bias"].any()
    assert "Monitor[56] cluster_centres_grad=" in caplog.text
    assert "Monitor[56] embedding_output=" in caplog.text


@pytest.mark.slow
def test_devices_share_a_batch(tmp_path):
    one, three = (cluster(tmp_path / str(n), cpu_contexts=n, optimizer="sgd") for n in (1, 3))
    assert_close(three.weights, one.weights)


def test_refinement_ends_when_few_samples_move(tmp_path):
    result = cluster(tmp_path, tolerance=0.02, refine_steps=400)
    moved = [entry["train_changed"] for entry in result.history if entry["stage"] == 1]
    assert moved[-1] < 0.02 <= min(moved[:-1], default=1)
    assert result.step == 40 + 4 * len(moved) < result.steps
    assert cluster(tmp_path, tolerance=0.02, refine_steps=400).step == result.step


def test_a_job_that_ends_before_refinement_still_has_centres(tmp_path):
    stopped = cluster(tmp_path / "stopped", callbacks=[AtStep(30, lambda now: now.stop())])
    plain = cluster(tmp_path / "plain", refine_steps=0)
    for result, step in ((stopped, 30), (plain, 40)):
        assert result.final["step"] == step
        assert result.final["train_accuracy"] == result.final["kmeans_accuracy"] > 0.9


def test_a_collapse_fails_and_empty_clusters_are_named(tmp_path, caplog):
    with pytest.raises(UserError, match="collapsed: every sample is at the same point"):
        cluster(tmp_path / "flat", (np.ones((20, 5)), None))
    assert not (tmp_path / "flat/model/model.json").exists()
    two_points = np.tile(np.eye(2), (10, 1))
    assert (
        cluster(tmp_path / "few", (two_points, None), refine_steps=0).final["empty_clusters"] == 1
    )
    assert re.search(r"These clusters are empty: \d\.", caplog.text)


def test_large_images_are_shrunk(tmp_path):
    cluster(
        tmp_path,
        make_blobs(9, shape=(3, 80, 100)),
        features="input",
        autoencoder_steps=2,
        refine_steps=0,
    )
    assert json.loads((tmp_path / "model/model.json").read_text())["input_shape"] == [3, 32, 32]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"num_clusters": 102}, "num_clusters=102 is more than the 101 training samples"),
        ({"num_clusters": None}, "needs num_clusters"),
        ({"num_clusters": 1}, "num_clusters=1: should be greater than 1"),
        ({"epochs": 3}, "does not take epochs"),
        ({"algorithm": "classify"}, "Only clustering takes .*num_clusters.*algorithm=dec"),
        ({"lr_mult": "*coder*=0"}, "freezes every weight in the autoencoder stage"),
    ],
)
def test_mistakes_are_named(tmp_path, given, message):
    with pytest.raises(UserError, match=message):
        cluster(tmp_path, **given)


def test_matched_accuracy_is_that_of_the_best_permutation():
    labels, clusters = np.random.default_rng(3).integers(4, size=(2, 60))
    best = max(np.mean(np.array(to)[clusters] == labels) for to in itertools.permutations(range(4)))
    assert cluster_scores(labels, clusters)["accuracy"] == pytest.approx(best)
    unlabelled = cluster_scores(np.array([7, 7, 2, -1]), np.array([0, 0, 1, 0]))
    assert unlabelled == {"accuracy": 1, "nmi": 1, "ari": 1}
