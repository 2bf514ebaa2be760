"""Whole jobs: several hosts, resuming, and moving between engines."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import mxtrain
from mxtrain.job.errors import UserError
from mxtrain.runtime.mxnet_import import mx
from tests.engines.both.harness import GPUS, assert_each_matches, devices_for, joint_error, on_both
from tests.support.data import make_blobs
from tests.support.jobs import Cluster, assert_identical, local, metrics_of, weights_of
from tests.support.transformers import install_tiny

pytestmark = pytest.mark.torch
MLP = {"network": "mlp", "epochs": 2, "global_batch_size": 16, "report": False}
CNN = {"network": "cnn", "epochs": 2, "batch_size": 16, "lr": 0.001, "report": False}
DEC = {
    **{"algorithm": "dec", "num_clusters": 3, "encoder_units": "12,4", "report": False},
    **{"layerwise_steps": 4, "autoencoder_steps": 20, "refine_steps": 8, "update_interval": 4},
    **{"dropout": 0, "batch_size": 32, "tolerance": 0, "augment": False, "eps": 1e-5},
}
_LISTENING, _LOOPBACK = "0A", "0100007F"


def fit(output, data, engine, callbacks=(), **given):
    return mxtrain.fit(
        train=data, output=output, callbacks=callbacks, **devices_for(engine) | given
    )


class StopAt(mxtrain.Callback):
    def __init__(self, step):
        self._step = step

    def on_step_end(self, progress):
        if progress.step == self._step:
            progress.stop()


@on_both
def test_two_hosts_match_one(tmp_path, blobs, engine):
    """Each with three devices, which divide nothing."""
    one = fit(tmp_path / "one", blobs, "mxnet", **MLP)
    recipe = MLP | {"engine": engine, "num_gpus": 0, "cpu_contexts": 3}
    log = local(tmp_path / "two", {"train": blobs}, hosts=2, **recipe)
    assert log.count(f"Engine: {engine}, on the CPU (set by engine)") == 2
    assert_each_matches(weights_of(tmp_path / "two"), one.weights)
    assert metrics_of(tmp_path / "two")["final"] == pytest.approx(one.final, rel=1e-4)


def test_hosts_train_on_torch_beside_idle_parameter_servers(tmp_path, blobs):
    """As under `auto` on an H100. The program also has to exit cleanly by itself."""
    one = fit(tmp_path / "one", blobs, "mxnet", **MLP)
    program = [sys.executable, "-c", "import mxtrain; mxtrain.fit(engine='torch')"]
    with Cluster(tmp_path / "two", {"train": blobs}, num_gpus=0, **MLP) as cluster:
        cluster.start(command=program).wait_for_log("Engine: torch")
        assert cluster.children("algo-1").keys() == {"scheduler", "server", "worker"}
        assert cluster.wait() == [0, 0], cluster.log()
        assert_each_matches(weights_of(cluster.trees["algo-1"].root), one.weights)


@pytest.mark.skipif(len(GPUS) < 2, reason="needs two GPUs")
@pytest.mark.parametrize(("hosts", "apart"), [(1, True), (1, False), (2, True)])
def test_two_gpus_match_one(tmp_path, blobs, hosts, apart):
    recipe = MLP | {"engine": "torch", "process_per_gpu": apart}
    one = fit(tmp_path / "one", blobs, "torch", **MLP)
    with Cluster(tmp_path / "two", {"train": blobs}, hosts, **recipe) as cluster:
        for host, visible in zip(cluster.trees, GPUS if hosts > 1 else [",".join(GPUS)]):  # noqa: B905
            cluster.start(host, env={"CUDA_VISIBLE_DEVICES": visible})
        assert cluster.wait() == [0] * hosts, cluster.log()
        assert "summed by NCCL" in cluster.log()
        assert_each_matches(weights_of(cluster.trees["algo-1"].root), one.weights)


@pytest.mark.parametrize("recipe", [CNN, DEC], ids=["cnn", "dec"])
@pytest.mark.parametrize("order", [("mxnet", "torch"), ("torch", "mxnet")], ids="-".join)
def test_a_job_moves_between_engines_in_mid_epoch(tmp_path, blobs, caplog, order, recipe):
    whole = fit(tmp_path / "whole", blobs, "mxnet", **recipe)
    assert fit(tmp_path / "moved", blobs, order[0], [StopAt(10)], **recipe).step == 10
    moved = fit(tmp_path / "moved", blobs, order[1], **recipe)
    assert "Resuming after step" in caplog.text
    assert joint_error(moved.weights, whole.weights) <= 1e-4
    assert moved.final == pytest.approx(whole.final, rel=1e-3)


@pytest.mark.parametrize("loss", ["squared", "absolute", "huber"])
def test_regression_is_the_same(tmp_path, loss):
    x = np.random.default_rng(0).normal(size=(37, 3))
    pair, given = (x, x[:, :2] * [1e3, 1] + 5e3), MLP | {"momentum": 0.9, "lr": 0.01, "loss": loss}
    ours, theirs = (
        fit(tmp_path / engine, pair, engine, algorithm="regress", validation_split=0.2, **given)
        for engine in ("torch", "mxnet")
    )
    assert_each_matches(ours.weights, theirs.weights)
    assert ours.final == pytest.approx(theirs.final, rel=1e-3)


def test_the_multi_label_loss_is_the_same(tmp_path):
    pixels, _ = make_blobs(40, shape=(3, 4, 4))
    pair = (pixels, (pixels[:, :, 0, 0] > 128).astype(np.float32))
    ours, theirs = (
        fit(tmp_path / engine, pair, engine, multi_label=True, **MLP)
        for engine in ("torch", "mxnet")
    )
    assert_each_matches(ours.weights, theirs.weights)
    assert ours.final == pytest.approx(theirs.final, rel=1e-4)


def test_resuming_on_the_cpu_is_exact(tmp_path, blobs):
    recipe = CNN | {"dropout": 0.3, "optimizer": "nadam", "num_gpus": 0, "cpu_contexts": 2}
    whole = fit(tmp_path / "whole", blobs, "torch", **recipe)
    for step in (3, 7, 8):  # within an epoch, at its end, and just past it
        assert fit(tmp_path / "parts", blobs, "torch", [StopAt(step)], **recipe).step == step
    assert_identical(fit(tmp_path / "parts", blobs, "torch", **recipe).weights, whole.weights)


def test_stock_mxnet_gets_the_accuracy_that_a_bfloat16_job_reported(tmp_path, blobs):
    fit(tmp_path, blobs, "torch", precision_dtype="bfloat16", **CNN | {"epochs": 6, "lr": 0.01})
    assert metrics_of(tmp_path)["final"]["validation_accuracy"] > 0.8
    scorer = Path(__file__).parents[3] / "local_test/score_with_stock_mxnet.py"
    files = [tmp_path / "model", blobs / "blobs.npz", tmp_path / "output/data/metrics.json"]
    assert "reported the same" in subprocess.check_output(
        [sys.executable, scorer, *files], text=True
    )


def test_an_operator_without_a_translation_stops_the_job_before_training(tmp_path, blobs):
    symbol = mx.sym.FullyConnected(mx.sym.degrees(mx.sym.var("data"), name="wave"), num_hidden=3)
    with pytest.raises(UserError, match=r"no translation for degrees \(in wave\)"):
        mxtrain.fit(symbol, blobs, output=tmp_path, **devices_for("torch"))
    assert not list(tmp_path.glob("checkpoints/*"))


def listening_addresses(pid):
    own = set()
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            own.add(str(descriptor.readlink()))
    tables = [file for file in map(Path, ("/proc/net/tcp", "/proc/net/tcp6")) if file.exists()]
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    ours = [row for row in rows if row[3] == _LISTENING and f"socket:[{row[9]}]" in own]
    return [row[1].partition(":")[0] for row in ours]


def test_hosts_listen_on_their_own_address_and_blame_the_one_that_died(tmp_path, blobs):
    recipe = MLP | {"epochs": 10**5, "engine": "torch", "num_gpus": 0, "checkpoint_epochs": 0}
    with Cluster(tmp_path, {"train": blobs}, **recipe) as cluster:
        cluster.start().wait_for_log("Epoch[0] Validation")
        leader, follower = cluster.children("algo-1"), cluster.children("algo-2")
        assert list(leader) == list(follower) == ["worker"]
        assert listening_addresses(leader["worker"]) == [_LOOPBACK] * 3  # communicator, store, Gloo
        assert listening_addresses(follower["worker"]) == [_LOOPBACK]
        os.kill(follower["worker"], signal.SIGKILL)
        assert cluster.wait() == [1, 1]
        assert cluster.failure("algo-1") == cluster.failure("algo-2")
        assert "algo-2: the worker was killed" in cluster.failure("algo-1")


@pytest.mark.parametrize(
    "given",
    [
        {"network": "dinov2_small", "use_pretrained_model": True, "epochs": 2, "report": False},
        DEC | {"features": "gradients", "spectral_steps": 4, "layerwise_steps": 0},
    ],
)
def test_a_transformer_and_gradient_features_train_alike(tmp_path, monkeypatch, given):
    install_tiny(monkeypatch, tmp_path)
    data = make_blobs(24, shape=(3, 28, 28))
    given = given | {"image_shape": 28, "optimizer": "sgd", "lr": 0.01, "batch_size": 8}
    results = [
        mxtrain.fit(train=data, output=tmp_path / engine, engine=engine, **given)
        for engine in ("mxnet", "torch")
    ]
    assert joint_error(*(result.weights for result in results)) < 1e-4
