"""The inputs, outputs and axes of an ONNX file, and what is said when there can be none."""

import numpy as np
import pytest

import mxtrain
from mxtrain.job.errors import UserError
from mxtrain.model.input import Normalization
from mxtrain.runtime.mxnet_import import mx
from tests.model.onnx_helpers import Exported, card_for, onnxruntime, values, weights_for

pytest.importorskip("onnx")
from mxtrain.model.onnx.graph import Graph
from mxtrain.model.onnx.operators import CONVERTERS
from mxtrain.model.onnx.probes import draw

sym, DATA = mx.sym, mx.sym.var("data")


def conv(x, name, **options):
    return sym.Convolution(x, num_filter=4, kernel=(3, 3), pad=(1, 1), name=name, **options)


def text_model():
    words, length = sym.var("words"), sym.var("length")
    steps = sym.Embedding(words, input_dim=20, output_dim=4, name="table").swapaxes(0, 1)
    states = mx.gluon.rnn.GRU(3, input_size=4)(steps)
    return sym.SequenceLast(states, length, use_sequence_length=True)


def test_inputs_and_outputs_have_the_cards_names_order_and_types(tmp_path):
    user, item, price = map(sym.var, ("user", "item", "price"))
    users, items = (sym.Embedding(x, input_dim=9, output_dim=4) for x in (user, item))
    score = (users * items).sum(1) * price
    symbol = sym.Group([score, users, sym.argmax(items, 1).astype("int32"), score])
    inputs = {"price": values(4), "item": np.int64([8, 0, 3, 1]), "user": np.int32([1, 1, 2, 8])}
    exported = Exported(tmp_path, symbol, inputs, outputs=("score", "taste", "best", "again"))
    assert [*exported.inputs.items()] == [(name, ["batch"]) for name in inputs]
    assert [*exported.outputs] == ["score", "taste", "best", "again"]
    assert exported.outputs["taste"] == ["batch", 4]
    exported.assert_matches(inputs)


def test_outputs_without_names_have_the_symbols(tmp_path):
    halves = sym.split(DATA, 2, name="half")
    exported = Exported(tmp_path, sym.Group([halves[1], halves[0], DATA]), {"data": values(1, 4)})
    assert [*exported.outputs] == ["half_output1", "half_output0", "data"]
    exported.assert_matches({"data": values(2, 4)})


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_a_text_may_have_any_length(tmp_path, dtype):
    inputs = {"words": np.zeros((1, 8), dtype), "length": np.ones(1, "float32")}
    exported = Exported(tmp_path, text_model(), inputs)
    assert exported.inputs == {"words": ["batch", "words_1"], "length": ["batch"]}
    words = np.arange(26).reshape(2, 13).astype(dtype)  # the last few are unknown
    exported.assert_matches({"words": words, "length": np.float32([4, 13])})


def test_probes_are_valid_ids_and_lengths_that_hide_something():
    masked = sym.broadcast_lesser(sym.arange(6).reshape((1, 6)), sym.var("count").reshape((-1, 1)))
    symbol = sym.Group([text_model(), masked])
    inputs = {"words": values(200, 8), "length": values(200), "count": values(200)}
    graph = Graph(symbol.tojson(), weights_for(symbol, inputs), card_for(inputs))
    probe = draw(graph, {name: x.shape for name, x in inputs.items()})
    found = {name: set(x.flat) for name, x in probe.items()}
    assert found == {"words": {*range(20)}, "length": {*range(1, 8)}, "count": {*range(1, 6)}}


def test_a_u_net_takes_images_of_other_sizes_with_their_channels_last(tmp_path):
    top = conv(DATA.transpose((0, 3, 1, 2)) / 255, "top")
    low = conv(sym.Pooling(top, kernel=(2, 2), stride=(2, 2)), "low")
    up = sym.Deconvolution(low, num_filter=4, kernel=(2, 2), stride=(2, 2), name="up")
    symbol = sym.softmax(conv(sym.concat(top, up), "mask"), axis=1, name="classes")
    scaling = Normalization((120, 110, 100), (60, 60, 60))
    exported = Exported(tmp_path, symbol, {"data": values(1, 8, 8, 3)}, normalization=scaling)
    assert exported.inputs == {"data": ["batch", "data_1", "data_2", 3]}
    assert exported.outputs == {"classes_output": ["batch", 4, "data_1", "data_2"]}
    exported.assert_matches({"data": values(2, 14, 22, 3) * 100})


def test_a_convolution_with_its_channels_last_which_mxnet_has_only_for_gpus(tmp_path):
    x, weights = values(2, 6, 5, 3), {"c_weight": values(4, 3, 3, 3), "c_bias": values(4)}
    exported = Exported(tmp_path, conv(DATA, "c", layout="NHWC"), {"data": x}, weights)
    turned = [mx.nd.array(each.transpose(0, 3, 1, 2)) for each in (x, weights["c_weight"])]
    options = {"num_filter": 4, "kernel": (3, 3), "pad": (1, 1)}
    expected = mx.nd.Convolution(*turned, mx.nd.array(weights["c_bias"]), **options).asnumpy()
    (found,) = exported.session.run(None, {"data": x})
    np.testing.assert_allclose(found, expected.transpose(0, 2, 3, 1), atol=1e-5)


def test_a_face_network_with_prelu_and_a_fixed_gamma(tmp_path):
    features = sym.LeakyReLU(conv(DATA, "conv"), act_type="prelu")
    symbol = sym.BatchNorm(sym.FullyConnected(features, num_hidden=8), fix_gamma=True)
    exported = Exported(tmp_path, symbol, {"data": values(1, 3, 4, 4)})
    assert exported.inputs == {"data": ["batch", 3, 4, 4]}
    exported.assert_matches({"data": values(2, 3, 4, 4)})


@pytest.mark.parametrize(
    "head",
    [
        # With four axes, MKL-DNN's kernel departs from MXNet's own and takes only the last.
        lambda x: sym.SoftmaxOutput(x.reshape((0, 0, -1))),
        *(sym.LogisticRegressionOutput, sym.LinearRegressionOutput),
        *(sym.MAERegressionOutput, sym.MakeLoss, sym.make_loss),
        lambda x: sym.SoftmaxOutput(x, multi_output=True),
        lambda x: sym.SoftmaxOutput(x, preserve_shape=True),
    ],
)
def test_a_loss_head_exports_as_it_is_loaded(tmp_path, head):
    inputs, scores = {"data": values(2, 3, 4, 5)}, conv(DATA, "c")
    weights = {name: mx.nd.array(x) for name, x in weights_for(scores, inputs).items()}
    mx.model.save_checkpoint(str(tmp_path / "net"), 0, symbol := head(scores), weights, {})
    mxtrain.load(tmp_path, input_shape=(3, 4, 5)).export_onnx(file := tmp_path / "net.onnx")
    executor = symbol.simple_bind(mx.cpu(), data=(2, 3, 4, 5))
    (expected,) = executor.forward(**inputs, **weights)
    (found,) = onnxruntime.InferenceSession(str(file)).run(None, inputs)
    np.testing.assert_allclose(found, expected.asnumpy(), atol=1e-5)


@pytest.mark.parametrize("shape", [(1, 6), (1, -1)], ids=["fails", "makes one sample of them"])
def test_a_graph_that_takes_no_batch_has_a_fixed_one(tmp_path, caplog, shape):
    symbol = sym.sum(DATA.reshape(shape), axis=1)
    exported = Exported(tmp_path, symbol, {"data": values(1, 6)})
    assert exported.inputs["data"][0] == 1
    assert not caplog.text
    exported.assert_matches({"data": values(1, 6)})


def test_an_axis_is_fixed_if_the_export_is_wrong_at_another_size(tmp_path, caplog, monkeypatch):
    monkeypatch.setitem(CONVERTERS, "mean", lambda n: n.Div(n.ReduceSum(n.x, [1]), 6.0))
    symbol = sym.mean(DATA, axis=1, keepdims=True, name="average")
    assert Exported(tmp_path, symbol, {"data": values(1, 6)}).inputs == {"data": ["batch", 6]}
    assert "data_1 is fixed at 6: at 3, the operator mean (node average) gives" in caplog.text


def test_scores_that_are_all_but_equal_may_come_in_another_order(tmp_path, monkeypatch):
    monkeypatch.setitem(CONVERTERS, "ones_like", lambda n: n.Add(n.Mul(n.x, 1e-6), 1.0))
    Exported(tmp_path, sym.argsort(sym.ones_like(DATA)), {"data": values(1, 9)})


def test_wrong_scores_do_not_hide_among_large_coordinates(tmp_path, monkeypatch):
    monkeypatch.setitem(CONVERTERS, "sigmoid", lambda n: n.Add(n.Sigmoid(n.x), 0.1))
    rows = sym.concat(DATA * 0, sym.sigmoid(DATA), sym.tile(DATA * 1000, (1, 1, 4)), dim=2)
    with pytest.raises(UserError, match="cannot be exported"):
        Exported(tmp_path, sym.contrib.box_nms(rows), {"data": values(1, 20, 1)})


def refusal(folder, middle):
    symbol = sym.FullyConnected(sym.tanh(middle(sym.tanh(conv(DATA, "c")))), num_hidden=2)
    with pytest.raises(UserError) as caught:
        Exported(folder, symbol, {"data": values(1, 3, 4, 4)})
    assert not [*folder.iterdir()]
    assert "export_onnx" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    ("middle", "words"),
    [
        (
            lambda x: sym.erfinv(x / 2, name="odd"),
            "erfinv (node odd) has no ONNX equivalent. Replace",
        ),
        (lambda x: sym.Dropout(x, mode="always", name="odd"), "with these settings (mode=always)"),
        (lambda x: x + sym.random.uniform_like(x, name="odd"), "_uniform_like (node odd) gives"),
        (lambda x: sym.sqrt(-abs(x) - 1), "all NaN in MXNet"),
    ],
)
def test_a_refusal_says_why(tmp_path, middle, words):
    assert words in refusal(tmp_path, middle)


def test_a_setting_that_mxnet_runs_only_on_gpus_is_named(tmp_path):
    symbol = mx.gluon.rnn.LSTM(4, input_size=3, projection_size=2)(DATA)
    with pytest.raises(UserError, match=r"operator RNN .*\(projection_size=2\)"):
        Exported(tmp_path, symbol, {"data": values(1, 5, 3)})


def test_a_shape_that_the_graph_does_not_take_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"MXNet cannot run it.*Check the inputs' shapes"):
        Exported(tmp_path, DATA.reshape((1, 7)), {"data": values(1, 5)}, {})


@pytest.mark.parametrize(
    ("converter", "words"),
    [
        (lambda n: n.Cos(n.x), "gives different results in onnxruntime than in MXNet (off by"),
        (
            lambda n: n.Flatten(n.Sin(n.x)),
            "gives different results in onnxruntime than in MXNet (a different shape",
        ),
        (lambda n: n.Add(n.x, 1), "fails in onnxruntime: "),
        (lambda n: n.Gather(n.x, [7]), "fails in onnxruntime: 'indices element out of data bounds"),
    ],
)
def test_the_first_node_that_goes_wrong_is_named(tmp_path, monkeypatch, converter, words):
    monkeypatch.setitem(CONVERTERS, "sin", converter)
    message = refusal(tmp_path, lambda x: sym.sin(sym.sin(x, name="first") + x, name="second"))
    assert f"the operator sin (node first) {words}" in message
