"""A model as ONNX, written only if onnxruntime gives MXNet's outputs for it."""

import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from numpy.typing import NDArray

from mxtrain.job.errors import UserError
from mxtrain.job.files import replacing
from mxtrain.model.card import ModelCard
from mxtrain.runtime.extras import require_extras
from mxtrain.runtime.mxnet_import import mx

Weights = Mapping[str, NDArray[Any]]
TOLERANCE = 1e-3
_OPSET = 13
"""The newest that MXNet's converters are written for. Its means and LayerNorm fail from 18 on."""


def export_onnx(file: Path, symbol_json: str, weights: Weights, card: ModelCard) -> float:
    """Returns the largest difference between the outputs of the two."""
    require_extras(onnx="Exporting to ONNX")
    import onnxruntime

    symbol, probes = mx.sym.load_json(symbol_json), _probes(card)
    arrays = {n: mx.nd.array(weights[n]) for n in symbol.list_inputs() if n not in probes}
    inputs = arrays | {name: mx.nd.array(probe) for name, probe in probes.items()}
    expected = symbol.bind(mx.cpu(), inputs, aux_states=arrays, grad_req="null").forward()
    with replacing(file) as partial:
        try:
            _convert(_explicitly_flattened(symbol_json), arrays, card, partial)
            session = onnxruntime.InferenceSession(str(partial), providers=["CPUExecutionProvider"])
            gap = max(
                float(np.abs(theirs.reshape(ours.shape) - ours).max() / max(1, np.abs(ours).max()))
                for theirs, ours in zip(
                    session.run(None, probes), (e.asnumpy() for e in expected), strict=True
                )
            )
        except OSError:
            raise
        except Exception as error:  # the exporter's and the runtime's errors share no base class
            raise _refusal(card, str(error).strip(" .\n")[:300]) from None
        if not gap <= TOLERANCE:
            raise _refusal(card, f"onnxruntime's outputs differ from MXNet's by {gap:.2g}")
    return gap


def _explicitly_flattened(symbol_json: str) -> Any:
    """A dense layer flattens its input, which MXNet's exporter does not translate reliably."""
    graph = json.loads(symbol_json)
    for node in list(nodes := graph["nodes"]):
        flattens = node.get("attrs", {}).get("flatten", "True") in ("True", "true", "1")
        if node["op"] == "FullyConnected" and flattens:
            name = f"{node['name']}_flat_input"
            nodes.append({"op": "Flatten", "name": name, "inputs": node["inputs"][:1]})
            node["inputs"][0] = [len(nodes) - 1, 0, 0]
    return mx.sym.load_json(json.dumps(graph))


def _convert(symbol: Any, arrays: dict[str, Any], card: ModelCard, file: Path) -> None:
    import onnx

    shapes = [card.inputs[name].shape for name in symbol.list_inputs() if name in card.inputs]
    # The exporter takes no opset, and checks its graph against the installed package's newest.
    with (
        warnings.catch_warnings(),
        mock.patch("onnx.defs.onnx_opset_version", return_value=_OPSET),
        mock.patch("onnx.checker.check_graph"),
    ):
        warnings.simplefilter("ignore")
        mx.onnx.export_model(
            symbol,
            arrays,
            [(1, *shape) for shape in shapes],
            [np.float32] * len(shapes),
            str(file),
            dynamic=True,
            dynamic_input_shapes=[(None, *shape) for shape in shapes],
        )
    model = onnx.load_model_from_string(file.read_bytes())
    names = [output.name for output in symbol]  # the exporter lists them as they are computed
    model.graph.output.sort(key=lambda output: names.index(output.name))
    # It also lists every weight and constant as an input.
    for entry in [entry for entry in model.graph.input if entry.name not in card.inputs]:
        model.graph.input.remove(entry)
    described = {"classes": json.dumps(card.classes), "mxtrain": card.model_dump_json()}
    onnx.helper.set_model_props(model, described)
    file.write_bytes(model.SerializeToString())


def _probes(card: ModelCard) -> dict[str, NDArray[Any]]:
    """Three samples on the scale of the training data."""
    shape, scaling = (-1, *(1 for _ in card.input_shape[1:])), card.normalization
    noise = np.random.default_rng(0).normal(size=(3, *card.input_shape))
    scaled = noise * np.reshape(scaling.std, shape) + np.reshape(scaling.mean, shape)
    others = {name: np.zeros((3, *each.shape), np.float32) for name, each in card.inputs.items()}
    return others | {card.first_input: scaled.astype(np.float32)}


def _refusal(card: ModelCard, reason: str) -> UserError:
    return UserError(
        f"{card.network} cannot be exported to ONNX: {reason}. Remove export_onnx, and use the "
        "MXNet model."
    )
