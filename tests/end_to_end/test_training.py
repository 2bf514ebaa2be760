import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import mxtrain
from tests.support.jobs import (
    MXTRAIN,
    SABOTEUR,
    Cluster,
    assert_close,
    local,
    metrics_of,
    weights_of,
)
from tests.support.marks import mostly_slow

ROOT = Path(__file__).parents[2]
PLAIN_NET = {"network": "mlp", "global_batch_size": 25, "epochs": 3, "report": False}


@pytest.fixture(scope="module")
def one_host(tmp_path_factory, blobs):
    output = tmp_path_factory.mktemp("one-host")
    mxtrain.fit(train=blobs, output=output, **PLAIN_NET)
    return output


@pytest.mark.slow
def test_the_demo_trains_a_model_that_stock_mxnet_scores_alike(tmp_path):
    log = local(tmp_path, {}, extra=["--demo"], log_file=True)
    assert metrics_of(tmp_path)["final"]["validation_accuracy"] > 0.95
    assert re.search(r"^\[\S+ algo-1\] Epoch\[0\] Validation-accuracy=0\.\d+$", log, re.MULTILINE)
    assert "Epoch[4] Train-accuracy=" in (tmp_path / "output/data/algo-1.log").read_text()
    assert (tmp_path / "output/success").exists()
    script = ROOT / "local_test/score_with_stock_mxnet.py"
    # On numpy 2, stock MXNet cannot be imported at all without help.
    helper = "import mxtrain.runtime.mxnet_import; " if np.__version__ >= "1.24" else ""
    program = f"{helper}import runpy, sys; runpy.run_path(sys.argv.pop(1), run_name='__main__')"
    digits = Path(mxtrain.__file__).parent / "local/digits.npz"
    arguments = [script, tmp_path / "model", digits, tmp_path / "output/data/metrics.json"]
    assert b"the same" in subprocess.check_output([sys.executable, "-c", program, *arguments])


@pytest.mark.parametrize(
    ("hosts", "given", "kvstore"),
    mostly_slow(
        [
            (2, {}, "dist_sync (2 hosts with no GPU)"),
            (3, {}, "dist_sync (3 hosts"),
            (1, {"cpu_contexts": 2}, "local (one host"),
            (2, {"cpu_contexts": 2, "kv_store": "dist_device_sync"}, "dist_device_sync (set by"),
            (12, {}, "dist_sync (12 hosts"),
        ],
        quick={0},
    ),
)
def test_hosts_and_devices_do_not_change_the_weights(
    tmp_path, blobs, one_host, hosts, given, kvstore
):
    # MXNet would try to listen on an inherited PORT, and use a stray interface name.
    hostile = {"PORT": "1", "DMLC_INTERFACE": "ethwe"}
    log = local(tmp_path, {"training": blobs}, hosts=hosts, env=hostile, **PLAIN_NET, **given)
    assert_close(weights_of(tmp_path), weights_of(one_host))
    assert metrics_of(tmp_path)["final"] == pytest.approx(metrics_of(one_host)["final"], abs=1e-5)
    assert metrics_of(tmp_path)["final"]["validation_samples"] == 37
    assert log.count(f"kvstore: {kvstore}") == hosts
    assert log.count("Epoch[0] Validation-accuracy=") == 1


@pytest.mark.slow
def test_fit_in_a_program_is_sharded_over_the_hosts(tmp_path, blobs, one_host):
    local(tmp_path, {"train": blobs}, hosts=2, extra=["--", *SABOTEUR, "-", "-", "-"], **PLAIN_NET)
    assert_close(weights_of(tmp_path), weights_of(one_host))


@pytest.mark.slow
def test_one_host_writes_and_none_exits_before_the_model_is_whole(tmp_path, blobs):
    with Cluster(tmp_path, {"train": blobs}, network="cnn", epochs=1).start() as cluster:
        assert cluster.wait("algo-2") == [0]
        assert json.loads((tmp_path / "model/model.json").read_text())["complete"]
        assert cluster.wait() == [0, 0]
        follower = cluster.trees["algo-2"]
        assert not follower.model.exists()
        assert not follower.checkpoints.exists()
        assert follower.success.exists()


def test_mistakes_are_refused_before_any_process_starts(tmp_path, blobs):
    log = local(tmp_path, {"train": blobs}, hosts=2, expect=1, epocs=1, api_key="hunter2")
    assert "did you mean epochs?" in (tmp_path / "output/failure").read_text()[:1024]
    assert "hunter2" not in log
    assert "Engine" not in log


@pytest.mark.slow
def test_bad_data_fails_the_job_and_a_good_run_clears_the_failure(tmp_path, blobs):
    (tmp_path / "empty").mkdir()
    local(tmp_path / "job", {"train": tmp_path / "empty"}, expect=1)
    assert "train" in (tmp_path / "job/output/failure").read_text()
    local(tmp_path / "job", {"train": blobs}, network="mlp", epochs=1)
    assert not (tmp_path / "job/output/failure").exists()
    assert [file.name for file in blobs.iterdir()] == ["blobs.npz"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--channel", "train=nowhere", "--output", "out"], "nowhere does not exist"),
        (["--channel", "train=.", "--output", "out"], "would write into the channel train"),
        (["--channel", "../x=.", "--output", "out"], "channel name"),
        (["--demo", "--set", "epochs"], "KEY=VALUE"),
        (["--output", "out"], "no data"),
        (["--demo", "--set", "checkpoint-dir=x"], "keeps its checkpoints in --output"),
    ],
)
def test_local_refuses_bad_arguments(tmp_path, monkeypatch, command, arguments, message):
    monkeypatch.chdir(tmp_path)
    assert message in command("local", *arguments, code=1).err
    assert not list(tmp_path.iterdir())


def test_describe_and_its_page_are_current(command):
    described = json.loads(command("describe", "--json").out)
    entry = next(each for each in described["hyperparameters"] if each["name"] == "epochs")
    assert (entry["default"], entry["type"]) == (10, "integer > 0")
    assert "  momentum = 0.9" in command("describe").out
    page = command("describe", "--format", "markdown").out
    assert (ROOT / "docs/hyperparameters.md").read_text() == page, "regenerate the page"


@pytest.mark.slow
def test_doctor():
    report = subprocess.check_output([*MXTRAIN, "doctor"], text=True)
    assert all(
        part in report for part in ("CPUs: 1", "GPUs: none", "mxnet: 1.9.1", "Engine: mxnet")
    )


@pytest.mark.slow
def test_the_example_program_trains_its_own_network_on_two_hosts(tmp_path):
    example = ["--demo", "--", sys.executable, str(ROOT / "local_test/fit_own_network.py")]
    local(tmp_path, {}, hosts=2, extra=example)
    final = metrics_of(tmp_path)["final"]
    assert final["validation_accuracy"] > 0.9
    assert 0.5 < final["validation_confidence"] <= 1
    assert "net_dense0_weight" in weights_of(tmp_path)
