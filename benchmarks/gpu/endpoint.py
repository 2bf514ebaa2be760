"""Checks that an endpoint on the GPU gives the same answers as stock MXNet on the CPU."""

import time

import numpy as np

from benchmarks.feed import made_photo, write_records
from local_test.score_with_stock_mxnet import predict
from tests.serving.helpers import NPY, Server, as_npy

SIDE, TOLERANCE = 64, 1e-4
SCRIPT = """
import mxnet as mx

def model_fn(model_dir):
    module = mx.mod.Module.load(f"{model_dir}/model", 0, label_names=None, context=mx.gpu())
    module.bind([("data", (4, 3, 64, 64))], for_training=False)
    return module
"""


def serving(bench):
    (train := bench.scratch / "train").mkdir()
    write_records(train / "train.rec", [*map(made_photo, range(10))], 40)
    recipe = {"network": "cnn", "image_shape": f"3,{SIDE},{SIDE}", "batch_size": 10}
    # BatchNorm's statistics settle, and the probabilities stay far from 0 and 1.
    bench.job("serving", {"train": train}, epochs=10, learning_rate=1e-5, recipe="plain", **recipe)
    model = bench.scratch / "job/model"
    pixels = np.random.default_rng(0).integers(256, size=(4, 3, SIDE, SIDE), dtype=np.uint8)
    variables = {"MXTRAIN_SIMULATED_GPUS": 1} if bench.dry_run else {}
    _check(bench, "The built-in handler", model, pixels, TOLERANCE, variables)
    (model / "code").mkdir()
    (model / "code/inference.py").write_text(SCRIPT)
    # A script computes in TensorFloat-32, as it would on MXNet's own kernels.
    _check(bench, "A script's handler on `mx.gpu()`", model, pixels, 100 * TOLERANCE, variables)


def _check(bench, what, model, pixels, tolerance, variables):
    count, body = 20 if bench.dry_run else 1000, as_npy(pixels.astype(np.float32))
    with Server(model, **variables) as server:
        for _ in range(2):  # the first round captures the CUDA graphs
            start = time.perf_counter()
            answers = [server.invoke(body, NPY, "application/json").json for _ in range(count)]
        speed = count / (time.perf_counter() - start)
        with (bench.logs / "endpoints.log").open("a") as log:
            log.write(server.log)
    gap = np.abs(np.array(answers) - predict(model, pixels)).max()
    what = f"{what}: largest difference from stock MXNet, and requests/s (4 images, one client)"
    bench.check(what, f"{gap:.0e}, {speed:,.0f}", "", gap <= tolerance, target=f"≤ {tolerance:g}")
