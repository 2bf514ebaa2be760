"""A frozen backbone's features are computed once."""

import itertools
import json
import os
import signal

import numpy as np
import pytest

from mxtrain.engines.fast_path import FastPath
from mxtrain.engines.mxnet.engine import MxnetEngine
from mxtrain.networks.backbone import cut_frozen
from mxtrain.networks.network import Network
from mxtrain.runtime.mxnet_import import mx
from mxtrain.tasks.supervised import frozen
from mxtrain.training import features
from tests.support.data import make_blobs
from tests.support.fitting import StopAfter, fit
from tests.support.jobs import (
    Cluster,
    assert_close,
    assert_identical,
    weights_of,
)

TRAIN, VALIDATION = make_blobs(45, classes=4), make_blobs(11, classes=4, seed=1)


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    """A small network with BatchNorm, and with dropout before its head."""
    folder = tmp_path_factory.mktemp("start")
    return fit("cnn", make_blobs(20), folder, epochs=2, dropout=0.2).model_dir


def frozen_job(start, output, **given):
    given = {"freeze_backbone": True, "epochs": 3, "batch_size": 10} | given
    return fit(None, TRAIN, output, VALIDATION, start_from=start, **given)


class ImageCounter:
    """Counts the calls of predictors that take images, and sends SIGTERM at one of them."""

    def __init__(self, monkeypatch, stop_at=None):
        self.calls, predictor = 0, MxnetEngine.predictor

        def counting(engine, graph, weights, **options):
            def predict(inputs):
                self.calls += inputs["data"].ndim == 4
                if self.calls == stop_at:
                    os.kill(os.getpid(), signal.SIGTERM)
                return real(inputs)

            real = predictor(engine, graph, weights, **options)
            return predict

        monkeypatch.setattr(MxnetEngine, "predictor", counting)


def test_the_result_is_that_of_training_on_the_images(start, tmp_path, monkeypatch):
    monkeypatch.setattr(features, "_MOST_BYTES_IN_MEMORY", 1000)  # so they lie in a file
    counter = ImageCounter(monkeypatch)
    cached = frozen_job(start, tmp_path / "cached", report=True)
    assert counter.calls == 9 + 3  # of 8 rows each, with none for the report
    assert "data:image/" in (tmp_path / "cached/output/data/report.html").read_text()
    with monkeypatch.context() as uncached:
        uncached.setattr(frozen, "_MOST_FEATURES", 0)
        slow = frozen_job(start, tmp_path / "slow")
        frozen_job(start, tmp_path / "mixed", callbacks=[StopAfter(7)])
    assert_close(cached.weights, slow.weights)
    assert cached.final == pytest.approx(slow.final, abs=1e-4)
    assert_close(frozen_job(start, tmp_path / "mixed").weights, slow.weights)


@pytest.mark.parametrize("given", [{"random_flip": True}, {"mixup_alpha": 1}, {"lr_mult": "*=1"}])
def test_features_that_would_change_are_not_kept(start, tmp_path, caplog, given):
    frozen_job(start, tmp_path, epochs=1, **given)
    assert "Computing the features" not in caplog.text


def test_an_interrupted_pass_goes_on_where_it_stopped(start, tmp_path, monkeypatch):
    whole = frozen_job(start, tmp_path / "whole")
    with monkeypatch.context() as interrupting, pytest.raises(SystemExit):
        ImageCounter(interrupting, stop_at=5)
        frozen_job(start, tmp_path / "job")
    counter = ImageCounter(monkeypatch)
    assert_identical(frozen_job(start, tmp_path / "job").weights, whole.weights)
    assert counter.calls == 12 - 6
    assert not list(tmp_path.glob("job/checkpoints/features-*"))


@pytest.mark.slow
def test_a_pass_on_onnx_runtime_matches_mxnet_and_resumes_exactly(
    start, tmp_path, monkeypatch, caplog
):
    pytest.importorskip("onnxruntime")
    from mxtrain.model.onnx.session import Session

    def interrupted(output):
        calls, run = itertools.count(1), Session.run

        def stopping(session, inputs):
            if next(calls) == 4:
                os.kill(os.getpid(), signal.SIGTERM)
            return run(session, inputs)

        with monkeypatch.context() as interrupting, pytest.raises(SystemExit):
            interrupting.setattr(Session, "run", stopping)
            frozen_job(start, output)

    plain = frozen_job(start, tmp_path / "plain")
    with monkeypatch.context() as eager:
        eager.setattr(FastPath, "_break_even", 0)
        eager.setenv("OMP_NUM_THREADS", "2")
        counter = ImageCounter(eager)
        whole = frozen_job(start, tmp_path / "whole")
        interrupted(tmp_path / "job")
        interrupted(tmp_path / "moved")
        assert_identical(frozen_job(start, tmp_path / "job").weights, whole.weights)
    assert counter.calls == 0 and caplog.text.count("Resuming with the saved features") == 1
    assert_close(whole.weights, plain.weights)
    # Features from the two would differ in their last bits, so they are not mixed.
    assert_identical(frozen_job(start, tmp_path / "moved").weights, plain.weights)


def test_saved_features_of_other_data_are_not_taken(start, tmp_path, monkeypatch):
    given = {"start_from": start, "freeze_backbone": True, "batch_size": 10}
    with monkeypatch.context() as interrupting, pytest.raises(SystemExit):
        ImageCounter(interrupting, stop_at=5)
        fit(None, make_blobs(45, classes=4, seed=5), tmp_path, **given)
    counter = ImageCounter(monkeypatch)
    fit(None, TRAIN, tmp_path, epochs=1, validation_folds=0, **given)
    assert counter.calls == 9


def test_a_network_is_cut_only_where_all_data_passes():
    x = mx.sym.var("data")
    hidden = mx.sym.Convolution(x, kernel=(3, 3), num_filter=2, name="conv")
    head = mx.sym.FullyConnected(hidden, num_hidden=3, name="head")
    cut = cut_frozen(Network.of("plain", head), (1, 8, 8), ["head_weight"])
    assert (cut.width, cut.rest.list_arguments()) == (72, ["data", "head_weight", "head_bias"])
    shortcut = head + mx.sym.FullyConnected(x, num_hidden=3, name="other")
    assert cut_frozen(Network.of("shortcut", shortcut), (1, 8, 8), ["head_weight"]) is None


@pytest.mark.slow
@pytest.mark.parametrize("cut", [None, 25, 0], ids=["whole", "sharded", "an empty shard"])
def test_hosts_share_their_features_and_their_moments(tmp_path, cut):
    start = fit("cnn", TRAIN, tmp_path / "start", epochs=1).model_dir
    # One batch holds every sample, so the order of samples makes no difference.
    given = {"recipe": "auto", "global_batch_size": 100, "epochs": 5, "report": False}
    given |= {"freeze_backbone": True}
    alone = fit(None, TRAIN, tmp_path / "alone", start_from=start, **given)
    (empty := tmp_path / "empty").mkdir()
    cluster = Cluster(tmp_path / "job", {"train": empty, "model": start}, **given)
    for tree, own in zip(cluster.trees.values(), (slice(cut), slice(cut, None)), strict=True):
        (tree.channels / "train").unlink()
        (tree.channels / "train").mkdir()
        if len(TRAIN[1][own]):
            np.savez(tree.channels / "train/data.npz", x=TRAIN[0][own], y=TRAIN[1][own])
        kind = "FullyReplicated" if cut is None else "ShardedByS3Key"
        channels = {"train": {"S3DistributionType": kind}, "model": {}}
        (tree.config / "inputdataconfig.json").write_text(json.dumps(channels))
    with cluster.start():
        assert cluster.wait() == [0, 0], cluster.log()
    assert "Computing the features" in cluster.log()
    assert_close(weights_of(tmp_path / "job"), alone.weights, 1e-3)
