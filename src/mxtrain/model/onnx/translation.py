"""Turns a graph into an ONNX model node by node, so that a failure can name its node."""

import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from mxtrain.job.errors import first_line
from mxtrain.model.onnx.graph import Arrays, Entry, Graph
from mxtrain.model.onnx.node import Converter, Node, Tensor
from mxtrain.model.onnx.operators import CONVERTERS
from mxtrain.runtime.mxnet_import import mx

_OPSET, _IR_VERSION = 13, 7
"""The newest versions that MXNet's converters target. Its means fail from opset 18 on."""

Axes = Sequence[int | str] | None
"""A length for each axis that is fixed, and a name for each that varies. None if unknown."""


class Fault(Exception):
    """Why a node cannot be exported."""

    def __init__(self, node: Mapping[str, Any], problem: str) -> None:
        super().__init__(f"the operator {node['op']} (node {node['name']}) {problem}")


class Translation:
    def __init__(self, graph: Graph, preferred: Mapping[str, Converter] | None = None) -> None:
        self._converters = CONVERTERS | dict(preferred or {})
        known = set(CONVERTERS).union(*_exporter().registry_.values())
        for node in graph.nodes:
            if node["op"] not in known:
                raise Fault(node, "has no ONNX equivalent")
        self._graph = graph
        self._tensors: dict[int, list[Tensor]] = defaultdict(list)
        self._written: dict[int, Node] = {}
        dtypes = graph.dtypes()
        for entry, shape in graph.sample_shapes.items():
            name = graph.nodes[entry[0]]["name"]
            name = f"{name}[weight]" if name in graph.weights else name
            self._tensors[entry[0]].append(Tensor(name, dtypes[entry], shape))
        for index, node in enumerate(graph.nodes):
            if node["op"] != "null":
                self._add(index, node)

    def model(self, inputs: Mapping[str, Axes], outputs: Mapping[str, tuple[Entry, Axes]]) -> Any:
        """The ONNX model, up to the last node that the outputs need."""
        model, weights = self._without_weights(inputs, outputs)
        for name, array in weights.items():
            model.graph.initializer.append(numpy_helper.from_array(array, name))
        return model

    def model_and_weights(
        self, inputs: Mapping[str, Axes], outputs: Mapping[str, tuple[Entry, Axes]]
    ) -> tuple[Any, Arrays]:
        """Like `model`, but with separate weights, which saves a `Session` three copies of them."""
        model, weights = self._without_weights(inputs, outputs)
        for name, array in weights.items():
            kind = helper.np_dtype_to_tensor_dtype(array.dtype)
            tensor = model.graph.initializer.add(name=name, data_type=kind, dims=array.shape)
            tensor.data_location = TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value="memory")
        return model, weights

    def _without_weights(
        self, inputs: Mapping[str, Axes], outputs: Mapping[str, tuple[Entry, Axes]]
    ) -> tuple[Any, Arrays]:
        graph, last = self._graph, max(entry[0] for entry, _ in outputs.values())
        parts = [part for index, part in self._written.items() if index <= last]
        nodes = [each for part in parts for each in part.written]
        results = []
        for name, ((index, slot), axes) in outputs.items():
            tensor = self._tensors[index][slot]
            if name != tensor.name:  # otherwise the output is one of the inputs
                nodes.append(helper.make_node("Identity", [tensor.name], [name]))
            results.append(_declared(name, tensor.dtype, axes))
        dtypes = {name: each.graph_dtype for name, each in graph.card.inputs.items()}
        given = [_declared(name, dtypes[name], axes) for name, axes in inputs.items()]
        model = helper.make_model(
            helper.make_graph(nodes, graph.card.network or "model", given, results),
            opset_imports=[helper.make_opsetid("", _OPSET)],
            ir_version=_IR_VERSION,
            producer_name="mxtrain",
        )
        used = {name for node in nodes for name in node.input}
        model.graph.initializer.extend(c for p in parts for c in p.constants if c.name in used)
        weights = {f"{name}[weight]": array for name, array in graph.weights.items()}
        return model, {name: array for name, array in weights.items() if name in used}

    def _add(self, index: int, source: dict[str, Any]) -> None:
        inputs = [self._tensors[each][slot] for each, slot in self._graph.sources(index)]
        name = f"{source['name']}[{index}]"  # MXNet's names need not be unique
        outputs, first = self._tensors[index], self._graph.card.first_input
        node = self._written[index] = Node(name, source.get("attrs", {}), inputs, outputs, first)
        own = self._converters.get(source["op"])
        try:
            names = own(node) if own else _by_mxnet(source["op"], node)
            names = [names] if isinstance(names, str) else names
            self._tensors[index] = [replace(t, name=n) for t, n in zip(outputs, names, strict=True)]
        except Exception as error:  # MXNet's converters raise errors of any kind
            problem = (
                f"has no ONNX equivalent with these settings ({first_line(error).strip(' .')})"
            )
            raise Fault(source, " ".join(problem.split())) from None


def _exporter() -> Any:
    return mx.onnx.mx2onnx._export_onnx.MXNetGraph


def _by_mxnet(operator: str, node: Node) -> list[str]:
    """Calls MXNet's converter directly: its exporter mixes up the outputs' order and types."""
    inputs = [[0, slot] for slot in range(len(node.inputs))]
    with warnings.catch_warnings(action="ignore"):
        written, _ = _exporter().convert_layer(
            {"op": operator, "name": node.name, "attrs": dict(node.attrs), "inputs": inputs},
            outputs_lookup=[node.inputs],
            initializer=node.constants,
            opset_version=_OPSET,
            idx=0,
        )
    node.written += written
    made = {name for each in written for name in each.output}
    names = [node.name, *(f"{node.name}{slot}" for slot in range(len(node.outputs)))]
    return [name for name in names if name in made][: len(node.outputs)]


def _declared(name: str, dtype: Any, axes: Axes) -> Any:
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), axes
    )
