"""What SageMaker's clients and AWS's examples do: instance groups, the tuner, /opt/ml, ONNX."""

import hashlib
import json
import os
import subprocess
import sys

import numpy as np
import pytest

from mxtrain.job.config import GROUPS_KEY, read_hosts
from mxtrain.job.errors import UserError
from mxtrain.job.paths import Paths
from mxtrain.runtime.mxnet_import import mx
from mxtrain.supervisor.addresses import reserve_port
from tests.script.helpers import assert_fails, assert_succeeds, mpi_job, script_job, write_code
from tests.support.jobs import Cluster, assert_identical, local, weights_of

GROUPS = {"data": ("ml.c5.xlarge", ["algo-1"]), "dnn": ("ml.p3.2xlarge", ["algo-3", "algo-2"])}


def resources(host, groups=GROUPS):
    return {
        "current_host": host,
        "hosts": ["algo-1", "algo-2", "algo-3"],
        "current_group_name": next(name for name in groups if host in groups[name][1]),
        "instance_groups": [
            {"instance_group_name": name, "instance_type": kind, "hosts": hosts}
            for name, (kind, hosts) in groups.items()
        ],
    }


def in_groups(job):
    for host, tree in job.trees.items():
        (tree.config / "resourceconfig.json").write_text(json.dumps(resources(host)))
    return job


def hosts_of(folder, config, named=None):
    paths = Paths(folder)
    paths.config.mkdir(parents=True)
    (paths.config / "resourceconfig.json").write_text(json.dumps(config))
    (paths.config / "hyperparameters.json").write_text(json.dumps({GROUPS_KEY: named}))
    return read_hosts(paths)


@pytest.mark.parametrize(
    ("dnn_type", "named", "training"),
    [
        ("ml.g5.xlarge", None, "23"),
        ("ml.m5.xlarge", None, "123"),
        ("ml.m5.xlarge", '["dnn"]', "23"),
        ("ml.g5.xlarge", "['data']", "1"),
        ("ml.g5.xlarge", "data,dnn", "123"),
    ],
)
def test_which_groups_train(tmp_path, dnn_type, named, training):
    config = resources("algo-1", GROUPS | {"dnn": (dnn_type, GROUPS["dnn"][1])})
    assert hosts_of(tmp_path, config, named).names == tuple(f"algo-{each}" for each in training)


@pytest.mark.parametrize(
    ("change", "named", "message"),
    [
        ({}, '["gpu"]', "names 'gpu'.*are data, dnn"),
        ({"instance_groups": ["dnn"]}, None, "must be a list of objects"),
    ],
)
def test_groups_that_make_no_sense(tmp_path, change, named, message):
    with pytest.raises(UserError, match=message):
        hosts_of(tmp_path, resources("algo-1") | change, named)


@pytest.mark.slow
def test_a_built_in_job_trains_on_the_gpu_group_alone(tmp_path, blobs):
    recipe = {"network": "mlp", "epochs": 2}
    local(tmp_path / "two", {"train": blobs}, hosts=2, **recipe)
    with in_groups(Cluster(tmp_path / "job", {"train": blobs}, 3, **recipe)) as job:
        (job.trees["algo-1"].config / "inputdataconfig.json").write_text("{}")
        (job.trees["algo-1"].channels / "train").unlink()
        assert_succeeds(job.start())
        job.job.collect()
    assert "does not train; only these hosts train: algo-2, algo-3" in job.log("algo-1")
    assert_identical(weights_of(tmp_path / "job"), weights_of(tmp_path / "two"))


def test_a_shard_on_a_host_that_does_not_train_is_not_left_out_silently(tmp_path, blobs):
    with in_groups(Cluster(tmp_path, {"train": blobs}, 3)) as job:
        sharded = {"train": {"S3DistributionType": "ShardedByS3Key"}}
        (job.trees["algo-1"].config / "inputdataconfig.json").write_text(json.dumps(sharded))
        assert job.start("algo-1").wait() == [1]
    assert "shard of the channel train would go unused" in job.failure("algo-1")


@pytest.mark.slow
def test_outside_the_mpi_group_a_script_runs_once_and_stops_short_of_training(tmp_path):
    script = """
        print("group", os.environ["SM_CURRENT_INSTANCE_GROUP"], os.environ["SM_HOSTS"])
        if "OMPI_COMM_WORLD_RANK" in os.environ:
            from mpi4py import MPI
            print("ranks", MPI.COMM_WORLD.allreduce(1))
        else:
            import mxnet as mx
            mx.kv.create("dist_sync")
            print("trained alone")
    """
    with in_groups(mpi_job(tmp_path, script, 3, 1, **{GROUPS_KEY: '["dnn"]'})).start() as job:
        assert_succeeds(job)
    assert 'rank 1: group dnn ["algo-2","algo-3"]' in job.log("algo-3")
    assert "rank 0: ranks 2" in job.log("algo-2")
    assert "\ngroup data" in job.log()
    assert "this host's instance group does not train" in job.log()
    assert "trained alone" not in job.log()


@pytest.mark.parametrize(
    ("given", "has_code", "code"),
    [
        pytest.param({"epochs": 1}, False, 0, marks=pytest.mark.slow),
        ({"my_own_flag": 1}, False, 1),
        pytest.param({"epochs": 1}, True, 1, marks=pytest.mark.slow),
    ],
)
def test_a_trial_whose_script_the_tuner_dropped_says_so(tmp_path, blobs, given, has_code, code):
    channels = {"train": blobs} | ({"code": blobs} if has_code else {})
    given = {"_tuning_objective_metric": "loss", "network": "mlp", **given}
    log = local(tmp_path, channels, expect=code, **given)
    said = (tmp_path / "output/failure").read_text()[:1024] if code else log
    assert "tuner ignores SourceCode(command=...)" in said


BY_NAME = """
    # Local hosts share standard output, and an unbuffered print writes each argument apart.
    print(f"resumes {os.path.isdir('/opt/ml/checkpoints')} {sorted(os.listdir('/opt'))}")
    open(f"/opt/ml/model/{host}", "w").close()
"""


@pytest.mark.slow
@pytest.mark.skipif(
    subprocess.run(["unshare", "--map-root-user", "--mount", "true"], check=False).returncode != 0,
    reason="this machine allows no mount namespaces",
)
def test_a_local_script_finds_opt_ml_and_the_machine_does_not(tmp_path):
    before = sorted(os.listdir("/opt"))  # noqa: PTH208
    code = write_code(tmp_path / "source", {"train.py": BY_NAME})
    log = local(tmp_path / "out", {"code": code}, hosts=2, sagemaker_program="train.py")
    assert log.count(f"resumes True {sorted({*before, 'ml'})}") == 2
    assert sorted(file.name for file in (tmp_path / "out/model").iterdir()) == ["algo-1", "algo-2"]
    assert sorted(os.listdir("/opt")) == before  # noqa: PTH208


def test_a_local_script_that_cannot_have_opt_ml_is_warned(tmp_path):
    (tmp_path / "input/data").mkdir(parents=True)
    (tmp_path / "input/data/train").symlink_to("/opt/ml/photos")
    command = [sys.executable, "-m", "mxtrain.local.opt_ml", "/bin/echo", "it ran"]
    variables = os.environ | {"SAGEMAKER_BASE_DIR": str(tmp_path)}
    log = subprocess.check_output(command, env=variables, text=True)
    assert "WARNING: Cannot link /opt/ml to this job (that would hide /opt/ml/photos)" in log
    assert log.endswith("it ran\n")


@pytest.mark.slow
def test_a_softmax_output_is_exported_to_onnx(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    script = """
        import mxnet as mx, numpy as np
        for flag in ("", "multi_output", "preserve_shape"):
            options = {flag: True} if flag else {}
            symbol = mx.sym.SoftmaxOutput(mx.sym.relu(mx.sym.var("data")), name="out", **options)
            file = f"{os.environ['SM_MODEL_DIR']}/{flag}.onnx"
            mx.onnx.export_model(symbol, {}, [(2, 3, 4)], np.float32, file)
    """
    with script_job(tmp_path, {"train.py": script}).start() as job:
        assert_succeeds(job)
    data = np.random.default_rng(0).random((2, 3, 4), np.float32)
    for flag, axes in {"": (1, 2), "multi_output": 1, "preserve_shape": 2}.items():
        session = onnxruntime.InferenceSession(str(job.job.paths.model / f"{flag}.onnx"))
        expected = np.exp(data) / np.exp(data).sum(axes, keepdims=True)
        np.testing.assert_allclose(session.run(None, {"data": data})[0], expected, atol=1e-6)


@pytest.mark.slow
def test_zoo_weights_come_from_a_channel_and_their_absence_says_how(tmp_path):
    network = mx.gluon.model_zoo.vision.get_model("mobilenet0.25")
    network.initialize(mx.init.Constant(0.5))
    network(mx.nd.zeros((1, 3, 32, 32)))
    (tmp_path / "zoo/models").mkdir(parents=True)
    network.save_parameters(str(file := tmp_path / "zoo/weights"))
    digest = hashlib.sha1(file.read_bytes()).hexdigest()
    file.rename(tmp_path / f"zoo/models/mobilenet0.25-{digest[:8]}.params")
    script = f"""
        from mxnet.gluon.model_zoo import model_store, vision
        model_store._model_sha1["mobilenet0.25"] = {digest!r}
        print("first", vision.mobilenet0_25(pretrained=True).output.weight.data()[0, 0].asscalar())
    """
    with reserve_port("127.0.0.1") as closed:
        offline = {"MXNET_GLUON_REPO": f"http://127.0.0.1:{closed.getsockname()[1]}"}
        offline |= {"no_proxy": "127.0.0.1", "MXNET_HOME": str(tmp_path / "empty")}
        with script_job(tmp_path, {"train.py": script}).start(env=offline) as job:
            assert_fails(job, "ConnectionError", "set the environment variable MXNET_HOME")
        with script_job(tmp_path, {"train.py": script}, 1, {"zoo": tmp_path / "zoo"}) as job:
            home = {"MXNET_HOME": str(job.trees["algo-1"].channels / "zoo")}
            assert_succeeds(job.start(env=offline | home))
    assert "first 0.5" in job.log()
