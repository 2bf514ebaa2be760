"""The torch engine is fast by default, and computes as MXNet does at the edges."""

import numpy as np
import pytest
import torch

from mxtrain.engines.protocol import Graph, Input
from mxtrain.engines.torch.engine import automatic_precision
from mxtrain.engines.torch.predictor import BATCHES_BEFORE_CAPTURE
from mxtrain.networks.zoo import built_in
from mxtrain.runtime.gpus import Gpu
from mxtrain.runtime.mxnet_import import mx
from mxtrain.settings.network import NetworkSettings
from mxtrain.torchops.program import Program
from tests.engines.both import harness
from tests.engines.both.harness import GPUS, error_of, on_both
from tests.engines.both.recorder import Recording, record_graphs
from tests.engines.both.test_tuning import Problem

pytestmark = pytest.mark.torch
S, x = mx.sym, mx.sym.var("x")
H100, T4 = Gpu(0, "H100", (9, 0)), Gpu(0, "T4", (7, 5))


@on_both
@pytest.mark.parametrize(
    ("symbol", "given", "expected"),
    [
        (x.astype("int32") / 2, [7, -7], [3, -3]),
        (x.astype("int32") / (S.ones_like(x) * 2).astype("int32"), [7, -7], [3, -3]),
        (S.max(x, axis=1, keepdims=True), [1, np.inf], [np.inf]),
        (S.maximum(S.ones_like(x), x), [0, np.nan], [1, np.nan]),
    ],
)
def test_integers_infinity_and_nan(engine, symbol, given, expected):
    inputs = {"x": np.float32([given])}
    graph = harness.graph_of(symbol.astype("float32"), inputs)
    (output,) = harness.opened(engine).predictor(graph, {})(inputs)()
    np.testing.assert_array_equal(output, [expected])


@pytest.mark.parametrize(
    ("network", "dtype", "gpus", "expected"),
    [
        ("cnn", "uint8", [H100], "bfloat16"),
        ("dinov2_small", "uint8", [H100], "bfloat16"),
        ("cnn", "float32", [H100], "float32"),
        ("mlp", "uint8", [H100], "float32"),
        ("cnn", "uint8", [H100, T4], "float32"),
        ("cnn", "uint8", [], "float32"),
    ],
)
def test_photos_train_in_bfloat16_where_a_gpu_has_it(network, dtype, gpus, expected):
    symbol = built_in(network, 3, (3, 28, 28), NetworkSettings()).symbol
    graph = Graph(symbol.tojson(), {"data": Input((3, 28, 28), dtype)}, 4)
    assert automatic_precision(graph, gpus) == expected


def test_a_long_prediction_replays_a_graph_and_only_an_inexact_one_uses_16_bits(monkeypatch):
    if not GPUS:
        record_graphs(monkeypatch)
    problem, engine = Problem(), harness.opened("torch", precision_dtype="bfloat16")
    batches, before = problem.batches * 2, Recording.replays

    def predicted(engine, **options):
        predict = engine.predictor(problem.graph, problem.weights, **options)
        return np.stack([pending()[1] for pending in [predict(batch) for batch in batches]])

    expected = predicted(harness.opened("mxnet"))
    assert error_of(predicted(engine), expected) < 1e-4
    assert GPUS or Recording.replays - before == len(batches) - BATCHES_BEFORE_CAPTURE
    assert 1e-4 < error_of(predicted(engine, exact=False), expected) < 0.03


def test_attention_is_one_kernel():
    network = built_in("dinov2_small", 3, (3, 28, 28), NetworkSettings())
    shapes = network.shapes((3, 28, 28))[0] | {"data": (2, 3, 28, 28)}
    program = Program(network.symbol.tojson(), training=False, precision=torch.float32)
    with Recording() as recording:
        program.run({name: torch.zeros(shape) for name, shape in shapes.items()})
    names = [kernel.overloadpacket.__name__ for kernel, *_ in recording._calls]
    assert (sum("attention" in name for name in names), names.count("_softmax")) == (12, 0)
