"""Jobs, endpoints and programs of users' own get `mx.gpu()` with no change."""

import functools
import os
import subprocess
import sys

import numpy as np
import pytest

from benchmarks.feed import made_photo, write_records
from benchmarks.gpu.resnet import SCRIPT
from tests.gpu.jobs import ON_PYTORCH, trained, with_gpus
from tests.script.helpers import assert_succeeds, script_job
from tests.serving.helpers import Server, assert_near, rows, write_dense_model, write_script
from tests.support.jobs import assert_close, local, weights_of

pytestmark = pytest.mark.torch


@pytest.fixture(scope="module")
def on_cpu(tmp_path_factory):
    return functools.cache(lambda program: trained(tmp_path_factory.mktemp("cpu"), program, 0))


@pytest.mark.parametrize(("gpus", "hosts"), [(1, 1), (2, 1), (1, 2)])
@pytest.mark.parametrize("program", ["with_gluon.py", "with_module.py", "with_bind.py"])
def test_a_script_ends_with_real_mxnets_weights(tmp_path, on_cpu, program, gpus, hosts):
    assert_close(trained(tmp_path, program, gpus, hosts), on_cpu(program), 1e-4)


def test_a_script_goes_from_jpeg_recordio_to_a_model(tmp_path):
    pytest.importorskip("sagemaker_training")
    (train := tmp_path / "train").mkdir()
    write_records(train / "train.rec", [made_photo(seed, 80, 64) for seed in range(4)], 8)
    given = {"sagemaker_program": "train.py", "batch_size": 4, "side": 56, "epochs": 2}
    channels = {"code": SCRIPT.parent, "train": train}
    log = local(tmp_path / "job", channels, env=with_gpus(1), dtype="float32", **given)
    assert (log.count(ON_PYTORCH), log.count("on the CPU"), log.count('"accuracy"')) == (1, 0, 2)
    weights = weights_of(tmp_path / "job").values()
    assert sum(each.size for each in weights) > 25e6
    assert all(np.isfinite(each).all() for each in weights)


def job_of(folder, script, **given):
    pytest.importorskip("sagemaker_training")
    with script_job(folder, {"train.py": script}, **given).start(env=with_gpus(1)) as job:
        assert_succeeds(job)
    return job


def test_a_job_that_uses_no_gpu_context_does_not_import_pytorch(tmp_path):
    script = """
        import mxnet as mx
        net = mx.gluon.nn.Dense(2)
        net.initialize()
        net.hybridize()
        with mx.autograd.record():
            net(mx.nd.ones((1, 3))).backward()
        mx.random.seed(1), mx.nd.waitall()
        print("seen", os.environ["SM_NUM_GPUS"], mx.context.num_gpus(), "torch" in sys.modules)
    """
    log = job_of(tmp_path, script).log()
    assert "seen 1 1 False" in log
    assert ON_PYTORCH not in log


def test_the_function_interface_and_the_summary_of_fallbacks(tmp_path):
    script = """
        import mxnet as mx
        def train(num_gpus, **others):
            net = mx.gluon.nn.Dense(1, use_bias=False)
            net.initialize(mx.init.One(), mx.gpu(num_gpus - 1))
            net.hybridize()
            for _ in range(3):
                net(mx.nd.ones((1, 2), mx.gpu()).cbrt())
            return net
    """
    job = job_of(tmp_path, script, sagemaker_mxtrain_interface="function")
    assert job.log().count(ON_PYTORCH) == job.log().count("cbrt runs in MXNet on the CPU") == 1
    assert "calls on a GPU ran on the CPU: cbrt (3)" in job.log()
    (weight,) = weights_of(job.trees["algo-1"].root).values()
    assert weight.tolist() == [[1, 1]]


@pytest.mark.parametrize(
    "handlers",
    [
        """
        def model_fn(model_dir):
            module = mx.mod.Module.load(f"{model_dir}/model", 0, label_names=None, context=mx.gpu())
            module.bind([("data", (2, 4))], for_training=False)
            return module
        """,
        """
        def model_fn(model_dir):
            files = f"{model_dir}/model-symbol.json", f"{model_dir}/model-0000.params"
            inputs = ["data", "softmax_label"]
            return mx.gluon.SymbolBlock.imports(files[0], inputs, files[1], mx.gpu())
        def transform_fn(block, body, content_type, accept):
            batch = mx.nd.array(json.loads(body), mx.gpu())
            return json.dumps(block(batch, batch[:, 0]).asnumpy().tolist()), accept
        """,
    ],
    ids=["Module", "Gluon"],
)
def test_an_inference_handler(tmp_path, handlers):
    reference = write_dense_model(tmp_path)
    write_script(tmp_path, f"        import json, mxnet as mx{handlers}")
    with Server(tmp_path, **with_gpus(1)) as server:
        for seed in range(5):
            assert_near(server.invoke(batch := rows(2, seed=seed)).json, reference(batch))
        assert server.log.count(ON_PYTORCH) == 1


def printed(program):
    command = [sys.executable, "-c", f"import mxtrain; mxtrain.enable_gpus()\n{program}"]
    return subprocess.check_output(command, env=os.environ | with_gpus(1), text=True, timeout=300)


def test_amp_scales_the_loss_and_skips_a_step_that_overflows():
    """In a process of its own, since AMP rewrites MXNet's operators for good."""
    program = """
from mxnet.contrib import amp
from mxtrain.gpu import usage
from tests.gpu.helpers import *
expected = train_gluon(small_network(), [CPU], steps=3)
amp.init()
for hybridized in (False, True):
    mx.random.seed(0)
    (net := small_network(hybridized)).initialize(mx.init.Xavier(), GPU)
    assert net(mx.nd.array(values(2, 3, 8, 8), GPU)).dtype == np.float16
    options = {"learning_rate": 0.01, "wd": 0.01, "momentum": 0.9}
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd", options, update_on_kvstore=False)
    amp.init_trainer(trainer)
    scaler = trainer._amp_loss_scaler
    scaler._loss_scale = scaler._next_loss_scale = 256.0
    for step in range(4):
        x, y = mx.nd.array(values(8, 3, 8, 8, seed=step), GPU), mx.nd.arange(8, ctx=GPU) % 4
        with mx.autograd.record():
            loss = mx.gluon.loss.SoftmaxCrossEntropyLoss()(net(x), y) * (1e9 if step == 3 else 1)
            with amp.scale_loss(loss, trainer) as scaled:
                mx.autograd.backward(scaled)
        trainer.step(8)
        trainer.set_learning_rate(0.01 / (step + 2))
    trained = [n for n, each in enumerate(net.collect_params().values()) if each._grad]
    assert_same(*([weights[n] for n in trained] for weights in (weights_of(net), expected)), 2e-2)
    print(scaler._next_loss_scale, dict(usage.fallbacks))
"""
    assert printed(program) == "128.0 {}\n" * 2


def test_a_data_loaders_workers_feed_a_gpu():
    program = """
from tests.gpu.helpers import *
total, data = mx.nd.zeros(1, GPU), mx.gluon.data.ArrayDataset(np.arange(64, dtype="float32"))
for batch in mx.gluon.data.DataLoader(data, 8, num_workers=2, pin_memory=True):
    total += batch.as_in_context(GPU).sum()
print(total.asscalar())
"""
    assert printed(program) == "2016.0\n"
