import sys

import numpy as np
import pytest

import mxtrain
from tests.support.jobs import assert_close, local, metrics_of, weights_of

pytestmark = pytest.mark.slow  # each test starts parameter servers

ONE_STEP = {"epochs": 1, "global_batch_size": 101, "momentum": 0, "wd": 0, "report": False}
SLOW_DESCENT = {"network": "mlp", "epochs": 6, "global_batch_size": 16, "report": False}
SLOW_DESCENT |= {"lr": 0.002, "lr_schedule": "constant", "momentum": 0}
ASYNC = {"kv_store": "dist_async", "cpu_contexts": 2}
# A fault that leaves the job learning: the second host sends zeros to the servers.
WITH_A_MUTE_HOST = """
import mxtrain
from mxtrain.job.config import read_hosts
from mxtrain.job.paths import Paths
from mxtrain.runtime.mxnet_import import mx

push = mx.kv.KVStore.push
if read_hosts(Paths.from_environment()).rank:
    mx.kv.KVStore.push = lambda store, key, value, **options: push(
        store, key, [0 * each for each in value] if isinstance(value, tuple) else 0 * value
    )
mxtrain.fit()
"""


@pytest.mark.parametrize(
    ("given", "bound"),
    [
        (ASYNC, 0.05),  # small steps make staleness a second-order effect: about 0.01
        ({"gradient_compression": "2bit", "compression_threshold": 0.2}, 0.2),  # always 0.175
    ],
)
def test_inexact_exchanges_end_near_the_exact_weights(tmp_path, blobs, given, bound):
    start, exact = (
        mxtrain.fit(train=blobs, output=tmp_path / name, **SLOW_DESCENT | lr).weights
        for name, lr in (("start", {"lr": 0}), ("exact", {}))
    )

    def distance(weights):
        return np.linalg.norm(np.concatenate([(weights[n] - exact[n]).ravel() for n in exact]))

    def error(name, *program):
        local(tmp_path / name, {"train": blobs}, hosts=2, extra=program, **SLOW_DESCENT, **given)
        return distance(weights_of(tmp_path / name)) / distance(start)

    assert error("sound") < bound
    assert error("faulty", "--", sys.executable, "-c", WITH_A_MUTE_HOST) > 2 * bound


@pytest.mark.parametrize(
    ("given", "least_accuracy"),
    [
        (ASYNC, 0.6),  # chance is a third, and large asynchronous steps vary from run to run
        (
            {
                "gradient_compression": "2bit",
                "compression_threshold": 0.05,
                "momentum": 0,
                "lr": 0.1,
            },
            0.95,
        ),
    ],
)
def test_inexact_exchanges_train_and_resume(tmp_path, blobs, given, least_accuracy):
    recipe = {"network": "cnn", "batch_size": 8, "lr": 0.02, **given}
    local(tmp_path, {"train": blobs}, hosts=2, epochs=5, **recipe)
    assert "Resuming after step 35" in local(
        tmp_path, {"train": blobs}, hosts=2, epochs=6, **recipe
    )
    history = metrics_of(tmp_path)["history"]
    assert history[-1]["train_loss"] < history[0]["train_loss"] / 2
    assert history[-1]["validation_accuracy"] > least_accuracy
    # Scored again on one host, so the hosts had validated the very weights that were exported.
    reported = metrics_of(tmp_path)["final"]
    local(tmp_path, {"train": blobs}, epochs=6, network="cnn", batch_size=16)
    assert metrics_of(tmp_path)["final"] == pytest.approx(reported, abs=1e-5)


def test_compression_sends_the_sign_of_each_gradient_over_the_threshold(tmp_path, blobs):
    start, plain = (
        mxtrain.fit("mlp", blobs, output=tmp_path / str(lr), lr=lr, **ONE_STEP).weights
        for lr in (0, 1)
    )
    squeezed = {
        "kv_store": "dist_sync",
        "gradient_compression": "2bit",
        "compression_threshold": 0.01,
    }
    local(tmp_path / "job", {"train": blobs}, network="mlp", lr=1, **squeezed, **ONE_STEP)
    steps = {name: plain[name] - start[name] for name in start}
    expected = {
        n: start[n] + 0.01 * np.sign(step) * (abs(step) >= 0.01) for n, step in steps.items()
    }
    assert_close(weights_of(tmp_path / "job"), expected, 1e-6)


def test_async_hosts_each_add_their_share(tmp_path, blobs):
    """After one step from equal weights, nothing is stale yet."""
    plain = mxtrain.fit("mlp", blobs, output=tmp_path / "plain", **ONE_STEP).weights
    local(
        tmp_path / "job",
        {"train": blobs},
        hosts=2,
        network="mlp",
        kv_store="dist_async",
        **ONE_STEP,
    )
    assert_close(weights_of(tmp_path / "job"), plain, 1e-6)
