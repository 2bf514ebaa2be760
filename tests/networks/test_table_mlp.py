"""The members of an ensemble train separately, and predict together."""

import numpy as np

from mxtrain.networks.ensemble import for_each_member, members_apart
from mxtrain.networks.zoo import built_in
from mxtrain.runtime.mxnet_import import mx
from mxtrain.settings.network import NetworkSettings


def test_the_loss_is_the_mean_of_the_members_losses():
    settings = NetworkSettings(hidden_units=(6, 5), embedded_features=2, ensemble_size=3)
    network, random = built_in("table_mlp", 2, (4,), settings), np.random.default_rng(0)
    shapes = network.shapes((4,))[0] | {"data": (7, 4), "target": (7, 2)}
    arrays = {name: mx.nd.array(random.normal(size=shape)) for name, shape in shapes.items()}

    def run(symbol):
        return [output.asnumpy() for output in symbol.bind(mx.cpu(), arrays).forward()]

    apart, count = members_apart(network)
    each = run(apart)[0].reshape(3, 7, 2)
    outputs = mx.sym.Group([mx.sym.square(apart - mx.sym.var("target")), apart])
    loss, scores = run(for_each_member(outputs, ["target"], count))
    assert each.std(axis=0).min() > 0
    np.testing.assert_allclose(loss, ((each - arrays["target"].asnumpy()) ** 2).mean(0), rtol=1e-4)
    for mean in (scores, run(network.symbol)[0]):
        np.testing.assert_allclose(mean, each.mean(axis=0), rtol=1e-4, atol=1e-4)
