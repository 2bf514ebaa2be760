"""MXNet's side of an export: a graph's nodes, the shapes between them, and their values."""

import functools
import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mxtrain.model.card import ModelCard, output_names
from mxtrain.runtime.mxnet_graphs import forward_pass, reshape_fits
from mxtrain.runtime.mxnet_import import mx

Entry = tuple[int, int]
"""A node's index, and the index of one of its outputs."""
Shape = tuple[int, ...]
Sizes = dict[str, Shape]
"""The shape of each input, batch axis included."""
Arrays = dict[str, NDArray[Any]]


class Graph:
    def __init__(
        self, symbol_json: str, weights: Mapping[str, NDArray[Any]], card: ModelCard
    ) -> None:
        symbol = mx.sym.load_json(symbol_json)
        names, symbol = card.outputs or output_names(symbol), _channels_first(symbol)
        self.card = card
        self._internals = symbol.get_internals()
        self._json = json.loads(self._internals.tojson())
        self.nodes: list[dict[str, Any]] = self._json["nodes"]
        self._entries = _entries(self._json["heads"])
        heads = _entries(json.loads(symbol.tojson())["heads"])
        self.outputs = dict(zip(names, heads, strict=True))
        self.weights = {
            name: _in_float32(weights[name])
            for name in symbol.list_inputs()
            if name not in card.inputs
        }
        self.sizes: Sizes = {name: (1, *each.shape) for name, each in card.inputs.items()}
        """The input shapes for a batch of one sample."""

    @functools.cached_property
    def sample_shapes(self) -> dict[Entry, Shape]:
        return self.shapes(self.sizes)

    @functools.cached_property
    def _arrays(self) -> dict[str, Any]:
        return {name: _to_mxnet(array) for name, array in self.weights.items()}

    def sources(self, index: int) -> list[Entry]:
        return _entries(self.nodes[index]["inputs"])

    def shapes(self, sizes: Sizes) -> dict[Entry, Shape]:
        """Raises MXNetError if the graph does not take these sizes."""
        known = {name: array.shape for name, array in self.weights.items()} | sizes
        _, found, _ = self._internals.infer_shape_partial(**self._used(known))
        shapes = {entry: shape or () for entry, shape in zip(self._entries, found, strict=True)}
        for index, node in enumerate(self.nodes):
            if node["op"] == "Reshape":
                old, new = shapes[self.sources(index)[0]], shapes[index, 0]
                if not reshape_fits(old, new):
                    raise mx.MXNetError(f"{node['name']} cannot reshape {old} to {new}")
        return shapes

    def dtypes(self) -> dict[Entry, np.dtype[Any]]:
        known = {name: array.dtype.name for name, array in self.weights.items()}
        known |= {name: each.graph_dtype for name, each in self.card.inputs.items()}
        _, dtypes, _ = self._internals.infer_type_partial(**self._used(known))
        return {e: np.dtype(t or "float32") for e, t in zip(self._entries, dtypes, strict=True)}

    def run(
        self,
        inputs: Arrays,
        wanted: list[Entry],
        replaced: Mapping[tuple[int, int], NDArray[Any]] | None = None,
    ) -> list[NDArray[Any]]:
        """`replaced` overrides the inputs of nodes, keyed by (node index, input index)."""
        nodes, given = [dict(node) for node in self.nodes], dict(inputs)
        for (index, slot), array in (replaced or {}).items():
            given[name := f"replaced[{index}][{slot}]"] = array
            nodes[index]["inputs"] = [*nodes[index]["inputs"]]
            nodes[index]["inputs"][slot] = [len(nodes), 0, 0]
            nodes.append({"op": "null", "name": name, "inputs": []})
        # Some shapes follow only from later nodes, so the whole graph runs.
        heads = [[*entry, 0] for entry in (*wanted, *self.outputs.values())]
        symbol = mx.sym.load_json(json.dumps(self._json | {"nodes": nodes, "heads": heads}))
        arrays = self._arrays | {name: _to_mxnet(array) for name, array in given.items()}
        return forward_pass(symbol)(arrays)[: len(wanted)]

    def _used(self, known: Mapping[str, Any]) -> dict[str, Any]:
        return {name: known[name] for name in self._internals.list_inputs()}


def _channels_first(symbol: Any) -> Any:
    """Rewrites channels-last layers, since ONNX has none and MXNet has few on a CPU."""
    graph = json.loads(symbol.tojson())
    nodes = graph["nodes"]

    def added(node: dict[str, Any]) -> list[int]:
        nodes.append(node)
        return [len(nodes) - 1, 0, 0]

    def transposed(name: str, source: list[int], *axes: int) -> dict[str, Any]:
        return {"op": "transpose", "name": name, "attrs": {"axes": str(axes)}, "inputs": [source]}

    for index, node in enumerate([*nodes]):
        layout = node.get("attrs", {}).get("layout")
        if node["op"] != "null" and layout in ("NWC", "NHWC", "NDHWC"):
            del node["attrs"]["layout"]
            name, last = node["name"], len(layout) - 1
            node["inputs"][:2] = [  # the data, and any kernel
                added(transposed(f"{name}_input", each, 0, last, *range(1, last)))
                for each in node["inputs"][:2]
            ]
            nodes[index] = transposed(f"{name}_output", added(node), 0, *range(2, last + 1), 1)
    return mx.sym.load_json(json.dumps(graph))


def _entries(listed: Iterable[list[int]]) -> list[Entry]:
    return [(index, output) for index, output, *_ in listed]


def _in_float32(array: NDArray[Any]) -> NDArray[Any]:
    """Converts floats to float32, and leaves integers unchanged."""
    return np.asarray(array, np.float32) if array.dtype.kind == "f" else array


def _to_mxnet(array: NDArray[Any]) -> Any:
    return mx.nd.array(array, mx.cpu(), array.dtype)
