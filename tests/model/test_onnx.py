import json

import numpy as np
import pytest

import mxtrain
from mxtrain.cli.main import main
from mxtrain.model.card import ModelCard
from mxtrain.model.input import ModelInput
from mxtrain.model.onnx_export import export_onnx
from mxtrain.networks.initialization import random_weights
from mxtrain.networks.preprocessing import IMAGENET, normalized_input
from mxtrain.networks.zoo import built_in
from mxtrain.runtime.mxnet_import import mx
from mxtrain.settings.network import NetworkSettings
from tests.inference.test_load import X, saved_module
from tests.support.data import make_blobs

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")

SMALL = {"mlp": 8, "cnn": 15, "cifar_resnet20_v1": 16, "cifar_resnet20_v2": 16}
LARGE = {
    **dict.fromkeys(("resnet18_v1", "resnet18_v2", "resnet18_v1b", "resnet50_v1b"), 32),
    **dict.fromkeys(("mobilenet0.25", "mobilenetv2_0.25", "densenet121", "vgg11_bn"), 32),
    **{"squeezenet1.0": 64, "squeezenet1.1": 64, "alexnet": 64, "inceptionv3": 80},
}


def export_built_in(name, side, file):
    shape, settings = (3, side, side), NetworkSettings(xavier_magnitude=1)
    network, (x, constants) = built_in(name, 3, shape, settings), normalized_input(IMAGENET, shape)
    network.guard_shared_convolutions()
    weights = random_weights(network, network.shapes(shape)[0], settings, 0)
    about = {"algorithm": "classify", "network": name, "classes": [*"abc"], "multi_label": False}
    card = ModelCard(inputs={"data": ModelInput(shape, "uint8")}, normalization=IMAGENET, **about)
    return export_onnx(file, network.symbol(data=x).tojson(), weights | constants, card)


@pytest.mark.parametrize(
    ("name", "side"),
    [*SMALL.items(), *(pytest.param(*pair, marks=pytest.mark.slow) for pair in LARGE.items())],
)
def test_each_family_of_networks_exports(tmp_path, name, side):
    assert export_built_in(name, side, tmp_path / "model.onnx") < 1e-4


def test_a_model_folder_exports_with_one_input_and_its_class_names(tmp_path):
    (x, y), names = make_blobs(20, shape=(3, 6, 6)), ["ant", "bée", "cat"]
    mxtrain.fit("mlp", (x, np.array(names)[y]), output=tmp_path, epochs=1, report=False)
    file = tmp_path / "net.onnx"
    assert main(["export", str(tmp_path), str(file)]) == 0
    onnx.checker.check_model(model := onnx.load(file))
    assert [each.name for each in model.graph.input] == ["data"]
    session = onnxruntime.InferenceSession(str(file))
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == names
    (found,) = session.run(None, {"data": x.astype(np.float32)})
    np.testing.assert_allclose(found, mxtrain.load(tmp_path).predict(x), atol=1e-5)
    assert main(["export", str(tmp_path), str(tmp_path / "model/model.json")]) == 1


def test_a_bare_module_exports(tmp_path):
    stock, file = saved_module(tmp_path / "net", mx.sym.SoftmaxOutput), tmp_path / "net.onnx"
    assert main(["export", str(tmp_path), str(file), "--input-shape=4"]) == 0
    (found,) = onnxruntime.InferenceSession(str(file)).run(None, {"data": X})
    np.testing.assert_allclose(found, stock(X), atol=1e-5)
