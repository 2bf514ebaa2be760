"""A whole model's training step and prediction, on a GPU and in real MXNet on the CPU."""

import functools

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


def one_step(context, dtype, build, loss_of, predict, hybridized):
    """The gradient, and then the prediction before the step, the loss and the new weights."""
    mx.random.seed(0)
    np.random.seed(0)
    with mx.name.NameManager():
        network, array = build(), functools.partial(mx.nd.array, ctx=context, dtype=dtype)
    network.apply(without_dropout)
    network.initialize(Initializer())
    network.collect_params().reset_ctx(context)
    network.cast(dtype)
    network.hybridize(hybridized)
    # Detectors cannot decode their boxes in float64.
    before = as_numpy(flat(predict(network, array))) if dtype == "float32" else []
    network.hybridize(hybridized)  # a detector builds another graph for training
    with mx.autograd.record():
        loss = loss_of(network, array)
    loss.backward()
    trained = [each for each in network.collect_params().values() if each._grad]
    gradient = np.concatenate([each.grad().asnumpy().ravel() for each in trained])
    options = {"learning_rate": 1e-2 / float(np.linalg.norm(gradient)), "momentum": 0.9}
    mx.gluon.Trainer(trained, "sgd", options).step(1, ignore_stale_grad=True)
    mx.nd.waitall()  # MKL-DNN's backward pass writes the statistics without saying so
    weights = [each.data().asnumpy().ravel() for each in network.collect_params().values()]
    return gradient, [before, loss.asnumpy(), np.concatenate(weights)]


def assert_trains_as_on_cpu(build, loss_of, predict, *, hybridized=True):
    """`loss_of` and `predict` take the network, and a function that makes arrays for it."""

    def gradient_error(dtype):
        (theirs, expected), (ours, found) = (
            one_step(context, dtype, build, loss_of, predict, hybridized) for context in (CPU, GPU)
        )
        assert_same(found, expected, 1e-4)
        error = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
        print(f"the gradient's relative error in {dtype}: {error:.1e}")
        return error

    # BatchNorms magnify rounding, which then decides on which side of a ReLU some values fall.
    # Either side may be the one that strays, so float64 settles it.
    if (error := gradient_error("float32")) > 1e-4:
        assert error < 0.1
        assert gradient_error("float64") < 1e-4
