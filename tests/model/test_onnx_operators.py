"""Each operator and Gluon layer either exports and matches MXNet, or is named in an error."""

import json

import numpy as np
import pytest

from mxtrain.job.errors import UserError
from mxtrain.runtime.mxnet_import import mx
from tests.gpu.drawn import CASES, Draw
from tests.model.onnx_helpers import Exported, values

nn, rnn, contrib = mx.gluon.nn, mx.gluon.rnn, mx.gluon.contrib
DRAWS = 4
# Loading a model replaces these.
HEADS = {name for name in CASES if name.endswith("Output") or name in ("MakeLoss", "make_loss")}
WITHOUT_FORM = {
    *("gammaln", "erfinv", "CTCLoss", "scatter_nd", "_slice_assign", "_slice_assign_scalar"),
    *("multi_sum_sq", "multi_lars", "all_finite", "multi_all_finite"),
    *(f"_contrib_{name}" for name in ("box_iou", "box_encode", "Proposal", "MultiProposal")),
    *("_contrib_DeformableConvolution", "_contrib_ModulatedDeformableConvolution"),
    *(f"_npi_{name}" for name in ("isnan", "isinf", "isfinite", "argmax", "full_like", "arange")),
    *("_npi_broadcast_to", "_np_dot"),
}
WITH_SOME_SETTINGS = {"topk", "_contrib_ROIAlign", "ROIPooling"}
# The quick suite samples each module of converters, MXNet's own converters, and a refusal.
QUICK = {
    *("_contrib_box_nms", "broadcast_mod", "pick", "LayerNorm", "mean", "topk", "Pooling"),
    *("SequenceMask", "Reshape", "transpose", "erfinv"),
}
OPERATORS = [
    pytest.param(name, marks=() if name in QUICK else pytest.mark.slow)
    for name in sorted((CASES.keys() - HEADS) | QUICK)
]


def on_weights(operator, arrays, attributes):
    """A graph of one operator, whose inputs are weights and so need no batch axis."""
    nodes, sources = [], []
    for index, array in enumerate(arrays):
        cast = {"attrs": {"dtype": array.dtype.name}, "inputs": [[len(nodes), 0, 0]]}
        nodes += [{"op": "null", "name": f"w{index}", "inputs": []}]
        nodes += [{"op": "Cast", "name": f"cast{index}", **cast}] * (array.dtype != "float32")
        sources.append([len(nodes) - 1, 0, 0])
    attributes = attributes | ({"num_args": len(arrays)} if operator == "add_n" else {})
    attrs = {key: str(value) for key, value in attributes.items()}
    nodes.append({"op": operator, "name": "it", "attrs": attrs, "inputs": sources})
    graph = {"nodes": nodes, "arg_nodes": [], "heads": [[len(nodes) - 1, 0, 0]]}
    graph["attrs"] = {"mxnet_version": ["int", 10901]}
    internals = mx.sym.load_json(json.dumps(graph)).get_internals()
    outputs = [each for each in internals if each.name == "it"]
    return mx.sym.Group([*outputs, -mx.sym.var("data")])


@pytest.mark.parametrize("operator", OPERATORS)
def test_an_operator_matches_or_is_named(tmp_path, operator):
    inputs, matched, refusals = {"data": values(1)}, 0, []
    for seed in range(DRAWS):
        arrays, attributes = CASES[operator][0](Draw(seed, ["float32"]))
        if any(not array.ndim for array in arrays):
            continue
        weights = {f"w{index}": np.float32(array) for index, array in enumerate(arrays)}
        try:
            exported = Exported(tmp_path, on_weights(operator, arrays, attributes), inputs, weights)
        except UserError as error:
            refusals += [str(error)] * ("MXNet cannot run it" not in str(error))
        else:
            if "layout" not in attributes:  # for which stock MXNet may need a GPU
                exported.assert_matches(inputs)
            matched += 1
    assert all(f"the operator {operator} (node it) " in each for each in refusals)
    if operator not in WITH_SOME_SETTINGS:
        assert (bool(refusals), bool(matched)) == (operator in WITHOUT_FORM, not refusals), refusals


def unrolled(cell):
    return lambda x: cell.unroll(5, x, merge_outputs=True)[0]


ROWS, STEPS, IMAGE, VOLUME = (6,), (5, 4), (4, 9, 8), (2, 5, 6, 7)
BY_AXES = {1: STEPS, 2: IMAGE, 3: VOLUME}
LAYERS = {
    "Dense": (lambda: nn.Dense(3, "softrelu"), IMAGE),
    "Dense on steps": (lambda: nn.Dense(3, "softsign", flatten=False), STEPS),
    "BatchNorm without scale": (lambda: nn.BatchNorm(scale=False), ROWS),
    "BatchNorm on the last axis": (lambda: nn.BatchNorm(-1), IMAGE),
    "SyncBatchNorm": (lambda: contrib.nn.SyncBatchNorm(num_devices=1), IMAGE),
    "GroupNorm": (lambda: nn.GroupNorm(2), IMAGE),
    "InstanceNorm on the last axis": (lambda: nn.InstanceNorm(-1), IMAGE),
    "Embedding": (lambda: nn.Embedding(7, 3), ROWS),
    "PReLU": (lambda: nn.PReLU(in_channels=4), IMAGE),
    "LeakyReLU": (lambda: nn.LeakyReLU(0.1), ROWS),
    "Dropout": (lambda: nn.Dropout(0.5), ROWS),
    "ReflectionPad2D": (lambda: nn.ReflectionPad2D(2), IMAGE),
    "PixelShuffle1D": (lambda: contrib.nn.PixelShuffle1D(5), STEPS),
    "PixelShuffle2D": (lambda: contrib.nn.PixelShuffle2D(2), IMAGE),
    "PixelShuffle3D": (lambda: contrib.nn.PixelShuffle3D((1, 2, 1)), VOLUME),
    **{
        name: (getattr(nn, name), IMAGE)
        for name in ("ELU", "SELU", "GELU", "Swish", "Flatten", "LayerNorm", "InstanceNorm")
    },
    **{
        f"{kind}{axes}D{end}": (lambda n=f"{kind}{axes}D{end}", a=given: getattr(nn, n)(*a), shape)
        for axes, shape in BY_AXES.items()
        for kind, end, given in [
            *[("Conv", "", (3, 2, 2, 1)), ("GlobalMaxPool", "", ()), ("GlobalAvgPool", "", ())],
            *[("Conv", "Transpose", (3, 3, 2, 1, 1))] * (axes < 3),
        ]
    },
    **{
        f"{kind}Pool{axes}D, ceil_mode={full}": (
            lambda n=f"{kind}Pool{axes}D", full=full: getattr(nn, n)(3, 2, 1, ceil_mode=full),
            shape,
        )
        for axes, shape in BY_AXES.items()
        for kind in ("Max", "Avg")
        for full in (False, True)
    },
    **{
        f"{kind} layers": (
            lambda k=kind: getattr(rnn, k)(3, 3, layout="NTC", bidirectional=True),
            STEPS,
        )
        for kind in ("RNN", "LSTM", "GRU")
    },
    **{
        f"{kind} cell": (lambda k=kind: unrolled(getattr(rnn, f"{k}Cell")(3)), STEPS)
        for kind in ("RNN", "LSTM", "GRU")
    },
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_gluon_layer_matches_at_any_batch_size(tmp_path, name):
    layer, shape = LAYERS[name]
    symbol = layer()(mx.sym.var("data", shape=(0, *shape) if "layers" in name else None))
    exported = Exported(tmp_path, symbol, {"data": values(1, *shape)})
    exported.assert_matches({"data": values(5, *shape)})
