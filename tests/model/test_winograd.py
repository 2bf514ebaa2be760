"""Winograd's convolutions in ONNX Runtime, against a direct sum in float64."""

import numpy as np
import pytest

from mxtrain.runtime.mxnet_import import mx
from tests.model.onnx_helpers import card_for, values, weights_for

pytest.importorskip("onnxruntime")

from mxtrain.model.onnx import winograd
from mxtrain.model.onnx.forward import ForwardPass
from mxtrain.model.onnx.graph import Graph


@pytest.fixture
def tiles(monkeypatch):
    """The tile size of each layer that was converted."""
    sides, convert = [], winograd._convolution
    monkeypatch.setattr(winograd, "_convolution", lambda n, t: sides.append(t) or convert(n, t))
    return sides


def run(symbol, x):
    weights = weights_for(symbol, {"data": x})
    graph = Graph(symbol.tojson(), weights, card_for({"data": x}))
    return ForwardPass(graph, len(x))({"data": x})[0], weights


def layer(**options):
    usual = {"kernel": (3, 3), "num_filter": 66, "name": "conv"}
    return mx.sym.Convolution(mx.sym.var("data"), **usual | options)


@pytest.mark.parametrize(
    ("shape", "pad", "tile"),
    [((64, 24, 24), (1, 1), 4), ((65, 23, 29), (2, 0), 4), ((256, 13, 11), (1, 1), 2)],
)
@pytest.mark.parametrize("fix_gamma", [False, True])
def test_a_layer_and_its_batch_norm_equal_the_direct_sum(tiles, shape, pad, tile, fix_gamma):
    x = values(2, *shape)
    found, w = run(mx.sym.BatchNorm(layer(pad=pad), fix_gamma=fix_gamma, name="norm"), x)

    padded = np.pad(np.float64(x), [(0, 0), (0, 0), *((each, each) for each in pad)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(2, 3))
    y = np.tensordot(windows, w["conv_weight"], [(1, 4, 5), (1, 2, 3)]) + w["conv_bias"]
    y = (y - w["norm_moving_mean"]) / np.sqrt(w["norm_moving_var"] + 1e-3)
    expected = np.moveaxis(y * (1 if fix_gamma else w["norm_gamma"]) + w["norm_beta"], 3, 1)
    assert tiles == [tile]
    np.testing.assert_allclose(found, expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize(
    "options",
    [
        {"stride": (1, 2)},
        {"dilate": (2, 2)},
        {"num_group": 2},
        {"kernel": (3, 1)},
        {"num_filter": 8},
    ],
)
def test_other_layers_are_left_as_they_are(tiles, options):
    run(layer(**options), values(1, 128, 24, 24))
    assert not tiles


def test_a_sample_with_values_that_dwarf_the_rest_is_left_to_mxnet():
    x, symbol = values(2, 64, 24, 24), layer()
    graph = Graph(symbol.tojson(), weights_for(symbol, {"data": x}), card_for({"data": x}))
    forward = ForwardPass(graph, 2)
    for ordinary in (x, x * 1e4, x * 0, np.maximum(x, 0)):
        assert forward.if_ordinary({"data": ordinary})
    x[1, :, :10] = -9999  # a raster's mark for no data
    assert forward.if_ordinary({"data": x}) is None
