"""Users' symbols and losses, trained by `mxtrain.fit` and by stock MXNet on the same batches.

As a program, it trains the cases that two hosts are tested on. Its argument is a folder.
"""

import sys
from pathlib import Path

import numpy as np

import mxtrain
from mxtrain.data.loading.order import Order
from mxtrain.runtime.mxnet_import import mx

S, L = mx.sym, mx.gluon.loss
SAMPLES, BATCH, STEPS, SEED = 35, 8, 10, 3  # each epoch's last batch has 3 samples
_random = np.random.default_rng(0)
X = _random.normal(size=(SAMPLES, 4)).astype(np.float32)
VALUES = (X @ _random.normal(size=(4, 3)) + 2).astype(np.float32)
CLASSES = X[:, :3].argmax(axis=1)
FLAGS = (X[:, :3] > 0).astype(np.float32)
UPDATE = {"learning_rate": 0.05, "momentum": 0.9, "wd": 0.01}
RECIPE = {"global_batch_size": BATCH, "epochs": 2, "seed": SEED, "lr_schedule": "constant"}
RECIPE |= {"optimizer": "sgd", "normalization": "none", "report": False, **UPDATE}


class Watch(mxtrain.Callback):
    """Keeps the first weights, and may stop the run."""

    def __init__(self, stop_after=None):
        self._stop_after = stop_after

    def on_step_start(self, progress):
        if progress.step == 0:
            self.first = progress.weights()

    def on_step_end(self, progress):
        if progress.step == self._stop_after:
            progress.stop()


class Pinball(L.Loss):
    """A relative error with a weight for each target, which is infinite at a label of 0."""

    def __init__(self, weights=(1, 2, 0.5), quantile=0.7):
        super().__init__(None, 0, prefix="pinball_")
        self._quantile = quantile
        self.scale = self.params.get_constant("scale", [weights])

    def hybrid_forward(self, F, prediction, label, scale):
        error = label - prediction
        loss = F.where(error > 0, error * self._quantile, error * (self._quantile - 1))
        return F.broadcast_mul(loss / F.sqrt(F.abs(label)), scale).mean(axis=1)


def scores(width):
    hidden = S.tanh(S.FullyConnected(S.var("data"), num_hidden=5, name="hidden"))
    return S.FullyConnected(hidden, num_hidden=width, name="out")


def block(width, activation=None):
    network = mx.gluon.nn.HybridSequential(prefix="net_")
    with network.name_scope():
        network.add(mx.gluon.nn.Dense(5, "tanh", in_units=4))
        network.add(mx.gluon.nn.Dense(width, activation, in_units=5))
    mx.random.seed(1)
    network.initialize(mx.init.Xavier())
    return network


def weights_of(network):
    return {name: each.data().asnumpy() for name, each in network.collect_params().items()}


def batches(x, y):
    order = Order([SAMPLES], BATCH, 0, 1, SEED)
    for indices, real, _ in map(order.batch, range(STEPS)):
        yield mx.nd.array(x[indices[:real]]), mx.nd.array(y[indices[:real]])


def by_module(symbol, y, first):
    label_names = [name for name in symbol.list_arguments() if name.endswith("label")]
    module = mx.mod.Module(symbol, label_names=label_names)
    label_shapes = [(name, (BATCH, *y.shape[1:])) for name in label_names]
    module.bind([("data", (BATCH, 4))], label_shapes or None)
    names = set(symbol.list_arguments()) - {"data", *label_names}
    module.set_params({name: mx.nd.array(first[name]) for name in names}, {})
    module.init_optimizer(optimizer_params=UPDATE)
    for data, label in batches(X, y):
        module._optimizer.rescale_grad = 1 / len(data)  # as it would be for that batch size
        module.forward_backward(mx.io.DataBatch([data], [label] * len(label_names) or None))
        module.update()
    return {name: array.asnumpy() for name, array in module.get_params()[0].items()}


def by_trainer(network, loss, y, x=X):
    if isinstance(loss, L.Loss):
        loss.initialize(force_reinit=True)
    trainer = mx.gluon.Trainer(network.collect_params(), "sgd", UPDATE)
    for data, label in batches(x, y):
        with mx.autograd.record():
            value = loss(network(data), label)
        value.backward()
        trainer.step(len(value))
    return weights_of(network)


def among(weights, wanted):
    return {name: weights[name] for name in wanted}


def regression_symbol():
    return S.LinearRegressionOutput(scores(3), grad_scale=0.5, name="values")


def train_both(folder, stop_after=None, **given):
    """The regression symbol's first and last weights, and the last of a block with `Pinball`."""
    watch, options = Watch(stop_after), RECIPE | given
    options["callbacks"] = [watch]
    dataset = mx.gluon.data.ArrayDataset(X, VALUES).transform_first(lambda row: row)
    symbols = mxtrain.fit(regression_symbol(), (X, VALUES), output=folder / "symbol", **options)
    first = getattr(watch, "first", None)
    blocks = mxtrain.fit(block(3), dataset, loss=Pinball(), output=folder / "block", **options)
    return first, symbols.weights, blocks.weights


def check_both(whole, resumed):
    """Each argument is a result of `train_both`."""
    from tests.support.jobs import assert_close, assert_identical

    first, *trained = whole
    expected = (
        by_module(regression_symbol(), VALUES, first),
        by_trainer(block(3), Pinball(), VALUES),
    )
    for ours, again, theirs in zip(trained, resumed[1:], expected, strict=True):
        assert_close(among(ours, theirs), theirs, 1e-5)
        assert_identical(again, ours)
    assert np.abs(first["out_weight"] - expected[0]["out_weight"]).max() > 0.01


def whole_and_resumed(folder, **given):
    train_both(folder / "resumed", stop_after=3, **given)
    return train_both(folder / "whole", **given), train_both(folder / "resumed", **given)


if __name__ == "__main__":
    check_both(*whole_and_resumed(Path(sys.argv[1])))
    print("Both match stock MXNet, and resume bit for bit.")
