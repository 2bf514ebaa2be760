"""A whole model's training step and prediction, on a GPU and in real MXNet on the CPU."""

import json

import numpy as np

from mxtrain.runtime.mxnet_import import mx
from tests.gpu.helpers import CPU, GPU, as_numpy, assert_same


class Initializer(mx.init.Xavier):
    def _init_weight(self, name, array):
        """GluonCV's SSD gives its BatchNorms no initializer of their own."""
        if array.ndim > 1:
            super()._init_weight(name, array)
        else:
            array[:] = name.endswith(("gamma", "var"))


def flat(nested):
    if isinstance(nested, list | tuple):
        return [array for each in nested for array in flat(each)]
    return [nested]


def without_dropout(block):
    """The two sides draw different numbers."""
    if isinstance(block, mx.gluon.nn.Dropout):
        block._rate = 0


def assert_trains_as_on_cpu(build, loss_of, predict, *, tolerance=1e-3, hybridized=True):
    """`loss_of` and `predict` take the network and a context. `build` gives the network."""
    sides = []
    for context in (CPU, GPU):
        mx.random.seed(0)
        np.random.seed(0)
        with mx.name.NameManager():
            network = build()
        network.apply(without_dropout)
        network.initialize(Initializer())
        network.collect_params().reset_ctx(context)
        network.hybridize(hybridized)
        before = as_numpy(flat(predict(network, context)))
        with mx.autograd.record():
            loss = loss_of(network, context)
        loss.backward()
        trained = [each for each in network.collect_params().values() if each._grad]
        gradient = np.concatenate([each.grad().asnumpy().ravel() for each in trained])
        options = {"learning_rate": 1e-2 / np.linalg.norm(gradient), "momentum": 0.9}
        mx.gluon.Trainer(trained, "sgd", options).step(1, ignore_stale_grad=True)
        mx.nd.waitall()  # MKL-DNN's backward pass writes the statistics without saying so
        weights = [each.data().asnumpy().ravel() for each in network.collect_params().values()]
        sides.append((gradient, before, loss.asnumpy(), np.concatenate(weights)))
        assert flat(predict(network, context))[0].context == context
    (theirs, *expected), (ours, *found) = sides
    error = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
    print("the gradient's relative error:", json.dumps(float(error)))
    assert_same(found, expected, 1e-4)
    assert error <= tolerance
