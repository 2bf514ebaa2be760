"""Gluon's model zoo and its fused RNNs need no fallback, and match real MXNet."""

import numpy as np
import pytest

from mxtrain.runtime.mxnet_import import mx
from tests.gpu.helpers import values
from tests.gpu.models import assert_trains_as_on_cpu

pytestmark = [pytest.mark.torch, pytest.mark.usefixtures("no_fallback")]
gluon = mx.gluon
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

    def loss_of(network, array):
        # Or MKL-DNN would skip the statistics of a BatchNorm on the images, which a GPU updates.
        (batch := array(images)).attach_grad()
        return loss(network(batch), array([1, 3]))

    assert_trains_as_on_cpu(
        lambda: gluon.model_zoo.vision.get_model(name, classes=5),
        loss_of,
        lambda network, array: network(array(images)),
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
        lambda network, array: loss(network(array(words)), array(words[::-1])),
        lambda network, array: network(array(words)),
        hybridized=hybridized,
    )
