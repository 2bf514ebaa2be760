"""Gluon's model zoo and its fused RNNs need no fallback, and match real MXNet."""

import numpy as np
import pytest

from mxtrain.runtime.mxnet_import import mx
from tests.gpu.helpers import values
from tests.gpu.models import assert_trains_as_on_cpu

pytestmark = [pytest.mark.torch, pytest.mark.usefixtures("no_fallback")]
nd, gluon = mx.nd, mx.gluon
# The smallest of each family, and the least side that it takes.
ZOO = {
    "alexnet": 63,
    "densenet121": 224,
    "inceptionv3": 299,
    "mobilenet0.25": 64,
    "mobilenetv2_0.25": 64,
    "resnet18_v1": 64,
    "resnet18_v2": 64,
    "squeezenet1.1": 224,
    "vgg11_bn": 32,
}


@pytest.mark.parametrize("name", ZOO)
def test_the_zoo(name):
    images, loss = values(2, 3, ZOO[name], ZOO[name]), gluon.loss.SoftmaxCrossEntropyLoss()
    assert_trains_as_on_cpu(
        lambda: gluon.model_zoo.vision.get_model(name, classes=5),
        lambda network, c: loss(network(nd.array(images, c)), nd.array([1, 3], c)),
        lambda network, c: network(nd.array(images, c)),
    )


@pytest.mark.parametrize("hybridized", [False, True])
@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize("layer", [gluon.rnn.RNN, gluon.rnn.GRU, gluon.rnn.LSTM])
def test_the_fused_rnns(layer, bidirectional, hybridized):
    def build():
        network = gluon.nn.HybridSequential()
        network.add(
            gluon.nn.Embedding(9, 4), layer(6, 2, layout="NTC", bidirectional=bidirectional)
        )
        network.add(gluon.nn.Dense(9, flatten=False))
        return network

    words, loss = np.arange(21).reshape(3, 7) % 9, gluon.loss.SoftmaxCrossEntropyLoss()
    assert_trains_as_on_cpu(
        build,
        lambda network, c: loss(network(nd.array(words, c)), nd.array(words[::-1], c)),
        lambda network, c: network(nd.array(words, c)),
        hybridized=hybridized,
    )
