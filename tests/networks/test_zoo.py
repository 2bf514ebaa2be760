import math

import numpy as np
import pytest

import mxtrain
from mxtrain.job.errors import UserError
from mxtrain.networks.initialization import random_weights
from mxtrain.networks.zoo import built_in
from mxtrain.runtime.mxnet_import import mx
from mxtrain.settings.network import NETWORKS, NetworkSettings
from tests.support.data import make_blobs

# From torchvision's model table, and from He et al. (2016) to the nearest ten thousand.
WEIGHT_COUNTS = {
    "resnet18_v1b": 11_689_512,
    "resnet50_v1b": 25_557_032,
    "resnet152_v1b": 60_192_808,
}
SMALL_COUNTS = {"cifar_resnet20_v1": 27, "cifar_resnet56_v2": 86, "cifar_resnet110_v1": 173}
# The quick suite builds the smallest network of each family.
QUICK = {
    *("mlp", "table_mlp", "cnn", "cifar_resnet20_v1", "cifar_resnet20_v2", "dinov2_small"),
    *("resnet18_v1", "resnet18_v2", "resnet18_v1b", "resnet50_v1b", "alexnet", "vgg11"),
    *("squeezenet1.1", "mobilenet0.25", "mobilenetv2_0.25", "densenet121", "inceptionv3"),
}


def weight_count(name, classes, shape):
    network = built_in(name, classes, shape, NetworkSettings())
    shapes, output = network.shapes(shape)
    assert output == (classes,)
    assert len(set(network.symbol.list_inputs())) == len(network.symbol.list_inputs())
    return sum(math.prod(shapes[name]) for name in network.symbol.list_arguments()[1:])


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in NETWORKS],
)
def test_every_listed_network_builds(name):
    if name in SMALL_COUNTS:
        assert round(weight_count(name, 10, (3, 32, 32)), -4) == SMALL_COUNTS[name] * 10_000
    else:
        count = weight_count(name, 1000, (160,) if name == "table_mlp" else (3, 160, 160))
        assert count == WEIGHT_COUNTS.get(name, count)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["resnet18_v2", "squeezenet1.1", "mobilenetv2_0.25", "cifar_resnet20_v2"]
)
def test_zoo_networks_train_and_load_in_gluon(tmp_path, name):
    x, y = make_blobs(6, shape=(3, 33, 33))
    result = mxtrain.fit(name, (x, y), (x, y), output=tmp_path, epochs=1, batch_size=6, lr=0.001)
    files = [str(tmp_path / "model" / file) for file in ("model-symbol.json", "model-0000.params")]
    probabilities = mx.gluon.SymbolBlock.imports(files[0], "data", files[1])(
        mx.nd.array(x)
    ).asnumpy()
    loss = -np.log(probabilities[np.arange(6), y]).mean()
    assert loss == pytest.approx(result.final["validation_loss"], rel=1e-3)


def test_images_too_small_for_a_network_are_explained():
    with pytest.raises(UserError, match=r"alexnet.*\(1, 8, 8\)"):
        built_in("alexnet", 3, (1, 8, 8), NetworkSettings()).shapes((1, 8, 8))


@pytest.mark.parametrize(
    ("given", "std"),
    [
        ({}, (2 / 400) ** 0.5),
        (
            {"xavier_type": "uniform", "xavier_factor": "avg", "xavier_magnitude": 6},
            (2 / 250) ** 0.5,
        ),
        ({"initializer": "msra", "xavier_factor": "out"}, (2 / 100) ** 0.5),
        ({"initializer": "normal", "normal_std": 0.3}, 0.3),
    ],
)
def test_initialisers(given, std):
    settings = NetworkSettings(hidden_units=(100,), **given)
    network = built_in("mlp", 3, (400,), settings)
    weights = random_weights(network, network.shapes((400,))[0], settings, seed=1)
    assert weights["fc1_weight"].std() == pytest.approx(std, rel=0.02)
    assert not weights["fc1_bias"].any()
