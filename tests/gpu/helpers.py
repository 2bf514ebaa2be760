import os

import numpy as np
import pytest

from mxtrain.runtime.mxnet_import import mx

REAL_GPUS = [each for each in os.environ.get("MXTRAIN_TEST_GPUS", "").split(",") if each]
CPU, GPU = mx.cpu(), mx.gpu()
needs_two_gpus = pytest.mark.skipif(len(REAL_GPUS) == 1, reason="needs two GPUs")


def as_numpy(value):
    """Arrays, also within lists and dicts."""
    if isinstance(value, dict):
        return {name: as_numpy(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [as_numpy(each) for each in value]
    return value.asnumpy() if isinstance(value, mx.nd.NDArray) else value


def assert_same(ours, theirs, tolerance=1e-4, where=""):
    """Shapes and types are equal, and values agree relative to the largest of their array."""
    ours, theirs = as_numpy(ours), as_numpy(theirs)
    if isinstance(theirs, dict | list):
        assert len(ours) == len(theirs), where
        for key in theirs if isinstance(theirs, dict) else range(len(theirs)):
            assert_same(ours[key], theirs[key], tolerance, f"{where}[{key!r}]")
    elif isinstance(theirs, np.ndarray | np.floating | float):
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), where
        scale = np.abs(theirs[np.isfinite(theirs)].astype(float)).max(initial=0.1)
        allowed = tolerance * scale if theirs.dtype.kind == "f" else 0
        np.testing.assert_allclose(
            ours.astype(float), theirs.astype(float), 0, allowed, err_msg=where
        )
    else:
        assert ours == theirs, where


def assert_as_on_cpu(work, tolerance=1e-4):
    """`work` takes a context. Real MXNet runs it on the CPU."""
    results = []
    for context in (CPU, GPU):
        mx.random.seed(0)
        np.random.seed(0)
        with mx.name.NameManager():
            results.append(as_numpy(work(context)))
    assert_same(results[1], results[0], tolerance)
    return results[1]


def weights_of(block):
    return [each._reduce().asnumpy() for each in block.collect_params().values()]


def values(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def small_network(hybridized=True, dropout=0):
    nn = mx.gluon.nn
    network = nn.HybridSequential()
    network.add(nn.Conv2D(4, 3, use_bias=False), nn.BatchNorm(), nn.Activation("relu"))
    network.add(nn.MaxPool2D(), nn.Dense(8, "tanh"), nn.Dropout(dropout), nn.Dense(4))
    network.hybridize(hybridized)
    return network


def train_gluon(
    network, contexts, optimizer="sgd", steps=5, dtype="float32", array=mx.nd.array, **options
):
    """The weights after some steps on batches of 8 images."""
    mx.random.seed(0)
    network.initialize(mx.init.Xavier(), contexts)
    network(array(values(2, 3, 8, 8), ctx=contexts[0]))
    network.cast(dtype)
    settings = {"learning_rate": 0.01, "wd": 0.01, "multi_precision": dtype == "float16"}
    settings |= {"momentum": 0.9} if optimizer == "sgd" else {}
    trainer = mx.gluon.Trainer(network.collect_params(), optimizer, settings, **options)
    loss = mx.gluon.loss.SoftmaxCrossEntropyLoss()
    for step in range(steps):
        batch = values(8, 3, 8, 8, seed=step), np.arange(8) % 4
        parts = [mx.gluon.utils.split_and_load(array(x, dtype=dtype), contexts) for x in batch]
        with mx.autograd.record():
            losses = [loss(network(x), y) for x, y in zip(*parts, strict=True)]
        mx.autograd.backward(losses)
        trainer.step(8)
        trainer.set_learning_rate(0.01 / (step + 2))
    mx.nd.waitall()  # MKL-DNN's backward pass writes the statistics without saying so
    return weights_of(network)
