"""float16 layers cannot run on a CPU, so the rewrite and the scaler are checked apart."""

import functools

import numpy as np
import pytest

from mxtrain.engines.mxnet import precision, trainer
from mxtrain.engines.mxnet.exchange import open_exchange
from mxtrain.engines.mxnet.precision import LossScaler, in_half_precision
from mxtrain.engines.protocol import Graph, Input, Multipliers, Step, UpdateRule
from mxtrain.job.communicator import SingleHost
from mxtrain.networks.resnets import small_resnet
from mxtrain.runtime.mxnet_import import mx
from tests.support.jobs import assert_close


def with_loss(logits):
    loss = mx.sym.sum(-mx.sym.log_softmax(logits) * mx.sym.var("target"), axis=1, name="loss")
    return mx.sym.Group([loss, mx.sym.softmax(logits)])


def test_layers_run_in_float16_and_everything_stored_stays_float32():
    half = in_half_precision(with_loss(small_resnet(20, 1, 3)), ["data", "target"])
    inner = half.get_internals()
    stored = dict.fromkeys(half.list_inputs(), np.float32)
    types = dict(zip(inner.list_outputs(), inner.infer_type(**stored)[1], strict=True))
    layers = [
        name for name in types if name.endswith(("conv1_output", "conv2_output", "fc_output"))
    ]
    assert len(layers) == 20
    assert {types[name] for name in layers} == {np.float16}
    assert half.infer_type(**stored)[1] == [np.float32, np.float32]


@pytest.mark.parametrize(
    "loss",
    [
        lambda scores, target: mx.gluon.loss.SoftmaxCrossEntropyLoss()(scores, target),
        lambda scores, target: mx.sym.pick(scores, target),
        lambda scores, target: mx.sym.take(scores, target, axis=1).sum(axis=1),
        lambda scores, target: mx.sym.LeakyReLU(scores, act_type="prelu").sum(axis=1) * target,
    ],
    ids=["Gluon's loss", "pick", "take", "prelu"],
)
def test_operators_that_meet_labels_or_weights_bind_in_float32(loss):
    scores = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=3, name="fc")
    half = in_half_precision(loss(scores, mx.sym.var("target")), ["data", "target"])
    stored = dict.fromkeys(half.list_inputs(), np.float32)
    assert half.get_internals()["fc_output"].infer_type(
        data=np.float32, fc_weight=np.float32, fc_bias=np.float32
    )[1] == [np.float16]
    executor = half.simple_bind(mx.cpu(), type_dict=stored, data=(4, 5), target=(4,))
    assert [each.dtype for each in executor.outputs] == [np.float32]


def test_the_scale_halves_on_overflow_and_doubles_after_a_clean_stretch(monkeypatch):
    monkeypatch.setattr(precision, "GROWTH_INTERVAL", 2)
    scaler = LossScaler(mx.cpu(), np.array([8, 0]))
    seen = []
    for value in (16, np.inf, 16, np.nan, 16, 16, 16):
        gradients = [mx.nd.array([4, 4]), mx.nd.array([value])]
        scaler.unscale(gradients)
        seen.append((gradients[0][0].asscalar(), gradients[1].asscalar(), scaler.state()[0]))
    assert seen == [(0.5, 2, 8), (0, 0, 4), (1, 4, 4), (0, 0, 2), (2, 8, 2), (2, 8, 4), (1, 4, 4)]


def test_scaled_training_equals_plain_training_and_saves_its_scale(monkeypatch):
    def in_float32(symbol, inputs):
        text = in_half_precision(symbol, inputs).tojson(remove_amp_cast=False)
        assert "amp_cast" in text
        return mx.sym.load_json(text.replace("t16", "t32"))

    monkeypatch.setattr(trainer, "in_half_precision", in_float32)
    random = np.random.default_rng(0)
    symbol = with_loss(mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=3, name="fc"))
    graph = Graph(
        symbol.tojson(), {"data": Input((5,), "float32"), "target": Input((3,), "float32")}, 4
    )
    weights = {"fc_weight": random.normal(size=(3, 5)), "fc_bias": np.zeros(3)}
    rule = UpdateRule("sgd", {"momentum": 0.9}, 0.0, None, dict.fromkeys(weights, Multipliers()))
    inputs = {"data": random.normal(size=(4, 5)), "target": random.random((4, 3))}

    def train(half, state):
        contexts = [mx.cpu(0), mx.cpu(1)]
        exchange = functools.partial(open_exchange, "local", None, SingleHost())
        each = trainer.MxnetTrainer(
            graph, rule, weights, state, contexts, exchange, half_precision=half
        )
        for number in range(3):
            each.step(inputs, Step(number, 0.1, 0))()
        return each

    scaled = train(True, {"loss_scale": np.array([1024, 5])})
    assert_close(scaled.weights(), train(False, {}).weights(), 1e-6)
    assert scaled.optimizer_state()["loss_scale"].tolist() == [1024, 8]


def test_ids_reach_an_embedding_in_float32():
    data = mx.sym.var("data")
    rows = mx.sym.Embedding(data, input_dim=70_000, output_dim=2, name="rows").flatten()
    both = mx.sym.concat(rows, mx.sym.FullyConnected(data, num_hidden=2))
    half = in_half_precision(
        with_loss(mx.sym.FullyConnected(both, num_hidden=3)), ["data", "target"]
    )
    assert half.get_internals()["rows_output"].get_children()[0].name == "data"
