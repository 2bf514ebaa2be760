import numpy as np
import pytest
from scipy.special import softmax

import mxtrain
from mxtrain.networks.transformers import POSITIONS, TRANSFORMERS
from mxtrain.runtime.mxnet_import import mx
from mxtrain.settings.network import TRANSFORMER_MODELS
from tests.support.data import make_blobs
from tests.support.jobs import assert_identical, weights_of
from tests.support.transformers import WIDTH, install_tiny, reference

QUICK = {"epochs": 1, "batch_size": 4, "report": False}
STILL = QUICK | {"learning_rate": 1e-12, "recipe": "plain"}
PRETRAINED = {"use_pretrained_model": True}


def on_stock_mxnet(output, x):
    files = [str(output / "model" / file) for file in ("model-symbol.json", "model-0000.params")]
    return mx.gluon.SymbolBlock.imports(files[0], "data", files[1])(mx.nd.array(x)).asnumpy()


def test_every_listed_transformer_has_an_architecture():
    assert TRANSFORMERS.keys() == TRANSFORMER_MODELS.keys()


@pytest.mark.parametrize(
    ("name", "sides"),
    [
        ("dinov2_small", (42, 100)),
        pytest.param("vit_base_patch16", (96, 32), marks=pytest.mark.slow),
    ],
)
def test_the_exported_model_computes_what_the_publishers_does(tmp_path, monkeypatch, name, sides):
    onnxruntime = pytest.importorskip("onnxruntime")
    published = install_tiny(monkeypatch, tmp_path, name, classes=3)
    x, y = make_blobs(6, shape=(3, *sides))
    given = STILL | PRETRAINED | {"image_shape": (3, *sides), "export_onnx": True}
    mxtrain.fit(name, (x, y), output=tmp_path / "job", **given)
    session = onnxruntime.InferenceSession(str(tmp_path / "job/model/model.onnx"))
    for ours in (
        on_stock_mxnet(tmp_path / "job", x),
        mxtrain.load(tmp_path / "job/model").predict(x),
        session.run(None, {"data": x.astype(np.float32)})[0],
    ):
        np.testing.assert_allclose(ours, softmax(reference(published, x), axis=1), atol=1e-5)


def test_a_file_tells_its_network_and_our_own_model_goes_on_at_another_size(tmp_path, monkeypatch):
    published = install_tiny(monkeypatch, tmp_path, classes=3)
    file = tmp_path / "facebook/dinov2-small/model.safetensors"
    x, y = make_blobs(6, shape=(3, 70, 70))  # the published size, so that it is resized only once
    mxtrain.fit(None, (x, y), start_from=file, output=tmp_path / "a", image_shape=70, **STILL)
    x, y = make_blobs(6, shape=(3, 28, 42))
    given = STILL | {"image_shape": (3, 28, 42)}
    mxtrain.fit(None, (x, y), start_from=tmp_path / "a/model", output=tmp_path / "b", **given)
    assert weights_of(tmp_path / "b")[POSITIONS].shape == (1, WIDTH, 2, 3)
    expected = softmax(reference(published, x), axis=1)
    np.testing.assert_allclose(on_stock_mxnet(tmp_path / "b", x), expected, atol=1e-5)

    for other in ("dinov2_base", "resnet18_v1"):
        with pytest.raises(mxtrain.JobError, match="Set network=dinov2_small"):
            mxtrain.fit(other, (x, y), start_from=file, output=tmp_path / "c", **given)
    with pytest.raises(mxtrain.JobError, match="patches of 14 pixels"):
        mxtrain.fit(None, (x, y), start_from=file, output=tmp_path / "c", image_shape=8, **STILL)


def test_it_trains_every_weight_and_resumes_bit_for_bit(tmp_path, monkeypatch, caplog):
    install_tiny(monkeypatch, tmp_path)
    data = make_blobs(24, shape=(3, 28, 28))
    given = (
        QUICK
        | PRETRAINED
        | {"image_shape": 28, "recipe": "plain", "optimizer": "adam", "lr_schedule": "constant"}
    )

    def fit(folder, **more):
        return mxtrain.fit("dinov2_small", data, data, output=tmp_path / folder, **given | more)

    assert fit("whole", epochs=3).final["validation_accuracy"] > 0.9
    fit("cut", epochs=1)
    early = weights_of(tmp_path / "cut")
    fit("cut", epochs=3)
    assert "Resuming after step 6" in caplog.text
    late = weights_of(tmp_path / "cut")
    assert {name for name in late if np.array_equal(early[name], late[name])} == {
        *("input_mean", "input_scale")
    }
    assert_identical(weights_of(tmp_path / "whole"), late)
