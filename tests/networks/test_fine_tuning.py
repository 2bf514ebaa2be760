import functools
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import mxtrain
from mxtrain.job.errors import UserError
from mxtrain.runtime.mxnet_import import mx
from tests.support.data import make_blobs
from tests.support.jobs import assert_identical, weights_of
from tests.support.timm import write_timm_weights

PAIR = make_blobs(12)
COLOUR = make_blobs(4, classes=2, shape=(3, 32, 32))
STILL = {"epochs": 1, "learning_rate": 0, "batch_size": 4}
fit = functools.partial(mxtrain.fit, report=False)


def folders(root, names):
    x, y = make_blobs(4 * len(names), classes=len(names))
    for index, (image, label) in enumerate(zip(x, y, strict=True)):
        (root / names[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image[0]).save(root / names[label] / f"{index}.png")
    return root


def predict(output, x):
    files = [str(output / "model" / name) for name in ("model-symbol.json", "model-0000.params")]
    return mx.gluon.SymbolBlock.imports(files[0], "data", files[1])(mx.nd.array(x)).asnumpy()


def save_pair(folder, epochs=(3, 12)):
    hidden = mx.sym.relu(mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=5, name="body"))
    symbol = mx.sym.SoftmaxOutput(mx.sym.FullyConnected(hidden, num_hidden=7, name="top"))
    shapes = {"body_weight": (5, 64), "body_bias": (5,), "top_weight": (7, 5), "top_bias": (7,)}
    folder.mkdir()
    for epoch in epochs:
        arrays = {name: mx.nd.full(shape, epoch / 2**16) for name, shape in shapes.items()}
        mx.model.save_checkpoint(str(folder / "net"), epoch, symbol, arrays, {})
    return folder


def test_added_classes_keep_the_known_ones_from_a_model_archive(tmp_path):
    old = fit("cnn", folders(tmp_path / "two", ["cat", "dog"]), output=tmp_path / "a", epochs=2)
    (tmp_path / "channel").mkdir()
    with tarfile.open(tmp_path / "channel/model.tar.gz", "w:gz") as archive:
        archive.add(old.model_dir, ".")
    three = folders(tmp_path / "three", ["ant", "cat", "dog"])
    new = fit(None, three, output=tmp_path / "b", start_from=tmp_path / "channel", **STILL)
    assert np.array_equal(new.weights["head_weight"][1:], old.weights["head_weight"])
    assert np.array_equal(new.weights["conv1_weight"], old.weights["conv1_weight"])
    assert new.weights["head_weight"][0].any()


def test_an_earlier_model_keeps_its_scaling_and_a_frozen_one_its_statistics(tmp_path):
    old = fit("cnn", COLOUR, output=tmp_path / "a", epochs=2, lr=0.001)
    darker = (COLOUR[0] // 2, COLOUR[1])
    options = {"start_from": old.model_dir, "freeze_backbone": True}
    fit(None, darker, output=tmp_path / "b", **options, **STILL)
    np.testing.assert_allclose(
        predict(tmp_path / "b", COLOUR[0]), predict(tmp_path / "a", COLOUR[0]), atol=1e-6
    )
    new = fit(None, darker, output=tmp_path / "c", **options, epochs=1, cpu_contexts=3)
    changed = {name for name, array in new.weights.items() if (array != old.weights[name]).any()}
    assert changed == {"head_weight", "head_bias"}
    thawed = fit(None, darker, output=tmp_path / "d", start_from=new.model_dir, epochs=1)
    assert (thawed.weights["bn1_moving_mean"] != new.weights["bn1_moving_mean"]).any()
    with pytest.raises(UserError, match="would overwrite"):
        fit(None, darker, output=tmp_path / "c", start_from=new.model_dir)


def test_a_model_of_format_1_opens(tmp_path):
    fixture = Path(__file__).parents[1] / "fixtures/format-1"
    result = fit(None, fixture / "data.npz", output=tmp_path, start_from=fixture / "model", **STILL)
    assert_identical(result.weights, weights_of(fixture))


@pytest.mark.parametrize(("given", "epoch"), [({}, 12), ({"load_epoch": 3}, 3)])
def test_a_symbol_and_params_pair(tmp_path, given, epoch):
    pair = save_pair(tmp_path / "pair")
    (pair / "._net-0099.params").write_bytes(b"left by macOS")
    result = fit(None, PAIR, output=tmp_path / "job", start_from=pair, **given, **STILL)
    assert (result.weights["body_weight"] == epoch / 2**16).all()
    assert result.weights["top_weight"].shape == (3, 5)


def test_a_new_head_trains_at_ten_times_the_rate(tmp_path):
    pair = save_pair(tmp_path / "pair")

    def after_one_step(name, **given):
        options = {"start_from": pair, "epochs": 1, "lr": 1e-3, **given}
        return fit(None, (PAIR[0][:7], PAIR[1][:7]), output=tmp_path / name, **options).weights

    default, plain = after_one_step("a"), after_one_step("b", head_lr_mult=1)
    np.testing.assert_allclose(default["top_bias"], 10 * plain["top_bias"], rtol=1e-5)
    assert plain["top_bias"].any()
    assert np.array_equal(default["body_weight"], plain["body_weight"])


@pytest.mark.parametrize("form", ["save_parameters", "prefixed", "export"])
def test_gluon_params(tmp_path, form):
    block = mx.gluon.model_zoo.vision.get_model("mobilenet0.25", classes=2)
    block.initialize(mx.init.Xavier(magnitude=6))
    block.hybridize()
    scaled = (COLOUR[0] / 255 - np.reshape([0.485, 0.456, 0.406], (3, 1, 1))) / np.reshape(
        [0.229, 0.224, 0.225], (3, 1, 1)
    )
    expected = block(mx.nd.array(scaled)).softmax().asnumpy()
    (channel := tmp_path / "channel").mkdir()
    save = {"save_parameters": block.save_parameters, "prefixed": block.collect_params().save}
    save.get(form, lambda _: block.export(str(channel / "net")))(str(channel / "net.params"))
    network = None if form == "export" else "mobilenet0.25"
    options = {"start_from": channel, "freeze_backbone": True, "image_shape": "3,32,32"}
    fit(network, COLOUR, output=tmp_path / "job", **options, **STILL)
    np.testing.assert_allclose(predict(tmp_path / "job", COLOUR[0]), expected, atol=1e-5)


@pytest.mark.slow
def test_timm_weights_give_one_function_in_both_resnet_forms(tmp_path):
    file = write_timm_weights(tmp_path / "model.safetensors", classes=2)
    options = {"start_from": file, "freeze_backbone": True, "image_shape": "3,32,32", **STILL}
    for name in ("resnet18_v1", "resnet18_v1b"):
        fit(name, COLOUR, output=tmp_path / name, **options)
    outputs = [predict(tmp_path / name, COLOUR[0]) for name in ("resnet18_v1", "resnet18_v1b")]
    np.testing.assert_allclose(*outputs, atol=1e-5)
    assert outputs[0].min() > 1e-4
    with pytest.raises(UserError, match="use resnet50_v1b"):
        fit("resnet50_v1", COLOUR, output=tmp_path / "wrong", **options)


def test_weights_that_do_not_fit_are_listed(tmp_path, caplog):
    old = fit("mlp", PAIR, output=tmp_path / "a", hidden_units="6,5", epochs=1)
    options = {
        "start_from": old.model_dir,
        "hidden_units": "6,4",
        "output": tmp_path / "b",
        **STILL,
    }
    with pytest.raises(
        UserError, match=r"allow_missing_weights.*fc2_weight \(\(5, 6\) instead of \(4, 6\)"
    ):
        fit("mlp", PAIR, **options)
    caplog.clear()
    new = fit("mlp", PAIR, allow_missing_weights=True, **options)
    assert "fc2_bias" in caplog.text
    assert np.array_equal(new.weights["fc1_weight"], old.weights["fc1_weight"])


@pytest.mark.parametrize(
    ("harm", "given", "message"),
    [
        (lambda f: f.write_bytes(f.read_bytes()[:99]), {}, "net-0012.params is truncated"),
        (lambda f: None, {"load_epoch": 5}, "load_epoch=5.*net-0003.params, net-0012.params"),
        (lambda f: f.with_name("net-symbol.json").unlink(), {}, "Set `network`"),
        (lambda f: shutil.copy(f, f.with_name("other.params")), {}, "one set of weights"),
    ],
)
def test_a_bad_model_channel_is_explained(tmp_path, harm, given, message):
    harm(save_pair(tmp_path / "pair") / "net-0012.params")
    with pytest.raises(UserError, match=message):
        fit(None, PAIR, output=tmp_path / "job", start_from=tmp_path / "pair", **given)


def test_without_a_network_the_error_points_to_the_channel(tmp_path, blobs):
    # conftest.py points the hub at a closed local port.
    with pytest.raises(UserError, match=r"http://127\.0\.0\.1.* in a channel named `model`"):
        fit(None, blobs, output=tmp_path, use_pretrained_model=True)
