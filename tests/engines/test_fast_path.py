"""Models take a shortcut on a CPU only where it pays, and only if it gives MXNet's answers."""

import gc
import importlib.util
import os
import signal

import numpy as np
import pytest

import mxtrain
from mxtrain.engines import fast_path
from mxtrain.engines.protocol import Shortcut
from mxtrain.runtime.mxnet_import import mx

pytest.importorskip("onnxruntime")

from mxtrain.model.onnx.operators import CONVERTERS
from tests.model.onnx_helpers import values, weights_for
from tests.serving.helpers import Server

X, PLENTY = mx.sym.var("data"), 10**12
IMAGES = values(5, 3, 8, 8)


def convolutional(x=X):
    x = mx.sym.Convolution(x, kernel=(3, 3), num_filter=4, name="conv")
    x = mx.sym.Activation(mx.sym.BatchNorm(x, fix_gamma=False, name="norm"), "relu")
    return mx.sym.FullyConnected(x, num_hidden=3, name="dense")


@pytest.fixture
def load(tmp_path):
    """Gives the model, and a function that runs stock MXNet without fusion."""

    def load(symbol, sample=IMAGES, weights=None, samples=PLENTY, **options):
        weights = weights_for(symbol, {"data": sample}) | (weights or {})
        arrays = {name: mx.nd.array(array) for name, array in weights.items()}
        mx.model.save_checkpoint(str(tmp_path / "model"), 0, symbol, arrays, {})
        model = mxtrain.load(tmp_path, input_shape=sample.shape[1:], **options)
        model.expect(samples)

        def stock(x):
            given = {n: mx.nd.array(a, mx.cpu(1)) for n, a in (weights | {"data": x}).items()}
            executor = symbol.bind(mx.cpu(1), given, aux_states=given, grad_req="null")
            return executor.forward()[0].asnumpy()

        return model, stock

    return load


def assert_matches(model, stock, x=IMAGES):
    np.testing.assert_allclose(model.predict(x), stock(x), rtol=1e-4, atol=1e-5)


def test_a_busy_model_runs_on_onnx_runtime_with_mxnets_answers(load, caplog, monkeypatch):
    model, stock = load(convolutional().softmax())
    expected = stock(IMAGES)
    monkeypatch.setattr(mx.sym.Symbol, "bind", None)
    monkeypatch.setattr(mx.nd, "CachedOp", None)
    for rows in (1, 3, 5):
        np.testing.assert_allclose(model.predict(IMAGES[:rows]), expected[:rows], atol=1e-5)
    assert caplog.text.count("The model runs on") == 1 and "runs on ONNX Runtime" in caplog.text


def test_a_shortcut_waits_for_enough_work(load, monkeypatch):
    monkeypatch.setattr(fast_path, "_MULTIPLICATIONS_PER_WEIGHT", 0)
    for_one = 6 * 6 * 4 * 27 + 3 * 144
    monkeypatch.setattr(fast_path, "_LEAST_MULTIPLICATIONS", 50 * for_one)
    model, stock = load(convolutional(), samples=0)
    for _ in range(9):
        assert_matches(model, stock)
    assert model.shortcut is None
    assert_matches(model, stock)
    assert model.shortcut is Shortcut.ONNX_RUNTIME


def test_a_tiny_model_is_left_alone(load, caplog):
    model, _ = load(convolutional(), samples=1_000_000)
    assert model.shortcut is None and "The model runs on" not in caplog.text


def test_large_samples_run_a_few_at_a_time(load, monkeypatch):
    monkeypatch.setattr(fast_path, "_CACHED_VALUES", 2 * 144)
    model, stock = load(convolutional())
    assert model.shortcut is Shortcut.ONNX_RUNTIME
    assert_matches(model, stock)


@pytest.mark.parametrize("last", ["softrelu", "sigmoid"])
def test_engine_mxnet_means_mxnet_with_its_layers_fused(load, monkeypatch, last):
    model, stock = load(mx.sym.Activation(convolutional(), last), engine="mxnet")
    bound, bind = [], mx.sym.Symbol.bind
    monkeypatch.setattr(
        mx.sym.Symbol, "bind", lambda s, *a, **k: bound.append(s.tojson()) or bind(s, *a, **k)
    )
    assert_matches(model, stock)
    assert model.shortcut is Shortcut.FUSED and "_sg_mkldnn_conv" in bound[0]


@pytest.mark.parametrize(
    ("symbol", "reason"),
    [
        (convolutional(mx.sym.gammaln(X.abs() + 1)), "gammaln (node gammaln"),
        (convolutional().argsort(), "could break ties"),
    ],
)
def test_what_onnx_runtime_cannot_do_alike_stays_on_mxnet(load, caplog, symbol, reason):
    model, stock = load(symbol)
    assert model.shortcut is Shortcut.FUSED and reason in caplog.text
    assert_matches(model, stock)


def test_without_onnx_a_model_stays_on_mxnet(load, caplog, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda n: None if n == "onnx" else find(n))
    model, stock = load(convolutional())
    assert model.shortcut is Shortcut.FUSED and "is not installed" in caplog.text
    assert_matches(model, stock)


@pytest.mark.parametrize("bias", [[0, 0, 0], [90, 0, 0]], ids=["unsure", "sure of its class"])
def test_an_export_that_is_slightly_wrong_is_not_used(load, caplog, monkeypatch, bias):
    monkeypatch.setitem(CONVERTERS, "Activation", lambda n: n.LeakyRelu(n.x, alpha=0.02))
    model, stock = load(convolutional().softmax(), weights={"dense_bias": np.float32(bias)})
    assert model.shortcut is Shortcut.FUSED
    assert "Cannot use ONNX Runtime: its outputs differ from plain MXNet's by" in caplog.text
    assert_matches(model, stock)


def test_a_fusion_that_mxnet_gets_wrong_is_not_used(load, caplog):
    """MXNet 1.9.1 folds a BatchNorm into a convolution's filters, whatever its axis."""
    x = mx.sym.Convolution(X, kernel=(3, 3), num_filter=6, name="conv")
    model, stock = load(mx.sym.BatchNorm(x, axis=2, name="norm"), engine="mxnet")
    assert model.shortcut is None
    assert "runs on plain MXNet. Cannot use MXNet with fused" in caplog.text
    assert_matches(model, stock)


def test_a_model_too_large_for_a_second_copy_stays_as_it_is(load, caplog, monkeypatch):
    monkeypatch.setattr(fast_path, "half_the_memory", lambda: 4000)
    model, stock = load(convolutional())
    assert model.shortcut is None and "too little memory" in caplog.text
    assert_matches(model, stock)


@pytest.mark.parametrize(
    ("symbol", "x"),
    [
        (convolutional((X + 9).log()), IMAGES * 9),  # MXNet's activation turns NaN into 0
        ((convolutional() + 30).sqrt().max(axis=1), IMAGES * 50),
        (convolutional().softmax(), np.clip(IMAGES, -3, 3) * 1e38),
    ],
)
def test_nan_and_overflow_give_what_they_do_on_mxnet(load, symbol, x):
    model, stock = load(symbol)
    assert model.shortcut is Shortcut.ONNX_RUNTIME
    assert_matches(model, stock, x)


def test_a_rare_class_keeps_the_digits_of_its_probability(load):
    model, stock = load(convolutional().sigmoid(), weights={"dense_bias": np.float32([0, -25, -9])})
    assert model.shortcut is Shortcut.ONNX_RUNTIME
    np.testing.assert_allclose(model.predict(IMAGES), stock(IMAGES), rtol=1e-4)


def test_padding_and_unknown_ids_are_treated_as_on_mxnet(load):
    x = mx.sym.Embedding(X, input_dim=9, output_dim=4, name="table")
    ids = np.float32([[0, 8, -1], [3, -1, -1]])
    model, stock = load(mx.sym.FullyConnected(x, num_hidden=2, name="dense"), ids)
    assert model.shortcut is Shortcut.ONNX_RUNTIME
    assert_matches(model, stock, ids)
    with pytest.raises(mxtrain.JobError, match="9"):
        model.predict(ids + 1)


def test_another_shape_still_runs(load):
    model, stock = load(mx.sym.Convolution(X, kernel=(3, 3), num_filter=4, name="conv"))
    assert model.shortcut is Shortcut.ONNX_RUNTIME
    assert_matches(model, stock, values(2, 3, 5, 11))


def test_predict_knows_beforehand_how_many_samples_come(load, monkeypatch):
    monkeypatch.setattr(fast_path.FastPath, "_break_even", 100)
    model, stock = load(convolutional(), samples=0, batch_size=8)
    assert_matches(model, stock, values(60, 3, 8, 8))
    assert model.shortcut is None  # they were not counted twice
    expected = stock(many := values(40, 3, 8, 8))
    monkeypatch.setattr(mx.sym.Symbol, "bind", None)
    np.testing.assert_allclose(model.predict(many), expected, rtol=1e-4, atol=1e-5)
    assert model.shortcut is Shortcut.ONNX_RUNTIME


@pytest.mark.slow
def test_a_forked_child_can_use_a_model_and_let_go_of_it(load, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    model, _ = load(convolutional())
    expected = model.predict(IMAGES)
    gc.collect()  # so that the child frees nothing of other tests
    if not (child := os.fork()):
        code = 1
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(30)
            is_equal = np.array_equal(model.predict(IMAGES), expected)
            del model
            gc.collect()
            code = 0 if is_equal else 2
        finally:
            os._exit(code)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.slow
def test_an_endpoint_takes_its_shortcut_before_the_first_request(tmp_path):
    x = mx.sym.Activation(mx.sym.FullyConnected(X, num_hidden=200, name="hidden"), "relu")
    symbol, rows = mx.sym.FullyConnected(x, num_hidden=3, name="dense"), values(3, 300)
    w = weights_for(symbol, {"data": rows})
    arrays = {name: mx.nd.array(array) for name, array in w.items()}
    mx.model.save_checkpoint(str(tmp_path / "model"), 0, symbol, arrays, {})
    (tmp_path / "model-shapes.json").write_text('[{"name": "data", "shape": [1, 300]}]')
    hidden = np.maximum(rows @ w["hidden_weight"].T + w["hidden_bias"], 0)
    with Server(tmp_path) as server:
        assert "The model runs on ONNX Runtime" in server.log
        found = server.invoke(rows).json
    np.testing.assert_allclose(found, hidden @ w["dense_weight"].T + w["dense_bias"], atol=1e-3)
